"""One module a command: argument parsing and display only."""
