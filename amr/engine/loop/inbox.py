"""The bounded buffer in front of each segment, and the size of the batches taken from it."""

from __future__ import annotations

from collections import deque
from collections.abc import Container, Sequence
from dataclasses import dataclass

from amr.common.aio import Signal
from amr.common.checks import MIB
from amr.engine.task.order import Point
from amr.engine.task.parts import Part, Records

_ROUND_TRIP = 0.05  # of a batch's time: less work than that is not worth dividing


@dataclass(eq=False, repr=False)
class BatchSizer:
    """Chooses the weight of the next batch, from how long earlier ones took."""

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
    def for_builtins(cls, most: int) -> BatchSizer:
        return cls(min(2 * MIB, most), 0.1, 0.05, min(MIB // 2, most), most, _seen=4 * most)

    @classmethod
    def for_user_code(cls, most: int, grain: int) -> BatchSizer:
        """A sizer that starts with one input, so that a few slow ones use every worker."""
        return cls(1, 0.05, 0.01 if grain == 1 else 0.05, 1, most, grain)

    def observe(self, weight: int, seconds: float, trivial: bool = False) -> None:
        """Learn from how long a batch took.

        Batches grow slowly, so that a crash early in a job takes little finished work along;
        but calls of a few microseconds are not worth that care.
        """
        self._seen += weight * (32 if trivial else 1)
        ideal = int(weight * self.seconds / max(seconds, 1e-6))
        self.weight = max(self.least, min(ideal, self._seen // 3, self.most))
        self._worth_a_trip = int(ideal * _ROUND_TRIP)

    def start_again(self) -> None:
        """Forget the batches so far, which were of another kind."""
        self.weight, self._seen, self._worth_a_trip = self.least, 0, 0

    def share_of(self, rest: int, takers: int) -> int:
        """The weight of the next batch, when this is all that is left."""
        return min(self.weight, max(rest // takers + 1, self.least, self._worth_a_trip))


class Inbox:
    """Parts that wait for a segment. Many tasks put, and one takes. It holds about one batch."""

    def __init__(self, sizer: BatchSizer) -> None:
        self.sizer = sizer
        self._parts: deque[Part] = deque()
        self._weight = 0
        self._closed = self._hurried = False
        self.cut_points: Container[Point] = ()
        """No part grows across these points."""
        self.merges = True
        self.one_part_per_input = False
        """Whether a batch holds at most one part of any input, as a journal needs."""
        self._filled, self._drained = Signal(), Signal()

    async def put(self, part: Part) -> None:
        self._append(part)
        await self._wait_for_room()

    def _append(self, part: Part) -> None:
        last = self._parts[-1] if self._parts else None
        may_merge = self.merges and part.start not in self.cut_points
        if not (may_merge and isinstance(last, Records) and last.absorb(part)):
            self._parts.append(part)
        self._weight += part.weight
        if last is None or self._has_a_batch():
            self._filled.notify()

    async def _wait_for_room(self) -> None:
        while self._has_a_batch():
            await self._drained.wait()

    def put_back(self, parts: Sequence[Part]) -> None:
        """Make these the next to be taken, even if the inbox is full or closed."""
        self._parts.extendleft(reversed(parts))
        self._weight += sum(part.weight for part in parts)
        self._filled.notify()

    def __bool__(self) -> bool:
        return bool(self._parts)

    @property
    def records(self) -> int:
        return sum(len(part.values) for part in self._parts if isinstance(part, Records))

    def clear(self) -> None:
        self._parts.clear()
        self._weight = 0

    def hurry(self) -> None:
        """Let what waits now be taken as it is, since no more will come until it is done."""
        self._hurried = bool(self._parts)
        self._filled.notify(None if self._hurried else 0)

    def close(self) -> None:
        self._closed = True
        self._filled.notify()

    async def take(self, takers: int = 1) -> list[Part]:
        """The next batch, or [] at the end. The last parts are shared among this many takers."""
        self._drained.notify()  # batches may have grown since someone began to wait for room
        while not self._parts and not self._closed:
            await self._filled.wait()
        if not (self._closed or self._hurried or self._cannot_grow() or self._has_a_batch()):
            await self._filled.wait_at_most(self.sizer.linger)
        is_all = self._closed or self._hurried
        room = self.sizer.share_of(self._weight, takers) if is_all else self.sizer.weight
        batch: list[Part] = []
        divided: set[int] = set()
        while self._parts and (not batch or room > 0):
            if self.one_part_per_input:
                if (inputs := _divided_inputs(self._parts[0])) & divided:
                    break
                divided |= inputs
            part = self._parts.popleft()
            if part.weight > room and (halves := part.split(room, self.sizer.grain)):
                self._parts.appendleft(halves[1])
                self._weight += halves[0].weight + halves[1].weight - part.weight
                part, room = halves[0], 0
            batch.append(part)
            room -= part.weight
            self._weight -= part.weight
        self._hurried = self._hurried and bool(self._parts)
        self._drained.notify()
        return batch

    def _cannot_grow(self) -> bool:
        if not self.one_part_per_input or len(self._parts) < 2:
            return False
        return bool(_divided_inputs(self._parts[0]) & _divided_inputs(self._parts[1]))

    def _has_a_batch(self) -> bool:
        if self._weight < self.sizer.weight:
            return False
        last = self._parts[-1]
        short = isinstance(last, Records) and len(last.values) < self.sizer.grain
        return not short or len(self._parts) > self.sizer.grain


def _divided_inputs(part: Part) -> set[int]:
    """The inputs of which the part holds only some."""
    return {int(point) for point in (part.start, part.end) if point % 1}
