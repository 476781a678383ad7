"""Mean shift: clusters as the peaks of the density."""
