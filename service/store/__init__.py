"""Records and the queue in Redis, arrays in storage. Knows no algorithm."""
