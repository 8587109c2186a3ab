"""Small helpers for code that must behave under asyncio's cancellation and anyio's alike."""

import asyncio
from importlib import import_module
from typing import Any

import anyio


async def wait_out(task: asyncio.Future[Any]) -> None:
    """Return only once the task has ended. A cancellation that came meanwhile is raised then."""
    cancelled = None
    with anyio.CancelScope(shield=True):  # a shield does not stop `Task.cancel`
        while not task.done():
            try:
                await asyncio.wait([task])
            except asyncio.CancelledError as error:
                cancelled = error
    if cancelled:
        raise cancelled


async def load(module: str) -> None:
    """Import in a thread: some libraries take longer than a loop may be kept waiting."""
    if module not in _loaded:
        await anyio.to_thread.run_sync(import_module, module)
        _loaded.add(module)


_loaded: set[str] = set()
