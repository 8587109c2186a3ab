"""Runs functions in the caller's process: tiny built-in work, and everything with `workers=0`."""

from __future__ import annotations

import asyncio
from typing import Any

import anyio

from amr.workers.executor import Executor, Profile, Stopwatch
from amr.workers.job_code import PickledFunction
from amr.workers.protocol import UNSTARTED

_GRACE = 0.1


class Abandoned(BaseException):
    """Unwinds a thread whose result nobody waits for."""


class _Cursor(list[int]):
    """A cursor that stops an abandoned thread at its next call, since it cannot be killed."""

    abandoned = False

    def __setitem__(self, slot: Any, value: Any) -> None:
        if self.abandoned:
            raise Abandoned
        super().__setitem__(slot, value)


class ThreadExecutor(Executor):
    """The executor that runs functions in a thread of this process."""

    profile = Profile(pickles=False)

    def __init__(self) -> None:
        self._threads = anyio.CapacityLimiter(4)  # not the host application's

    async def run(self, function: PickledFunction, argument: object, timeout: float | None) -> Any:
        loop = asyncio.get_running_loop()
        cursor, stopwatch = _Cursor((UNSTARTED, 0, 0)), Stopwatch(timeout)

        def call() -> tuple[Any, BaseException | None]:
            try:
                return function.function(argument, cursor), None
            except BaseException as error:  # in a task, SystemExit would end the loop
                return None, error

        running = loop.create_task(
            anyio.to_thread.run_sync(call, abandon_on_cancel=True, limiter=self._threads)
        )
        try:
            while not (await asyncio.wait([running], timeout=stopwatch.interval))[0]:
                stopwatch.check(cursor, loop.time())
        finally:
            cursor.abandoned = True
            if not running.done():
                with anyio.CancelScope(shield=True):
                    await asyncio.wait([running], timeout=_GRACE)
                    running.cancel()
                    await asyncio.wait([running])
        result, error = running.result()
        if isinstance(error, StopIteration):
            raise RuntimeError("a function raised StopIteration") from error
        if error is not None:
            raise error
        return result
