"""From a file to typed columns to a numeric matrix, and back to rows."""
