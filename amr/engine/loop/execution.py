"""Wires a job's stages together: source, segments, commit, and the shuffle or outlet."""

from __future__ import annotations

import itertools
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

import anyio

from amr.engine.loop.async_segment import AsyncSegment
from amr.engine.loop.branch import BranchState, Sink
from amr.engine.loop.context import Context
from amr.engine.loop.feed import Feed, Source
from amr.engine.loop.inbox import Inbox
from amr.engine.loop.journal import Journals
from amr.engine.loop.outlet import Outlet, load_piece, local
from amr.engine.loop.shuffle import Partitions, Shuffle, reductions
from amr.engine.loop.stage import Await, Branch, Stage
from amr.engine.loop.worker_segment import WorkerSegment
from amr.engine.task.finishing import Finish
from amr.engine.task.order import point_between
from amr.engine.task.parts import Records
from amr.engine.task.reducer import Handoff, Reducer
from amr.engine.task.steps import Apply
from amr.engine.task.task import Output, Step, check_rows_owed
from amr.errors import JobError
from amr.report import Report

Segment = AsyncSegment | WorkerSegment


class Execution:
    """One run of a last stage and of all that it reads. Making it copies the user's functions.

    Stages in `known` are not run: their blocks are given. The shuffle of the `watched` stage
    is kept for snapshots.
    """

    def __init__(
        self,
        context: Context,
        stage: Stage,
        outlet: Outlet,
        journals: Journals,
        known: Mapping[Stage, Partitions] | None = None,
        watched: Stage | None = None,
    ) -> None:
        self._context, self._outlet, self._journals = context, outlet, journals
        self._known, self._ranks = known or {}, itertools.count()
        self._watched = watched
        self.watched_shuffle: Shuffle | None = None
        context.sharers = _sharers(stage)
        self._branches = self._wire(stage, outlet)

    async def run(self) -> None:
        async def run_to_outlet(branch: _BranchRun) -> None:
            await self._run_branch(branch)
            self._outlet.end(branch.state.branch)

        async with anyio.create_task_group() as group:
            for branch in self._branches:
                group.start_soon(run_to_outlet, branch)

    def _wire(self, stage: Stage, sink: Sink) -> list[_BranchRun]:
        runs = []
        for number, branch in enumerate(stage.branches):
            source, upstream = branch.source, None
            if isinstance(source, Stage) and source not in self._known:
                shuffle = Shuffle(self._context, source.reducer)
                self.watched_shuffle = shuffle if source is self._watched else self.watched_shuffle
                upstream = _Upstream(shuffle, self._wire(source, shuffle))
            first_stage = not isinstance(source, Stage)
            state = BranchState(self._context, sink, number, next(self._ranks), first_stage)
            state.journal = self._journals.journal_for(branch, state)
            runs.append(
                _BranchRun(source, state, _segments(branch, stage.reducer, state), upstream)
            )
        return runs

    async def _run_branch(self, branch: _BranchRun) -> None:
        context, source, state = self._context, branch.source, branch.state
        if isinstance(source, Stage):
            partitions = await self._partitions(
                branch, source
            )  # owns the blocks while they are read
            await _pump(partial(_feed_reductions, source.reducer, partitions), branch)
            check_rows_owed(state.rows_owed)
            return
        is_read = False
        try:
            with anyio.CancelScope(deadline=context.deadline):
                await _pump(source.run, branch)
                is_read = True
        finally:
            if not is_read:  # by the deadline, a cancellation or a failure
                with anyio.CancelScope(shield=True):
                    context.report.pending += await anyio.to_thread.run_sync(state.pending)
        if is_read and state.has_read_any:
            source.check(context.report)
        if context.policy.output and not (source.yields_records or state.has_read_any):
            raise _nothing_read(context.policy.output, state.admitted, context.report)

    async def _partitions(self, branch: _BranchRun, source: Stage) -> Partitions:
        upstream, branch.upstream = branch.upstream, None  # so that its blocks can be let go
        if upstream is None:
            return self._known[source]
        async with upstream.shuffle.running(), anyio.create_task_group() as group:
            for earlier in upstream.branches:
                group.start_soon(self._run_branch, earlier)
        return (await upstream.shuffle.view())[0]


class _Upstream(NamedTuple):
    """The stage before a branch, while it runs."""

    shuffle: Shuffle
    branches: list[_BranchRun]


@dataclass(eq=False, repr=False)
class _BranchRun:
    """One branch's source, state and segments, wired together."""

    source: Source | Stage
    state: BranchState
    segments: list[Segment]
    upstream: _Upstream | None


def _nothing_read(output: str, inputs: int, report: Report) -> JobError:
    """The error that keeps an empty result, as from a mistyped name, from replacing a good one."""
    first = report.failures[0] if inputs and report.failures else None
    reason = "no input could be read" if inputs else "found nothing to read"
    message = f"{reason}, so {output} was not written" + (f": {first}" if first else "")
    return JobError(message, first)


async def _pump(feed: Callable[[Feed], Awaitable[None]], branch: _BranchRun) -> None:
    state, segments = branch.state, branch.segments

    async def run(place: int) -> None:
        await segments[place].run()
        if place + 1 < len(segments):
            segments[place + 1].inbox.close()

    async with anyio.create_task_group() as group:
        for place in range(len(segments)):
            group.start_soon(run, place)
        await feed(state)
        state.unread = list
        state.inbox.close()
    segments.clear()  # they are in a reference cycle with what the user's functions capture


async def _feed_reductions(reducer: Reducer, partitions: Partitions, feed: Feed) -> None:
    for part in reductions(reducer, partitions, feed.context.slots):
        feed.admit([None])
        await feed.put(part)


def _segments(branch: Branch, reducer: Reducer, state: BranchState) -> list[Segment]:
    """A branch's steps as segments, in order. Plain steps fuse; each coroutine stands alone."""

    async def commit(output: Output) -> None:
        await state.commit(output.spans, output.blocks)

    steps, outlet, journal = _with_finish(branch), state.sink, state.journal
    ends_on_the_loop = bool(steps) and isinstance(steps[-1], Await) and not journal.recorder
    last = WorkerSegment(state, _pop_plain(steps), reducer, commit, is_last=True)

    async def to_last(records: Records) -> None:
        """A coroutine's records go to the caller unpickled, unless too many are waiting."""
        if ends_on_the_loop and isinstance(outlet, Outlet) and outlet.raw_room > 0:
            outlet.raw_room -= records.weight
            await state.commit([(records.start, records.end)], [(0, records)])
        else:
            await last.inbox.put(records)

    segments: list[Segment] = [last]
    while steps:
        step = steps.pop()
        assert isinstance(step, Await)
        emit = to_last if segments[0] is last else segments[0].inbox.put
        segments.insert(0, AsyncSegment(state, step, emit))
        plain = _pop_plain(steps)
        if plain or not (steps or _yields_records(branch.source)):
            hand_over = partial(_hand_over, segments[0].inbox)
            segments.insert(0, WorkerSegment(state, plain, Handoff(), hand_over, is_last=False))
    for segment in segments:
        segment.inbox.cut_points = journal.cut_points
        segment.inbox.one_part_per_input = bool(journal.recorder)
    state.inbox, state.last_inbox = segments[0].inbox, last.inbox
    state.goes_to_coroutine = isinstance(segments[0], AsyncSegment)
    return segments


def _with_finish(branch: Branch) -> list[Step | Await]:
    if not isinstance(branch.source, Stage):
        return list(branch.steps)
    fused = takewhile(lambda step: not isinstance(step, Await), branch.steps)
    may_defer = any(isinstance(step, Apply) for step in fused)
    return [Finish(branch.source.reducer, may_defer), *branch.steps]


def _yields_records(source: Source | Stage) -> bool:
    return not isinstance(source, Stage) and source.yields_records


def _pop_plain(steps: list[Step | Await]) -> Sequence[Step]:
    plain: list[Any] = []
    while steps and not isinstance(steps[-1], Await):
        plain.insert(0, steps.pop())
    return plain


async def _hand_over(inbox: Inbox, output: Output) -> None:
    """Pass a worker's records on a piece at a time, as parts that fill the batch's span."""
    ((start, end),), block = output.spans, await local(output.blocks[0][1])
    values, origins = await load_piece(block, 0) if len(block) else ([], [])
    for piece in range(1, len(block)):
        following = await load_piece(block, piece)
        share = Fraction(1, len(block) - piece + 1)
        cut = point_between((start, end), origins[-1][0], following[1][0][0], share)
        await inbox.put(Records.of(start, cut, values, origins))
        start, (values, origins) = cut, following
    await inbox.put(Records.of(start, end, values, origins))


def _sharers(stage: Stage) -> int:
    """How many sources and steps compete for the job's `concurrency`."""
    total = 0
    for branch in stage.branches:
        source = branch.source
        total += _sharers(source) if isinstance(source, Stage) else not source.yields_records
        total += sum(isinstance(step, Await) for step in branch.steps)
    return total
