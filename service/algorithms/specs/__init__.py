"""One module per route. Each imports the core inside its functions, so the API needs no Numba."""
