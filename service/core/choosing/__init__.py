"""Choosing the number of clusters, and judging whether there are any."""
