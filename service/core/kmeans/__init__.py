"""k-means: the nearest-centre kernel, Lloyd's steps and the search built on them."""
