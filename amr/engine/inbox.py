"""The bounded buffer in front of each segment, and the size of the batches taken from it."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass

from amr.checks import MIB
from amr.engine.order import Point
from amr.engine.parts import Part, Records

_ROUND_TRIP = 0.05  # of a batch's time: less work than that is not worth dividing


@dataclass
class Pace:
    """The weight of the next batch, from how long earlier ones took."""

    weight: int
    seconds: float
    """How long a batch should take, which is also the work that a lost worker costs."""
    linger: float
    """How long to wait for a batch to fill."""
    least: int = 1
    most: int = 8 * MIB
    grain: int = 1
    """Records are taken in multiples of this."""
    _seen: int = 0
    _worth_a_trip: int = 0

    @classmethod
    def for_builtins(cls, most: int) -> Pace:
        return cls(min(2 * MIB, most), 0.1, 0.05, min(MIB // 2, most), most, _seen=4 * most)

    @classmethod
    def for_user_code(cls, most: int, grain: int) -> Pace:
        """One input at a time at first, so that a few slow ones use every worker."""
        return cls(1, 0.05, 0.01 if grain == 1 else 0.05, 1, most, grain)

    def observe(self, weight: int, seconds: float, trivial: bool = False) -> None:
        """Batches grow slowly, so that a crash early in a job takes little finished work along;
        but calls of a few microseconds are not worth that care."""
        self._seen += weight * (32 if trivial else 1)
        ideal = int(weight * self.seconds / max(seconds, 1e-6))
        self.weight = max(self.least, min(ideal, self._seen // 3, self.most))
        self._worth_a_trip = int(ideal * _ROUND_TRIP)

    def share_of(self, rest: int, takers: int) -> int:
        """The weight of the next batch, when this is all that is left."""
        return min(self.weight, max(rest // takers + 1, self.least, self._worth_a_trip))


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


class Inbox:
    """Many put, and one takes. It holds about one batch."""

    def __init__(self, pace: Pace) -> None:
        self.pace = pace
        self._parts: deque[Part] = deque()
        self._weight = 0
        self._closed = False
        self.seams: Container[Point] = ()
        """No part grows across these."""
        self.one_part_per_input = False
        """In a batch: so that a checkpoint can tell which part an outcome speaks of."""
        self._filled, self._drained = Signal(), Signal()

    async def put(self, part: Part) -> None:
        last = self._parts[-1] if self._parts else None
        if part.start in self.seams or not (isinstance(last, Records) and last.absorb(part)):
            self._parts.append(part)
        self._weight += part.weight
        if last is None or self._has_a_batch():
            self._filled.notify()
        while self._has_a_batch():
            await self._drained.wait()

    def close(self) -> None:
        self._closed = True
        self._filled.notify()

    async def take(self, takers: int = 1) -> list[Part]:
        """The next batch, or [] at the end. The last parts are shared among this many takers."""
        self._drained.notify()  # batches may have grown since someone began to wait for room
        while not self._parts and not self._closed:
            await self._filled.wait()
        if not (self._closed or self._cannot_grow() or self._has_a_batch()):
            await self._filled.wait_at_most(self.pace.linger)
        room = self.pace.share_of(self._weight, takers) if self._closed else self.pace.weight
        batch: list[Part] = []
        divided: set[int] = set()
        while self._parts and (not batch or room > 0):
            if self.one_part_per_input:
                if (inputs := _divided_inputs(self._parts[0])) & divided:
                    break
                divided |= inputs
            part = self._parts.popleft()
            if part.weight > room and (halves := part.split(room, self.pace.grain)):
                self._parts.appendleft(halves[1])
                self._weight += halves[0].weight + halves[1].weight - part.weight
                part, room = halves[0], 0
            batch.append(part)
            room -= part.weight
            self._weight -= part.weight
        self._drained.notify()
        return batch

    def _cannot_grow(self) -> bool:
        if not self.one_part_per_input or len(self._parts) < 2:
            return False
        return bool(_divided_inputs(self._parts[0]) & _divided_inputs(self._parts[1]))

    def _has_a_batch(self) -> bool:
        if self._weight < self.pace.weight:
            return False
        last = self._parts[-1]
        short = isinstance(last, Records) and len(last.values) < self.pace.grain
        return not short or len(self._parts) > self.pace.grain


def _divided_inputs(part: Part) -> set[int]:
    """Those of which it holds only some."""
    return {int(point) for point in (part.start, part.end) if point % 1}
