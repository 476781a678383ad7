"""Criteria that judge a labelling."""
