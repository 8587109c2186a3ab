"""Building and searching the inverted index."""
