"""What a word and a phrase are."""
