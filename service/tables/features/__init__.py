"""From a `Table` to the matrix of one job: select, encode, fill gaps and scale."""
