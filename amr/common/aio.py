"""Small helpers for async code."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import wraps
from importlib import import_module
from typing import Any, NoReturn, ParamSpec, TypeVar

import anyio

T = TypeVar("T")
P = ParamSpec("P")


def async_with(
    generator: Callable[P, AsyncIterator[T]],
) -> Callable[P, AbstractAsyncContextManager[T]]:
    """`asynccontextmanager` for public names, whose misuse should say what to write."""
    manager, name = asynccontextmanager(generator), generator.__name__.lstrip("_")

    @wraps(generator)
    def make(*arguments: P.args, **options: P.kwargs) -> AbstractAsyncContextManager[T]:
        return _Block(manager(*arguments, **options), name)

    return make


class _Block(AbstractAsyncContextManager[T]):
    """What `async_with` gives: a context manager that explains itself if it is misused."""

    def __init__(self, manager: AbstractAsyncContextManager[T], name: str) -> None:
        self._manager, self._name = manager, name

    async def __aenter__(self) -> T:
        return await self._manager.__aenter__()

    async def __aexit__(self, *exception: Any) -> bool | None:
        return await self._manager.__aexit__(*exception)

    def _misused(self) -> NoReturn:
        raise TypeError(f"{self._name}() opens a block: use it in `async with ... as`")

    __await__ = __aiter__ = __enter__ = __exit__ = _misused

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"{self._name}() opens a block: use {name} inside `async with ... as`")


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


def run_on_new_loop(main: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, on uvloop where the platform has it."""
    if asyncio._get_running_loop():
        main.close()
        raise RuntimeError("amr.run() cannot be used where a loop is running; write `await flow`")
    try:
        from uvloop import new_event_loop
    except ImportError:
        from asyncio import new_event_loop  # type: ignore[assignment]
    outcome: list[T] = []

    async def keep() -> None:
        # asyncio takes the repr of its main task's result, which costs seconds for a large one.
        outcome.append(await main)

    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        runner.run(keep())
    return outcome[0]


class Signal:
    """Wakes whoever waits now. Unlike an event, it needs no resetting."""

    def __init__(self) -> None:
        self._waiters: deque[asyncio.Future[None]] = deque()

    async def wait(self) -> None:
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        await waiter

    async def wait_at_most(self, seconds: float) -> None:
        timer = asyncio.get_running_loop().call_later(seconds, self.notify)
        try:
            await self.wait()
        finally:
            timer.cancel()

    def notify(self, count: int | None = None) -> int:
        woken = 0
        while self._waiters and woken != count:
            with suppress(asyncio.InvalidStateError):  # it was cancelled
                self._waiters.popleft().set_result(None)
                woken += 1
        return woken
