"""The engine's half that runs on the caller's event loop."""
