"""Hadoop Streaming jobs."""
