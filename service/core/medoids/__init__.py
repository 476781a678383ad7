"""k-medoids: clusters whose centres are rows, under any metric."""
