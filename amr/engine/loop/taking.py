"""`take`, and the gates that keep the steps before it from running ahead."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Sequence
from time import monotonic

from amr.common.aio import Signal
from amr.engine.loop.branch import Route
from amr.engine.loop.ordered import Emit, OrderedSegment
from amr.engine.task.chunks import Origin
from amr.engine.task.faults import Fault
from amr.engine.task.order import Point
from amr.engine.task.parts import Part, Records

_PATIENCE = 1.0


class TakeSegment(OrderedSegment):
    """Passes on the first records. A loop would not have met the failures after those, so failures
    wait here until it is known whether they count."""

    def __init__(self, count: int, emit: Emit, changed: Signal, route: Route) -> None:
        super().__init__(emit, changed)
        self.left, self._route = count, route
        self.on_done: Callable[[], None] = lambda: None
        self._faults: list[tuple[Fault, Point]] = []

    @property
    def is_done(self) -> bool:
        return not self.left

    async def run(self) -> None:
        if self.left:
            await super().run()
        else:
            self.on_done()

    async def room(self) -> int:
        while (room := self.left - self.inbox.records) <= 0:
            await self._changed.wait()
        return room

    async def fail(self, fault: Fault, at: Point) -> None:
        """Take a failure in the part that starts at this point."""
        self._faults.append((fault, at))

    async def _take(self, part: Part) -> None:
        assert isinstance(part, Records)
        if len(part.values) < self.left:
            self.left -= len(part.values)
            await self._report_faults(part.end)
            await self._emit(part)
            return
        last, end = part.origin(self.left - 1), part.end
        part = part.slice(0, self.left)
        part.end, self.left = last[0] + 1, 0  # the rest of that input is not needed
        self.on_done()
        await self._report_faults(end, last)
        await self._emit(part)

    async def _end(self) -> None:
        await self._report_faults(math.inf)

    async def _report_faults(self, before: Point | float, last: Origin | None = None) -> None:
        faults, self._faults = self._faults, []
        for fault, at in faults:
            if at >= before:
                self._faults.append((fault, at))
            elif not (last and _is_after(fault.origin, last)):
                await self._route.fail(fault, at)


def _is_after(origin: Origin, other: Origin) -> bool:
    if origin[0] != other[0]:
        return origin[0] > other[0]
    return type(origin[1]) is type(other[1]) is int and origin[1] > other[1]


class Lookahead(OrderedSegment):
    """Lets on only so many records beyond those that a later segment has dealt with."""

    def __init__(
        self,
        emit: Emit,
        changed: Signal,
        limit: Callable[[], int],
        watched: OrderedSegment,
        between: Sequence[OrderedSegment],
    ) -> None:
        super().__init__(emit, changed)
        self._limit, self._watched, self._between = limit, watched, between
        self._let_on: deque[tuple[Point, int]] = deque()
        self._ahead = self._held = 0

    async def room(self) -> int:
        while (room := self._room() - self._held - self.inbox.records) <= 0:
            await self._changed.wait()
        return room

    def _room(self) -> int:
        while self._let_on and self._let_on[0][0] <= self._watched.reached:
            self._ahead -= self._let_on.popleft()[1]
        return self._limit() - self._ahead

    async def _take(self, part: Part) -> None:
        assert isinstance(part, Records)
        start, self._held = 0, len(part.values)
        if not part.values:
            await self._emit(part)
        while self._held:
            while (room := self._room()) <= 0:
                for segment in self._between:
                    segment.unblock(self._watched.inbox.awaited)
                await self._changed.wait()
            count = min(room, self._limit() // 64 + 1, self._held)
            some, start = part.slice(start, start + count), start + count
            self._let_on.append((some.end, count))
            self._ahead, self._held, self.reached = (
                self._ahead + count,
                self._held - count,
                some.end,
            )
            await self._emit(some)


class Sequencer(OrderedSegment):
    """Puts records in order for a step whose calls are stored, so that equal arguments get their
    own results back. That is not worth a long wait for a straggler."""

    _held_up_since = math.inf

    async def _take(self, part: Part) -> None:
        if isinstance(part, Records):
            await self._emit(part)

    def _patience(self) -> float:
        return _PATIENCE / 4

    async def _tick(self) -> None:
        if not self.inbox.is_held_up:
            self._held_up_since = math.inf
        elif monotonic() > self._held_up_since + _PATIENCE:
            self.inbox.stop_waiting()
        else:
            self._held_up_since = min(self._held_up_since, monotonic())

    async def _end(self) -> None:
        self.inbox.stop_waiting()
        while parts := await self.inbox.take():
            for part in parts:
                await self._take(part)
