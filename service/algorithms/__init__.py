"""One short spec per route, and the steps that they all share."""
