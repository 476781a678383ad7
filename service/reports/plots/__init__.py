"""One module for each plot. Importing any of them loads Matplotlib."""
