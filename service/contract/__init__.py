"""The words that every layer above the core shares."""
