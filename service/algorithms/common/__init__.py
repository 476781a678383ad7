"""What several specs share: parameters, checks, estimates and kinds of model."""
