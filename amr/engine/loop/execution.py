"""Runs a job's stages together: source, segments, commit, and the shuffle or outlet."""

from __future__ import annotations

import itertools
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial

import anyio

from amr.engine.loop.branch import BranchState, Sink
from amr.engine.loop.context import Context
from amr.engine.loop.feed import Feed, Source
from amr.engine.loop.journal import Journals
from amr.engine.loop.outlet import Outlet
from amr.engine.loop.shuffle import Partitions, Shuffle, reductions
from amr.engine.loop.stage import Await, PerWindow, Stage
from amr.engine.loop.taking import TakeSegment
from amr.engine.loop.wiring import Segment, segments_for
from amr.engine.task.parts import Records
from amr.engine.task.reducer import Reducer
from amr.engine.task.task import check_rows_owed
from amr.errors import JobError
from amr.report import Report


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
        context.sharers = _sharers(stage)
        for step in stage.calls():  # so that they are named in order
            context.running_step(step)
        wired: dict[Stage, _Upstream] = {}
        self._branches = self._wire(stage, outlet, wired)
        sink = wired[watched].sink if watched in wired else None
        self.watched_shuffle = sink if isinstance(sink, Shuffle) else None

    async def run(self) -> None:
        await self._run_to(self._outlet, self._branches)

    async def _run_to(self, outlet: Outlet, branches: list[_BranchRun]) -> None:
        async def run(branch: _BranchRun) -> None:
            await self._run_branch(branch)
            outlet.end(branch.state.branch)

        async with anyio.create_task_group() as group:
            for branch in branches:
                group.start_soon(run, branch)

    def _wire(self, stage: Stage, sink: Sink, wired: dict[Stage, _Upstream]) -> list[_BranchRun]:
        runs, context = [], self._context
        for number, branch in enumerate(stage.branches):
            source, upstream = branch.source, None
            if isinstance(source, Stage) and source not in self._known:
                if (
                    source.is_piped or source not in wired
                ):  # a shuffle runs once for all its readers
                    earlier: Shuffle | Outlet = (
                        Outlet(len(source.branches), None, context.resources.memory // 8)
                        if source.is_piped
                        else Shuffle(context, source.reducer)
                    )
                    wired[source] = _Upstream(earlier, self._wire(source, earlier, wired))
                upstream = wired[source]
            first_stage = not isinstance(source, Stage)
            state = BranchState(context, sink, number, next(self._ranks), first_stage)
            state.journal = self._journals.journal_for(branch, state)
            runs.append(
                _BranchRun(source, state, segments_for(branch, stage.reducer, state), upstream)
            )
        return runs

    async def _run_branch(self, branch: _BranchRun) -> None:
        source, upstream = branch.source, branch.upstream
        if not isinstance(source, Stage):
            await self._read_source(source, branch)
        elif upstream and isinstance(upstream.sink, Outlet):
            await _pump(partial(self._feed_piped, upstream.sink, upstream.branches), branch)
        else:
            branch.upstream = None  # so that its blocks can be let go
            partitions = await self._shuffled(upstream) if upstream else self._known[source]
            del upstream
            await _pump(partial(_feed_reductions, source.reducer, partitions), branch)
            check_rows_owed(0 if branch.state.is_cut else branch.state.rows_owed)

    async def _read_source(self, source: Source, branch: _BranchRun) -> None:
        context, state, is_read = self._context, branch.state, False
        try:
            with anyio.CancelScope(deadline=context.deadline):
                await _pump(source.run, branch, is_cancelled_by_stop=not source.yields_records)
                is_read = not context.is_stopped
        finally:
            if state.is_cut:
                state.forget_unneeded()
            elif not is_read:  # for the deadline, a stop, a cancellation or a failure
                with anyio.CancelScope(shield=True):
                    context.report.pending += await anyio.to_thread.run_sync(state.pending)
        if is_read and state.has_read_any and not state.is_cut:
            source.check(context.report)
        if context.policy.output and not (source.yields_records or state.has_read_any):
            raise _nothing_read(context.policy.output, state.admitted, context.report)

    async def _shuffled(self, upstream: _Upstream) -> Partitions:
        shuffle = upstream.sink
        assert isinstance(shuffle, Shuffle)
        async with upstream.lock:
            if branches := upstream.branches:
                upstream.branches = []
                async with shuffle.running(), anyio.create_task_group() as group:
                    for earlier in branches:
                        group.start_soon(self._run_branch, earlier)
        return (await shuffle.view())[0]

    async def _feed_piped(self, outlet: Outlet, branches: list[_BranchRun], feed: Feed) -> None:
        async with anyio.create_task_group() as group, aclosing(outlet.lists()) as lists:
            group.start_soon(self._run_to, outlet, branches)
            async for records in lists:
                if values := list(records):
                    first = feed.admit(values)
                    origins = list(
                        enumerate(values, first)
                    )  # a later stage's failure names its record
                    await feed.put(Records.of(first, first + len(values), values[:], origins))


@dataclass(eq=False, repr=False)
class _Upstream:
    """The stage before a branch."""

    sink: Shuffle | Outlet
    branches: list[_BranchRun]
    lock: anyio.Lock = field(default_factory=anyio.Lock)


@dataclass(eq=False, repr=False)
class _BranchRun:
    """One branch's source, state and segments, wired together."""

    source: Source | Stage
    state: BranchState
    segments: list[Segment]
    upstream: _Upstream | None

    def cut(self) -> None:
        """Note that no more is needed from it, or from what is piped into it."""
        self.state.is_cut = self.state.context.was_cut = True
        for earlier in self.upstream.branches if self.upstream else ():
            earlier.cut()


def _nothing_read(output: str, inputs: int, report: Report) -> JobError:
    """The error that keeps an empty result, as from a mistyped name, from replacing a good one."""
    first = report.failures[0] if inputs and report.failures else None
    reason = "no input could be read" if inputs else "found nothing to read"
    message = f"{reason}, so {output} was not written" + (f": {first}" if first else "")
    return JobError(message, first)


async def _pump(
    feed: Callable[[Feed], Awaitable[None]], branch: _BranchRun, is_cancelled_by_stop: bool = False
) -> None:
    state, segments, context = branch.state, branch.segments, branch.state.context
    reading, *scopes = (anyio.CancelScope() for _ in range(len(segments) + 1))

    def cut_before(place: int) -> None:
        branch.cut()
        for scope in (reading, *scopes[:place]):
            scope.cancel()

    def stop_reading() -> None:
        reading.cancel()
        state.inbox.clear()

    async def run(place: int) -> None:
        with scopes[place]:
            await segments[place].run()
        if place + 1 < len(segments):
            segments[place + 1].inbox.close()

    if is_cancelled_by_stop:
        context.when_stopped(stop_reading)
    async with anyio.create_task_group() as group:
        for place, segment in enumerate(segments):
            if isinstance(segment, TakeSegment):
                segment.on_done = partial(cut_before, place)
            group.start_soon(run, place)
        with reading:
            await feed(state)
        if not context.is_stopped:
            state.unread = list
        state.inbox.close()
    segments.clear()  # they are in a reference cycle with what the user's functions capture
    state.ordered = ()
    del state.demand, state.route


async def _feed_reductions(reducer: Reducer, partitions: Partitions, feed: Feed) -> None:
    for part in reductions(reducer, partitions, feed.context.slots):
        feed.admit([None])
        await feed.put(part)


def _sharers(last: Stage) -> int:
    """How many sources and steps compete for the job's `concurrency`."""
    total = 0
    for branch in (branch for stage in last.with_earlier() for branch in stage.branches):
        total += not (isinstance(branch.source, Stage) or branch.source.yields_records)
        total += sum(isinstance(s, Await) and not s.options.concurrency for s in branch.steps)
        total += sum(isinstance(step, PerWindow) for step in branch.steps)
    return total
