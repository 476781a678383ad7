"""Normal distributions: moments, rank, one normal, mixtures and soft k-means."""
