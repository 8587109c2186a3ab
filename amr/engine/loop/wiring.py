"""A branch's steps as segments, each joined to the next. They are built from the last backwards."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from itertools import takewhile
from typing import Any

from amr.engine.loop.async_segment import AsyncSegment
from amr.engine.loop.batching import Batcher, StoredBatcher
from amr.engine.loop.branch import BranchState, Route
from amr.engine.loop.ledger import Ledger
from amr.engine.loop.ordered import Emit, OrderedSegment
from amr.engine.loop.outlet import Outlet, load_piece, local
from amr.engine.loop.stage import AnyStep, Await, Batch, Branch, InOrder, PerWindow, Stage, Take
from amr.engine.loop.taking import Lookahead, Sequencer, TakeSegment
from amr.engine.loop.window_segment import WindowSegment
from amr.engine.loop.worker_segment import WorkerSegment
from amr.engine.task.calls import Call
from amr.engine.task.finishing import Finish
from amr.engine.task.order import point_between
from amr.engine.task.parts import Records
from amr.engine.task.reducer import Handoff, Reducer
from amr.engine.task.steps import Apply
from amr.engine.task.task import Output

Segment = AsyncSegment | WorkerSegment | OrderedSegment

_ASYNC_WAIT = 1.0


def segments_for(branch: Branch, reducer: Reducer, state: BranchState) -> list[Segment]:
    """Plain steps fuse into one segment, and each step on the loop has its own."""
    segments, journal = _Wiring(branch, reducer, state).segments, state.journal
    for segment in segments:
        segment.inbox.cut_points = journal.cut_points
        segment.inbox.one_part_per_input = journal.stores
    state.inbox, state.last_inbox = segments[0].inbox, segments[-1].inbox
    state.demand = segments[0].room
    state.ordered = [segment for segment in segments if isinstance(segment, OrderedSegment)]
    state.is_open_ended = any(isinstance(step, Batch | PerWindow) for step in branch.steps)
    first = next((step for step in branch.steps if not isinstance(step, InOrder)), None)
    state.goes_to_coroutine = isinstance(first, Await)
    return segments


class _Wiring:
    """Builds one branch's segments."""

    def __init__(self, branch: Branch, reducer: Reducer, state: BranchState) -> None:
        self._branch, self._state, self._context = branch, state, state.context
        self._steps = _with_finish(branch)
        self._route = Route(state.fail, state.commit_nothing)
        self._take: TakeSegment | None = None
        self._only_maps = True
        """Whether all the steps from here to `_take` give one record for one."""
        self.segments: list[Segment] = []
        self._add_last(reducer)
        while self._steps:
            self._add_on_the_loop(self._steps.pop())
            plain = self._pop_plain()
            if plain or not (self._steps or yields_records(branch.source)):
                self._add_in_workers(
                    plain,
                    Handoff(),
                    partial(_hand_over, self._emit, self._is_cut_off(not self._steps)),
                )
        if (
            self._take
            and self._only_maps
            and isinstance(self.segments[0], WorkerSegment)
            and yields_records(branch.source)
        ):
            self._add_lookahead(0, [])
        state.route = self._route

    def _is_cut_off(self, is_first: bool) -> Callable[[], bool]:
        """A stopped job does not go on through what a worker has read of a document."""
        is_reading = (
            is_first and self._state.first_stage and not yields_records(self._branch.source)
        )
        return lambda: is_reading and self._context.is_stopped

    def _add(self, segment: Segment) -> None:
        self.segments.insert(0, segment)
        self._emit: Emit = segment.inbox.put
        if isinstance(segment, OrderedSegment):
            self._route = self._route._replace(pass_over=segment.inbox.put)

    def _add_last(self, reducer: Reducer) -> None:
        state, outlet = self._state, self._state.sink

        async def commit(output: Output) -> None:
            await state.commit(output.spans, output.blocks)

        self._add_in_workers(plain := self._pop_plain(), reducer, commit)
        to_workers = self._emit

        async def to_caller(records: Records) -> None:
            """Records go to the caller unpickled, unless too many are waiting."""
            assert isinstance(outlet, Outlet)
            if outlet.raw_room > 0 and not state.journal.is_recording:
                outlet.raw_room -= records.weight
                await state.commit([(records.start, records.end)], [(0, records)])
            else:
                await to_workers(records)

        if not plain and isinstance(outlet, Outlet):
            self._emit = to_caller

    def _add_in_workers(self, steps: Sequence[Any], sink: Reducer, emit: Any) -> None:
        key = self._branch, self._state.branch, len(self.segments)
        is_last, defers = not self.segments, self._take is not None
        self._add(WorkerSegment(self._state, steps, sink, emit, is_last, self._route, key, defers))
        self._only_maps &= all(getattr(step, "verb", "") == "map" for step in steps)

    def _add_on_the_loop(self, step: AnyStep) -> None:
        changed = self._state.changed
        if isinstance(step, Call):
            self._add_calls(step)
        elif isinstance(step, Take):
            self._take, self._only_maps = (
                TakeSegment(step.count, self._emit, changed, self._route),
                True,
            )
            self._add(self._take)
            self._route = self._route._replace(fail=self._take.fail)
        elif isinstance(step, Batch):
            self._add(
                Batcher(step, self._wait_for(step), self._emit, changed, self.segments[0].room)
            )
            self._only_maps = False
        else:
            assert isinstance(step, PerWindow)
            self._add(WindowSegment(step, self._context, self._emit, changed, self._route))
            self._only_maps = False

    def _add_calls(self, step: Call) -> None:
        self._add(calls := AsyncSegment(self._state, step, self._emit, self._route))
        self._only_maps &= step.verb == "map"
        changed, between = self._state.changed, list[OrderedSegment]()
        if step.size:
            batch = self._steps.pop()
            assert isinstance(batch, Batch)
            arguments = batch, self._wait_for(batch), self._emit, changed
            is_stored = self._is_stored(step)
            between.append(
                StoredBatcher(*arguments, partial(self._ledger, step))
                if is_stored
                else Batcher(*arguments, calls.room)
            )
            self._add(between[0])
        if self._take:
            self._add_lookahead(calls.concurrency * (step.size or 1), between)
        elif (
            self._is_stored(step)
            and not step.size
            and (self._steps or not yields_records(self._branch.source))
        ):
            self._add(Sequencer(self._emit, changed))

    def _add_lookahead(self, spare: int, between: list[OrderedSegment]) -> None:
        take, later = self._take, self.segments[len(between) :]
        assert take
        watched = (
            take if self._only_maps else next(s for s in later if isinstance(s, OrderedSegment))
        )
        limit = (lambda: take.left) if self._only_maps else lambda: spare
        self.segments[0].inbox.merges = False  # so that the spans it was given come out again
        self._add(Lookahead(self._emit, self._state.changed, limit, watched, between))

    def _pop_plain(self) -> list[Any]:
        plain: list[Any] = []
        while self._steps and not self._is_on_the_loop(self._steps[-1]):
            plain.insert(0, self._steps.pop())
        return plain

    def _is_on_the_loop(self, step: AnyStep) -> bool:
        is_stored_batch = isinstance(step, Apply) and bool(step.size) and self._is_stored(step)
        return is_stored_batch or isinstance(step, Await | InOrder)

    def _is_stored(self, step: Call) -> bool:
        return self._context.is_checkpointed and step.options.store

    def _ledger(self, step: Call) -> Ledger:
        ledger = self._context.running_step(step).ledger
        assert ledger
        return ledger

    def _wait_for(self, step: Batch) -> float | None:
        return _ASYNC_WAIT if step.wait is None and _is_async(self._branch) else step.wait


def _is_async(branch: Branch) -> bool:
    if not isinstance(source := branch.source, Stage):
        return source.is_async
    return source.is_piped and any(map(_is_async, source.branches))


def _with_finish(branch: Branch) -> list[AnyStep]:
    if not isinstance(branch.source, Stage) or branch.source.is_piped:
        return list(branch.steps)
    fused = takewhile(lambda step: not isinstance(step, Await | InOrder), branch.steps)
    may_defer = any(isinstance(step, Apply) for step in fused)
    return [Finish(branch.source.reducer, may_defer), *branch.steps]


def yields_records(source: Any) -> bool:
    return source.is_piped if isinstance(source, Stage) else bool(source.yields_records)


async def _hand_over(emit: Emit, is_cut_off: Callable[[], bool], output: Output) -> None:
    """Pass a worker's records on a few at a time, as parts that fill the batch's span."""
    ((start, end),), block = output.spans, await local(output.blocks[0][1])
    values, origins = await load_piece(block, 0) if len(block) else ([], [])
    for piece in range(1, len(block)):
        following = await load_piece(block, piece)
        share = Fraction(1, len(block) - piece + 1)
        cut = point_between((start, end), origins[-1][0], following[1][0][0], share)
        await emit(Records.of(start, cut, values, origins))
        start, (values, origins) = cut, following
        if is_cut_off():
            return
    await emit(Records.of(start, end, values, origins))
