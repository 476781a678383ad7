"""One module per family of routes. Each has a list `CASES`."""
