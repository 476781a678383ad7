"""The one distance layer: every metric, read by trees, medoids, thresholds and scores."""
