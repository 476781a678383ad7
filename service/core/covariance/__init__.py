"""Means, covariances and their rank, for every method that needs them."""
