"""Clusters defined by one distance: connected components, and Butina."""
