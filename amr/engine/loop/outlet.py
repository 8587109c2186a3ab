"""The last stage's records, in input order, for the caller."""

from __future__ import annotations

import sys
from collections.abc import AsyncGenerator, Sequence
from typing import Any

import anyio

from amr.common.aio import Signal
from amr.engine.task.blocks import Block
from amr.engine.task.order import Point, Span
from amr.engine.task.parts import Records
from amr.workers import pickling
from amr.workers.remote import Remote

WINDOW = 50_000
"""How many inputs a stream reads ahead of its consumer, at the most."""
_STALL = 3.0
_BACKLOG = 8  # batches that are ready and unread


class Outlet:
    """The `Sink` of the last stage. It puts records in input order for the caller."""

    def __init__(self, branches: int, window: int | None, raw_room: int = sys.maxsize) -> None:
        self.first_window = sys.maxsize
        """If less than `window`: how far a stream reads ahead at first. It grows as it is read."""
        self.raw_room = raw_room
        """Bytes left for records that wait as they are, and so cannot spill."""
        self.lock = anyio.Lock(fast_acquire=True)
        self._window = window
        self._waiting: list[dict[Point, tuple[Point, list[Any]]]] = [{} for _ in range(branches)]
        self._read_to: list[Point] = [0] * branches
        self._ended = [False] * branches
        self._arrived, self._taken = Signal(), Signal()

    async def commit(self, branch: int, spans: list[Span], blocks: list[tuple[int, Any]]) -> None:
        ((start, end),) = spans
        self._waiting[branch][start] = end, [block for _, block in blocks]
        self._arrived.notify()

    def end(self, branch: int) -> None:
        self._ended[branch] = True
        self._arrived.notify()

    async def room_to_admit(self, branch: int, admitted: int) -> int:
        if not self._window:
            return sys.maxsize
        while True:
            read = int(self._read_to[branch])
            if (room := read + min(self._window, self.first_window + 2 * read) - admitted) > 0:
                return room
            with anyio.move_on_after(_STALL if self.first_window < self._window else None) as stall:
                await self._taken.wait()
            if stall.cancelled_caught and self._read_to[branch] not in self._waiting[branch]:
                self.first_window *= 10  # it is a slow call that holds things up, not the reader

    async def room_to_work(self, branch: int) -> None:
        # Only while the consumer has something to read: it may be waiting for this very work.
        waiting = self._waiting[branch]
        while len(waiting) >= _BACKLOG and self._read_to[branch] in waiting:
            await self._taken.wait()

    async def lists(self) -> AsyncGenerator[Sequence[Any]]:
        for branch, waiting in enumerate(self._waiting):
            while waiting or not self._ended[branch]:
                if self._read_to[branch] in waiting:
                    starts = [self._read_to[branch]]
                elif self._ended[branch]:
                    starts = sorted(waiting)  # the deadline left gaps
                else:
                    await self._arrived.wait()
                    continue
                for start in starts:
                    self._read_to[branch], blocks = waiting.pop(start)
                    self._taken.notify()
                    for block in blocks:
                        if isinstance(block, Records):
                            self.raw_room += block.weight
                            yield block.values
                            continue
                        block = await local(block)
                        for piece in range(len(block)):
                            yield await load_piece(block, piece)


async def local(block: Block | Remote) -> Block:
    fetched: Block = await block.fetch() if isinstance(block, Remote) else block
    return fetched


async def load_piece(block: Block, piece: int) -> Any:
    """One piece of a block. Pieces are small, and the loop gets a turn before each."""
    if isinstance(block.store, str):
        return pickling.loads(await anyio.to_thread.run_sync(block.read, piece))
    await anyio.lowlevel.checkpoint()
    return block.load(piece)
