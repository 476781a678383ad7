"""Trees over rows: building them by merging, and reading them."""
