"""The report: its words, its tables and its template."""
