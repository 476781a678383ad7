"""Clustering as an HTTP service."""
