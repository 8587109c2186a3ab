"""Reducer tasks: each owns one partition's committed blocks, and merges them as they pile up."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager
from typing import Any, NamedTuple

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream

from amr.checks import MIB
from amr.engine.blocks import Block
from amr.engine.computing import FREE_LOSSES
from amr.engine.context import Context
from amr.engine.order import Point, Span
from amr.engine.reducers.base import Merge, Reducer, Reduction
from amr.engine.task import Assignment
from amr.errors import JobError
from amr.report import Report
from amr.workers.executor import Interrupted, Shipment

_QUEUE = 8

Partitions = list[list[Any]]
"""Each partition's blocks, in input order."""


class _Entry(NamedTuple):
    branch: int
    start: Point
    end: Point
    blocks: list[Any]
    level: int = 0
    """How many merges deep it is."""


_Message = _Entry | asyncio.Future[list[Any]]


class Shuffle:
    def __init__(self, context: Context, reducer: Reducer) -> None:
        self._context, self._reducer = context, reducer
        program = context.program((), reducer, 0)
        self._merge = Shipment(Merge(program))
        self._held: list[list[_Entry]] = [[] for _ in range(program.partitions)]
        self._queues: list[MemoryObjectSendStream[_Message]] = []
        self.lock = anyio.Lock(fast_acquire=True)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with anyio.create_task_group() as reducers:
            with ExitStack() as senders:
                for held in self._held:
                    send, receive = anyio.create_memory_object_stream[_Message](_QUEUE)
                    self._queues.append(senders.enter_context(send))
                    reducers.start_soon(self._reduce, receive, held)
                yield
                await self.lock.acquire()  # a view waits until the reducers have drained
        self._queues = []
        self.lock.release()

    async def commit(self, branch: int, spans: list[Span], blocks: list[tuple[int, Any]]) -> None:
        for partition, queue in enumerate(self._queues):
            mine = [block for home, block in blocks if home == partition]
            # An empty entry still tells an ordered reducer that its two sides are neighbours.
            if mine or (self._reducer.merge_at and not self._reducer.commutes):
                entry = _Entry(branch, *spans[0], mine)
                try:
                    queue.send_nowait(entry)
                except anyio.WouldBlock:
                    await queue.send(entry)

    async def room_to_admit(self, branch: int, admitted: int) -> int:
        return sys.maxsize

    async def room_to_work(self, branch: int) -> None:
        """A full queue holds back the commit, and so the next batch."""

    async def view(self) -> tuple[Partitions, Report]:
        """The blocks committed so far, and the report at that same moment."""
        loop = asyncio.get_running_loop()
        async with self.lock:
            report = self._context.report.copy()
            if not self._queues:
                return list(map(_in_order, self._held)), report
            replies = [loop.create_future() for _ in self._queues]
            for queue, reply in zip(self._queues, replies, strict=True):
                await queue.send(reply)
        return [await reply for reply in replies], report

    async def _reduce(self, queue: MemoryObjectReceiveStream[_Message], held: list[_Entry]) -> None:
        fan_in, arrivals = self._reducer.merge_at, 0
        with queue:
            async for message in queue:
                if isinstance(message, asyncio.Future):
                    if not message.cancelled():
                        message.set_result(_in_order(held))
                    continue
                held.append(message)
                arrivals += 1
                if fan_in and arrivals >= max(fan_in, len(held) // 8):
                    arrivals = 0
                    if not await self._compact(held, fan_in):
                        fan_in *= 16

    async def _compact(self, held: list[_Entry], fan_in: int) -> bool:
        """False if merging cost much and saved little, as when most keys are distinct."""
        while run := next(_mergeable(held, fan_in, self._reducer.commutes), None):
            entries = held[run]
            blocks = [block for entry in entries for block in entry.blocks]
            before = sum(block.size for block in blocks)
            if len(blocks) > 1:
                blocks = [await self._merged(blocks, before)]
            level = max(entry.level for entry in entries) + 1
            held[run] = [entries[0]._replace(end=entries[-1].end, blocks=blocks, level=level)]
            if before > MIB and blocks[0].size > 0.7 * before:
                return False
        return True

    async def _merged(self, blocks: list[Any], size: int) -> Any:
        context = self._context
        for _ in range(max(context.policy.retries, FREE_LOSSES) + 1):
            executor, folder = context.place(self._reducer.builtin, size, first_stage=False)
            argument = blocks, Assignment((), context.allowance(), folder, {})
            try:
                block = await executor.run(self._merge, argument, context, context.policy.timeout)
                return context.hold(block)
            except Interrupted as lost:
                error = lost.error
                context.report.retries += 1
        raise JobError(f"reducing failed again and again: {error}") from error


def reductions(reducer: Reducer, partitions: Partitions, workers: int) -> Iterator[Reduction]:
    """The parts of the next stage."""
    number = 0
    for partition, blocks in enumerate(partitions):
        if not blocks and not reducer.finishes_empty_partitions:
            continue
        size = sum(block.size for block in blocks)
        shares = reducer.shares(size, partition, len(partitions), workers)
        for share in shares:
            needed = [reducer.needed(b, share) if isinstance(b, Block) else b for b in blocks]
            yield Reduction(number, number + 1, size // len(shares) + 1, reducer, needed, share)
            number += 1


def _in_order(held: list[_Entry]) -> list[Any]:
    return [block for entry in sorted(held, key=lambda e: e[:2]) for block in entry.blocks]


def _mergeable(held: list[_Entry], fan_in: int, commutes: bool) -> Iterator[slice]:
    """Runs of entries to merge. Going level by level touches each record only log n times."""
    held.sort(key=(lambda entry: entry.level) if commutes else (lambda entry: entry[:2]))
    for level in sorted({entry.level for entry in held}):
        start = 0
        for place, entry in enumerate(held):
            before = held[place - 1]
            if entry.level > level:
                start = place + 1
                continue
            if not commutes and (before.branch, before.end) != (entry.branch, entry.start):
                start = place
            if place + 1 - start == fan_in:
                yield slice(start, place + 1)
