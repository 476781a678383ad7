"""One reader per file format: bytes in, named columns of cells out."""
