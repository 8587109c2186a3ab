"""Documents to records: words, lines, JSON and tables."""
