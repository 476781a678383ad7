"""Times every route of the catalog, and all that surrounds a job, on inputs of many kinds."""
