"""Bytes to values and back. Synchronous, with no I/O of its own."""
