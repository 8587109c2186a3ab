"""Bytes to records and back. Synchronous, with no I/O of its own."""
