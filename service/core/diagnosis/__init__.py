"""Whether clustering can work on some data, before it is tried."""
