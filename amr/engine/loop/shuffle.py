"""Reducer tasks: each owns one partition's committed blocks, and merges them as they tree up."""

from __future__ import annotations

import asyncio
import sys
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager
from itertools import chain
from typing import cast

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream

from amr.common.checks import MIB
from amr.engine.loop.context import Context
from amr.engine.loop.merge_tree import Entry, MergeTree
from amr.engine.task.blocks import Block, BlockOrRemote
from amr.engine.task.counters import add_to_report
from amr.engine.task.finishing import Reduction
from amr.engine.task.order import Span
from amr.engine.task.program import Merge
from amr.engine.task.reducer import Reducer
from amr.engine.task.task import Allotment
from amr.errors import JobError
from amr.report import Report
from amr.workers.executor import Interrupted
from amr.workers.remote import Remote

_QUEUE = 8
_LARGEST_MERGED = 2 * MIB  # it will lie unread for long, so beyond this it goes to a file
_FEWEST_BUNDLED = 16
_LARGEST_GATHERED = 256 * MIB

Partitions = list[list[BlockOrRemote]]
"""Each partition's blocks, in input order."""


_Message = Entry | asyncio.Future[list[BlockOrRemote]]


class Shuffle:
    """The `Sink` of every stage but the last. It holds blocks until the next stage reads them."""

    def __init__(self, context: Context, reducer: Reducer) -> None:
        self._context, self._reducer = context, reducer
        settings = context.settings_for(reducer)
        self._merge = context.prepare(
            Merge(reducer, settings), reducer.builtin or not reducer.merge_at, id(reducer)
        )
        self._trees = [
            MergeTree(reducer.merge_at, reducer.commutes) for _ in range(settings.partitions)
        ]
        self._unbundled: list[list[tuple[int, BlockOrRemote]]] = []
        self._queues: list[MemoryObjectSendStream[_Message]] = []
        self.lock = anyio.Lock(fast_acquire=True)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with anyio.create_task_group() as reducers:
            with ExitStack() as senders:
                for tree in self._trees:
                    send, receive = anyio.create_memory_object_stream[_Message](_QUEUE)
                    self._queues.append(senders.enter_context(send))
                    reducers.start_soon(self._reduce, receive, tree)
                yield
                self._bundle(at_the_end=True)
                await self.lock.acquire()  # a view waits until the reducers have drained
        self._queues = []
        self.lock.release()

    async def commit(
        self, branch: int, spans: list[Span], blocks: list[tuple[int, BlockOrRemote]]
    ) -> None:
        if blocks and self._context.profile.remote and len(self._trees) > 1:
            self._unbundled.append(blocks)
            self._bundle()
        for partition, queue in enumerate(self._queues):
            mine = [block for home, block in blocks if home == partition]
            # An empty entry still tells an ordered reducer that its two sides are neighbours.
            if mine or (self._reducer.merge_at and not self._reducer.commutes):
                entry = Entry(branch, *spans[0], mine)
                try:
                    queue.send_nowait(entry)
                except anyio.WouldBlock:
                    await queue.send(entry)

    async def room_to_admit(self, branch: int, admitted: int) -> int:
        return sys.maxsize

    async def room_to_work(self, branch: int) -> None:
        """Return at once: a full queue holds back the commit, and so the next batch."""

    async def view(self) -> tuple[Partitions, Report]:
        """The blocks committed so far, and the report at that same moment."""
        loop = asyncio.get_running_loop()
        async with self.lock:
            report = self._context.report.copy()
            if not self._queues:
                return [tree.in_order() for tree in self._trees], report
            replies = [loop.create_future() for _ in self._queues]
            for queue, reply in zip(self._queues, replies, strict=True):
                await queue.send(reply)
        return [await reply for reply in replies], report

    async def _reduce(self, queue: MemoryObjectReceiveStream[_Message], tree: MergeTree) -> None:
        lanes = anyio.Semaphore(max(1, self._context.slots // len(self._trees)), fast_acquire=True)

        async def compact() -> None:
            while run := tree.claim():
                blocks = [block for entry in run for block in entry.blocks]
                tree.replace(run, [await self._merged(blocks)] if len(blocks) > 1 else blocks)
            lanes.release()

        async with queue, anyio.create_task_group() as merges:
            async for message in queue:
                if isinstance(message, asyncio.Future):
                    if not message.cancelled():
                        message.set_result(tree.in_order())
                elif tree.add(message):
                    await lanes.acquire()
                    merges.start_soon(compact)

    def _bundle(self, at_the_end: bool = False) -> None:
        """On a cluster, sort many tasks' blocks by partition at once. A task for each block
        would make tasks grow as maps times partitions."""
        loose = self._unbundled
        size = sum(block.size for blocks in loose for _, block in blocks)
        enough = len(loose) >= max(len(self._trees), _FEWEST_BUNDLED)
        if loose and (at_the_end or enough or size >= _LARGEST_GATHERED):
            groups: defaultdict[int, list[Remote]] = defaultdict(list)
            for partition, block in chain.from_iterable(loose):
                assert isinstance(block, Remote)
                groups[partition].append(block)
            self._context.resources.executor.bundle(self._context.code, list(groups.values()))
            self._unbundled = []

    async def _merged(self, blocks: list[BlockOrRemote]) -> BlockOrRemote:
        context, size = self._context, sum(block.size for block in blocks)
        attempts = 0
        while True:
            attempts += 1
            executor, folder = context.place(self._reducer.builtin, size, first_stage=False)
            given = blocks, Allotment(min(context.allowance(), _LARGEST_MERGED), folder)
            try:
                block, counted = await executor.run(self._merge, given, context.policy.timeout)
            except Interrupted as lost:
                if context.policy.retry.for_lost_workers().delay(lost.error, attempts) is None:
                    raise JobError(f"reducing failed again and again: {lost.error}") from lost.error
                context.report.retries += 1
            else:
                add_to_report(counted, context.report)
                return context.hold(cast(BlockOrRemote, block))


def reductions(reducer: Reducer, partitions: Partitions, workers: int) -> Iterator[Reduction]:
    """The parts of the next stage: each partition, in one or more shares."""
    number = 0
    for partition, blocks in enumerate(partitions):
        if not blocks and not reducer.finishes_empty_partitions:
            continue
        size = sum(block.size for block in blocks)
        shares = reducer.shares(size, partition, len(partitions), workers)
        for share in shares:
            needed = [reducer.needed(b, share) if isinstance(b, Block) else b for b in blocks]
            yield Reduction(number, number + 1, size // len(shares) + 1, needed, share)
            number += 1
