"""Timings of the running service beside the libraries that people would call instead."""
