"""The engine's half that runs in a worker. Nothing here imports asyncio."""
