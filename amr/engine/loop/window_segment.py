"""The segment behind `per_window`."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from fractions import Fraction
from math import floor
from typing import Any

import anyio

from amr.common.aio import Signal
from amr.engine.loop.branch import Route
from amr.engine.loop.context import Context
from amr.engine.loop.ordered import Emit, OrderedSegment
from amr.engine.loop.stage import PerWindow
from amr.engine.loop.windows import OpenWindow, Windows
from amr.engine.task.faults import Fault
from amr.engine.task.order import Point
from amr.engine.task.parts import Part, Records
from amr.errors import NoRecordsError

_AT_ONCE = 8
_SLIVER = Fraction(1, 1 << 128)


class WindowSegment(OrderedSegment):
    """Gathers records into windows, and runs a few closed ones at a time.

    An input is committed once every window that holds a record of it has given its result.
    """

    def __init__(
        self, step: PerWindow, context: Context, emit: Emit, changed: Signal, route: Route
    ) -> None:
        super().__init__(emit, changed)
        self._step, self._context, self._route = step, context, route
        self._windows = Windows(step.windowing)
        self._running: deque[tuple[OpenWindow, asyncio.Future[Any]]] = deque()
        self._unstarted: deque[OpenWindow] = deque()
        self._moved = Signal()
        self._emitted: Point = 0
        self._has_ended = False

    async def run(self) -> None:
        async with anyio.create_task_group() as self._group:
            self._group.start_soon(self._pass_on_results)
            await super().run()

    def _patience(self) -> float:
        return self._windows.next_close - time.time()

    async def _take(self, part: Part) -> None:
        assert isinstance(part, Records)
        errors: list[tuple[int, Exception]] = []
        self._windows.add(
            part.values,
            lambda index: part.origin(index)[0],
            time.time(),
            lambda *error: errors.append(error),
        )
        self.reached = part.end
        for index, error in errors:
            fault = Fault(part.origin(index), error, 1, False, part.values[index], "per_window")
            await self._route.fail(fault, part.start)
        await self._tick()

    async def _tick(self, has_ended: bool = False) -> None:
        self._unstarted += self._windows.take_closed(time.time(), has_ended)
        while self._unstarted:
            while len(self._running) >= _AT_ONCE:
                await self._moved.wait()
            result = asyncio.get_running_loop().create_future()
            self._running.append((window := self._unstarted.popleft(), result))
            self._group.start_soon(self._evaluate, window, result)
            self._moved.notify()
        self._has_ended = has_ended
        self._moved.notify()

    async def _end(self) -> None:
        await self._tick(has_ended=True)

    async def _evaluate(self, window: OpenWindow, result: asyncio.Future[Any]) -> None:
        records = []
        try:
            records.append(
                (window.window, await self._step.result_of(self._context, window.records))
            )
        except* NoRecordsError as errors:  # which is this window's failure, and not the job's
            fault = Fault(
                (window.first, None), errors.exceptions[0], 1, False, window.window, "per_window"
            )
            await self._route.fail(fault, window.first)
        if not result.cancelled():
            result.set_result(records)

    async def _pass_on_results(self) -> None:
        while self._running or not self._has_ended or self._emitted < self.reached:
            if self._running:
                window, result = self._running[0]
                records = await result
                self._running.popleft()
                self._moved.notify()
                await self._emit_up_to(self._settled(), records, window.first)
            elif (settled := self._settled()) >= floor(self._emitted) + 1 or self._has_ended:
                await self._emit_up_to(settled, [], 0)
            else:
                await self._moved.wait()

    def _settled(self) -> Point:
        """The point up to which every record's window has given its result."""
        waiting = [
            *(window.first for window, _ in self._running),
            *(w.first for w in self._unstarted),
        ]
        if (earliest := self._windows.earliest_input) is not None:
            waiting.append(earliest)
        return min(waiting, default=self.reached)

    async def _emit_up_to(self, end: Point, records: list[Any], first: int) -> None:
        start = self._emitted
        if end <= start:  # each part needs a span, so take a sliver of one that is not settled
            end = start + _SLIVER
        self._emitted = end
        origin = max(first, floor(start)), None
        await self._emit(Records.of(start, end, records, [origin] * len(records)))
