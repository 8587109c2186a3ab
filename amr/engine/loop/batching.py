"""Segments that gather records into full batches, across inputs."""

from __future__ import annotations

import math
import sys
from collections.abc import Awaitable, Callable
from time import monotonic

from amr.common.aio import Signal
from amr.engine.loop.batch_replay import BatchReplay, entries_of
from amr.engine.loop.ledger import Ledger
from amr.engine.loop.ordered import Emit, OrderedSegment
from amr.engine.loop.stage import Batch
from amr.engine.task.chunks import origin_of_all
from amr.engine.task.order import Point
from amr.engine.task.parts import Part, Records

_MOST_PARKED = 100_000


class _Gatherer(OrderedSegment):
    """A segment that holds records back for at most `wait` seconds."""

    def __init__(self, wait: float | None, emit: Emit, changed: Signal) -> None:
        super().__init__(emit, changed)
        self._wait, self._due = math.inf if wait is None else wait, math.inf

    def _patience(self) -> float:
        return self._due - monotonic()

    @property
    def _is_overdue(self) -> bool:
        return monotonic() >= self._due and not self.inbox


class Batcher(_Gatherer):
    """Passes on records in whole multiples of the size, or as lists of it. What is left over goes
    on after `wait` seconds, and at the end."""

    def __init__(
        self,
        step: Batch,
        wait: float | None,
        emit: Emit,
        changed: Signal,
        demand: Callable[[], Awaitable[int]],
    ) -> None:
        super().__init__(wait, emit, changed)
        self._size, self._as_lists = step.size, step.as_lists
        self._demand = demand
        self._held: Records | None = None

    async def room(self) -> int:
        """Wait until the next segment can use a batch, and say how many records it can use."""
        while True:
            wanted = min(await self._demand() * self._size, sys.maxsize)
            waiting = self.inbox.records + (len(self._held.values) if self._held else 0)
            if wanted > waiting:
                return wanted - waiting
            await self._changed.wait()

    async def _take(self, part: Part) -> None:
        if not isinstance(part, Records):
            await self._end()
            return
        part = Records(part.start, part.end, part.weight, list(part.values), part.all_origins()[:])
        if not (self._held and self._held.absorb(part)):
            self._held = part
        held, count = self._held, len(self._held.values)
        if not count % self._size:
            await self._end()
        elif count > self._size:
            cut = count - count % self._size
            self._held, self._due = held.slice(cut, count), monotonic() + self._wait
            await self._pass_on(held.slice(0, cut))
        else:
            self._due = min(self._due, monotonic() + self._wait)

    async def _tick(self) -> None:
        if self._is_overdue:
            await self._end()

    async def _end(self) -> None:
        held, self._held, self._due = self._held, None, math.inf
        if held:
            await self._pass_on(held)

    async def _pass_on(self, part: Records) -> None:
        if self._as_lists:
            starts = range(0, len(part.values), self._size)
            lists = [part.values[start : start + self._size] for start in starts]
            origins = part.all_origins()
            shared = [origin_of_all(origins[start : start + self._size]) for start in starts]
            part = Records(part.start, part.end, part.weight, lists, shared)
        await self._emit(part)


class StoredBatcher(_Gatherer):
    """Under a checkpoint: passes on a `CallBatch` for each stored call whose records are all
    present, and for each fresh batch of the others."""

    def __init__(
        self,
        step: Batch,
        wait: float | None,
        emit: Emit,
        changed: Signal,
        ledger: Callable[[], Ledger],
    ) -> None:
        super().__init__(wait, emit, changed)
        self._ledger, self._replay = ledger, BatchReplay(step.size)
        self._awaited: Point | None = None

    def unblock(self, awaited: Point) -> None:
        if self._replay.holds(awaited):
            self._awaited = awaited
            self.inbox.nudge()

    async def _take(self, part: Part) -> None:
        if not isinstance(part, Records):
            self._replay.release()  # the output of a batch that went round this would be misplaced
        elif not part.values:
            await self._emit(part)
        else:
            keys = self._ledger().keys_for(part.values)
            self._replay.add(entries_of(part, keys), self._ledger().batches_with(keys))
            self._due = min(self._due, monotonic() + self._wait)
        await self._pass_on()

    async def _tick(self) -> None:
        if self._awaited is not None:
            self._replay.release(self._awaited)
            self._awaited = None
        if self._replay.parked > _MOST_PARKED or self._is_overdue:
            self._replay.release()
        await self._pass_on()

    async def _end(self) -> None:
        self._replay.release()
        await self._pass_on()

    async def _pass_on(self) -> None:
        if groups := self._replay.take_groups():
            self._due = monotonic() + self._wait
        if not self._replay:
            self._due = math.inf
        for group in groups:
            await self._emit(group)
