"""What happens to records on both sides of a shuffle, as plain functions."""
