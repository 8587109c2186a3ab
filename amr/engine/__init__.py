"""Runs stages: supervision, commit, shuffle and spill. It knows no data format."""
