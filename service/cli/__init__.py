"""The commands, and the embedded server."""
