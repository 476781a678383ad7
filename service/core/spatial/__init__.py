"""The spatial index and the searches that run on it."""
