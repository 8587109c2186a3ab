"""What the segments that need their records in input order have in common."""

from __future__ import annotations

import math
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import anyio

from amr.common.aio import Signal
from amr.common.checks import KIB
from amr.engine.loop.inbox import BatchSizer, Inbox
from amr.engine.task.order import Point
from amr.engine.task.parts import Part, Records

Emit = Callable[[Records], Awaitable[None]]

_BATCH = 256 * KIB  # about a thousand small records, which hold the loop for a millisecond or two


@dataclass(slots=True, eq=False, repr=False)
class Bypassed(Part):
    """A span that has gone round this segment, such as stored output."""


class OrderedInbox(Inbox):
    """Gives parts in input order.

    A part that comes early is never refused, since its sender may have the awaited one too. It is
    the source that waits while too many are early.
    """

    def __init__(self, changed: Signal) -> None:
        super().__init__(BatchSizer(_BATCH, 0, 0, _BATCH, _BATCH))
        self.awaited: Point = 0
        self.early_weight = 0
        self._early: dict[Point, Part] = {}
        self._changed, self._is_nudged = changed, False

    async def put(self, part: Part) -> None:
        self.add(part)
        await self._wait_for_room()

    def add(self, part: Part) -> None:
        self._early[part.start] = part
        self.early_weight += part.weight
        while following := self._early.pop(self.awaited, None):
            self.awaited = following.end
            self.early_weight -= following.weight
            self._append(following)
        self._changed.notify()

    @property
    def is_held_up(self) -> bool:
        return bool(self._early)

    def stop_waiting(self) -> None:
        """Give the early parts too, out of order."""
        for start in sorted(self._early):
            if not isinstance(part := self._early[start], Bypassed):
                self._early[start] = Bypassed(start, part.end, 0)
                self._append(part)
        self.early_weight = 0

    def nudge(self) -> None:
        """Have whoever waits for parts look round."""
        self._is_nudged = True
        self._filled.notify()

    async def take_within(self, seconds: float) -> list[Part] | None:
        """The next parts, [] at the end, or None if there is none so soon."""
        if self._parts or self._closed or self._is_nudged:
            await anyio.lowlevel.checkpoint()
        else:
            await (
                self._filled.wait()
                if seconds == math.inf
                else self._filled.wait_at_most(max(seconds, 0.001))
            )
        self._is_nudged = False
        if not (self._parts or self._closed):
            return None
        self.hurry()
        return await self.take()


class OrderedSegment:
    """A segment on the loop that takes parts in order, and gives its records to `emit`."""

    def __init__(self, emit: Emit, changed: Signal) -> None:
        self._emit, self._changed = emit, changed
        self.inbox = OrderedInbox(changed)
        self.reached: Point = 0
        """The end of the parts that it has dealt with."""

    async def run(self) -> None:
        while (parts := await self.inbox.take_within(self._patience())) != []:
            for part in parts or ():
                await self._take(part)
                self.reached = max(self.reached, part.end)
                self._changed.notify()
                if self.is_done:
                    return
            await self._tick()
        await self._end()

    @property
    def is_done(self) -> bool:
        return False

    async def room(self) -> int:
        """Wait until it can use more records, and say how many."""
        return sys.maxsize

    def unblock(self, awaited: Point) -> None:
        """All else waits for the records at this point, so it must not hold those back."""

    def _patience(self) -> float:
        """Seconds until `_tick` is due, if no part comes."""
        return math.inf

    async def _take(self, part: Part) -> None:
        raise NotImplementedError

    async def _tick(self) -> None:
        """Called after some parts, and when patience has run out."""

    async def _end(self) -> None:
        """Called when no more parts will come."""
