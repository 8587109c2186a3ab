"""Fetching one URL, within the limits and the address guard."""
