"""Wires a stage together: source, segments, commit, and the shuffle or outlet behind it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from fractions import Fraction
from functools import partial
from typing import Any

import anyio

from amr.engine.awaiting import Awaiting
from amr.engine.computing import Computing
from amr.engine.context import Context
from amr.engine.inbox import Inbox
from amr.engine.intake import Intake, Sink
from amr.engine.order import point_between
from amr.engine.outlet import Outlet, load_piece, local
from amr.engine.parts import Records
from amr.engine.reducers.base import Collect, Handoff, Reducer
from amr.engine.shuffle import Partitions, Shuffle, reductions
from amr.engine.stage import Await, Branch, Source, Stage
from amr.engine.task import Output, Step

Segment = Awaiting | Computing


class Execution:
    def __init__(self, context: Context, known: dict[Stage, Partitions] | None = None) -> None:
        self.context = context
        self._known = known or {}
        self.watched: dict[Stage, Shuffle | None] = {}
        """Stages whose shuffle someone wants to look into."""

    async def run(self, stage: Stage, outlet: Outlet) -> None:
        self.context.sharers = _sharers(stage)
        async with anyio.create_task_group() as group:
            for number, branch in enumerate(stage.branches):
                group.start_soon(self._run_to_outlet, branch, number, outlet)

    async def _run_to_outlet(self, branch: Branch, number: int, outlet: Outlet) -> None:
        await self._run_branch(branch, number, Collect(), outlet)
        outlet.end(number)

    async def _shuffle(self, stage: Stage) -> Partitions:
        if stage in self._known:
            return self._known[stage]
        shuffle = Shuffle(self.context, stage.reducer)
        if stage in self.watched:
            self.watched[stage] = shuffle
        async with shuffle.running(), anyio.create_task_group() as group:
            for number, branch in enumerate(stage.branches):
                group.start_soon(self._run_branch, branch, number, stage.reducer, shuffle)
        return (await shuffle.view())[0]

    async def _run_branch(self, branch: Branch, number: int, reducer: Reducer, sink: Sink) -> None:
        context, source = self.context, branch.source
        intake = Intake(context, sink, number, first_stage=not isinstance(source, Stage))
        if context.checkpoint and branch in context.recipes:
            from amr.engine.checkpoints.journal import Journal

            intake.journal = Journal(context.checkpoint, context.recipes[branch], intake)
        segments = _segments(branch, reducer, intake)
        intake.inbox, intake.last_inbox = segments[0].inbox, segments[-1].inbox
        if isinstance(source, Stage):
            partitions = await self._shuffle(source)  # owns the blocks while this stage reads them
            await _pump(partial(_feed_reductions, source.reducer, partitions), intake, segments)
            return
        with anyio.CancelScope(deadline=context.deadline) as deadline:
            await _pump(source.feed, intake, segments)
        if deadline.cancel_called:
            context.report.pending += await anyio.to_thread.run_sync(intake.pending)


async def _pump(
    feed: Callable[[Intake], Awaitable[None]], intake: Intake, segments: list[Segment]
) -> None:
    async def run(place: int) -> None:
        await segments[place].run()
        if place + 1 < len(segments):
            segments[place + 1].inbox.close()

    async with anyio.create_task_group() as group:
        for place in range(len(segments)):
            group.start_soon(run, place)
        await feed(intake)
        intake.unread = list
        intake.inbox.close()


async def _feed_reductions(reducer: Reducer, partitions: Partitions, intake: Intake) -> None:
    for part in reductions(reducer, partitions, intake.context.slots):
        intake.admit([None])
        await intake.put(part)


def _segments(branch: Branch, reducer: Reducer, intake: Intake) -> list[Segment]:
    """Plain steps fuse; each coroutine is a segment of its own. Built from the far end."""

    async def commit(output: Output) -> None:
        await intake.commit(output.spans, output.blocks)

    steps, outlet = list(branch.steps), intake.sink
    last = Computing(intake, _pop_plain(steps), reducer, commit, is_last=True)
    ends_on_the_loop = len(steps) == len(branch.steps) and not intake.journal

    async def to_last(records: Records) -> None:
        """A coroutine's records go to the caller unpickled, unless too many are waiting."""
        if ends_on_the_loop and isinstance(outlet, Outlet) and outlet.raw_room > 0:
            outlet.raw_room -= records.weight
            await intake.commit([(records.start, records.end)], [(0, records)])
        else:
            await last.inbox.put(records)

    segments: list[Segment] = [last]
    while steps:
        step = steps.pop()
        assert isinstance(step, Await)
        emit = to_last if segments[0] is last else segments[0].inbox.put
        segments.insert(0, Awaiting(intake, step, emit))
        plain = _pop_plain(steps)
        if plain or not (steps or _yields_records(branch.source)):
            hand_over = partial(_hand_over, segments[0].inbox)
            segments.insert(0, Computing(intake, plain, Handoff(), hand_over, is_last=False))
    if intake.journal:
        for segment in segments:
            segment.inbox.seams, segment.inbox.one_part_per_input = intake.journal.seams, True
    return segments


def _yields_records(source: Source | Stage) -> bool:
    return not isinstance(source, Stage) and source.yields_records


def _pop_plain(steps: list[Step | Await]) -> Sequence[Step]:
    plain: list[Any] = []
    while steps and not isinstance(steps[-1], Await):
        plain.insert(0, steps.pop())
    return plain


async def _hand_over(inbox: Inbox, output: Output) -> None:
    """A worker's records, a piece at a time, as parts that together fill the batch's span."""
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
