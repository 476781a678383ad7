"""The `run` command: a client that takes a file to its clusters."""
