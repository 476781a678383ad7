"""From an upload, or rows in a request, to a `Table`: read the cells, type and describe them."""
