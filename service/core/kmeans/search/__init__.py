"""The search for better centres than one run of Lloyd's algorithm finds."""
