"""The state of one running branch: what was admitted, committed, failed or is still pending."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from math import ceil, floor
from typing import Any, NamedTuple, Protocol

import anyio

from amr.common.aio import Signal
from amr.engine.loop.context import Context
from amr.engine.loop.failures import log
from amr.engine.loop.inbox import BatchSizer, Inbox
from amr.engine.loop.journal import Journal
from amr.engine.loop.ordered import Bypassed, OrderedSegment
from amr.engine.task import counters
from amr.engine.task.chunks import SeveralInputs
from amr.engine.task.counters import CounterName
from amr.engine.task.faults import Fault
from amr.engine.task.order import Coverage, InputTracker, Point, Span
from amr.engine.task.parts import Part, Records
from amr.engine.task.task import TaskResult
from amr.errors import JobError, LineError, SkippedInputError
from amr.report import Failure, Location, add_skip
from amr.workers import logs

_FAULTS_IN_A_TURN = 256


class Sink(Protocol):
    """Where a stage's committed output goes."""

    async def commit(self, branch: int, spans: list[Span], blocks: list[tuple[int, Any]]) -> None:
        """Take these blocks, each with its partition. It is called with `lock` held."""

    async def room_to_admit(self, branch: int, admitted: int) -> int:
        """Wait until more inputs may be read, and say how many."""

    async def room_to_work(self, branch: int) -> None:
        """Wait until more output is wanted."""

    lock: anyio.Lock


class Route(NamedTuple):
    """Where a source or segment sends its faults and empty spans, which later ones may need."""

    fail: Callable[[Fault, Point], Awaitable[None]]
    """Takes a fault, and the start of the part in which the fault lies."""
    pass_over: Callable[[Records], Awaitable[None]]
    """Takes a part with no records."""


class BranchState:
    """The `Feed` of the branch's source, and where its segments report and commit."""

    inbox: Inbox
    """The first segment's inbox."""
    last_inbox: Inbox
    journal: Journal
    goes_to_coroutine: bool
    on_findings: Callable[[list[Any]], None]
    route: Route
    """Where the source sends its faults."""
    is_open_ended = False
    """Whether a segment may need any number of inputs before it gives a record."""
    ordered: Sequence[OrderedSegment] = ()
    demand: Callable[[], Awaitable[int]]
    """Waits until the first segment can use more records, and says how many."""

    def __init__(
        self, context: Context, sink: Sink, branch: int, rank: int, first_stage: bool
    ) -> None:
        self.context, self.sink, self.first_stage = context, sink, first_stage
        self.branch = branch
        """Its number in its stage. `rank` is its number in the job."""
        self.unread: Callable[[], list[Any]] = lambda: [...]
        self.around_attempts: Callable[[Sequence[Part]], AbstractAsyncContextManager[object]]
        self.around_attempts = nullcontext
        self.on_lost: Callable[[Part], None] = lambda part: None
        self.rows_owed = 0
        self._rank, self._done = rank, 0
        self._inputs = InputTracker()
        self._not_done: set[int] = set()
        self._put = Coverage()
        self.changed = Signal()
        """Notified whenever an ordered segment has moved on."""
        self.is_cut = False
        """Whether `take` has all that it needs."""
        self._reused: set[int] = set()
        self._called: set[int] = set()
        self._counters: dict[int, Counter[CounterName]] = {}
        self._cleanups: dict[int, object] = {}

    @property
    def admitted(self) -> int:
        return self._inputs.admitted

    @property
    def sizer(self) -> BatchSizer:
        return self.inbox.sizer

    @property
    def has_read_any(self) -> bool:
        """Whether an input was read to its end, or as far as the deadline allowed."""
        return bool(self.is_cut or self._done or self._inputs.begun() - self._not_done)

    def name_of(self, number: int) -> object:
        return self._inputs.input(number)

    async def room(self) -> int:
        if self.is_open_ended:
            return sys.maxsize
        return await self.sink.room_to_admit(self.branch, self.admitted)

    def admit(self, inputs: Sequence[object]) -> int:
        if self.first_stage:
            self.context.report.total += len(inputs)
        return self._inputs.admit(inputs)

    async def put(self, part: Part) -> None:
        await self.inbox.put(part)
        if self.ordered:
            self._put.add(part.start, part.end)
            await self._wait_while_far_ahead()

    async def _wait_while_far_ahead(self) -> None:
        """Wait while a segment holds much, for want of a part that has been put already."""
        most = self.context.resources.memory // 16
        for place, segment in enumerate(self.ordered):
            while segment.inbox.early_weight > most and segment.inbox.awaited < self._put.reached:
                for earlier in self.ordered[:place]:
                    earlier.unblock(segment.inbox.awaited)
                await self.changed.wait_at_most(0.5)

    def hurry(self) -> None:
        self.inbox.hurry()

    async def replay(self, part: Part) -> None:
        for segment in self.ordered:
            segment.inbox.add(Bypassed(part.start, part.end, 0))
        if self.ordered:
            self._put.add(part.start, part.end)
        await self.last_inbox.put(part)

    def keep_until_whole(self, number: int, owner: object) -> None:
        self._cleanups[number] = owner

    async def drop(
        self, number: int, error: BaseException, attempts: int = 1, rest: Sequence[Span] = ()
    ) -> None:
        spans = rest or [(number, number + 1)]
        await self.route.fail(Fault((number, None), error, attempts, True), spans[0][0])
        for span in spans:
            if self.ordered:
                self._put.add(*span)
            await self.route.pass_over(Records(*span, 0, [], []))

    async def commit_nothing(self, empty: Records) -> None:
        await self.commit([(empty.start, empty.end)], [])

    async def fail(self, fault: Fault, at: Point) -> None:
        """Name a record or a whole input as failed."""
        (number, position), error, attempts, ends_input, record, step = fault
        if isinstance(error, SkippedInputError):
            self._skip(number, str(error), error.member)
            return
        if isinstance(position, SeveralInputs):
            self._not_done.update(position if self.first_stage else ())
            position = None
        name = self.name_of(number) if self.first_stage else position
        if not self.first_stage:
            position = None
        elif not isinstance(name, Location):
            self._not_done.add(number)
            position = number
        elif ends_input or position is None:
            if ends_input and number in self._not_done:
                return  # another of its parts has said so already
            self._not_done.add(number)
            position = error.line if isinstance(error, LineError) else position
        if type(record) is type(name) and type(name) in (str, bytes) and record == name:
            record = name  # and not a worker's copy of it
        failure = Failure(name, position, error, attempts, record, step)
        await self.context.failures.add(failure, (self._rank, number, position or 0))

    async def blame(self, part: Part, error: BaseException, attempts: int, route: Route) -> None:
        """Name every input of a part that failed as a whole."""
        if not self.first_stage:
            raise JobError(f"reducing failed {attempts} times: {error}") from error
        for number in range(floor(part.start), ceil(part.end)):
            await route.fail(Fault((number, None), error, attempts, True), part.start)
        await route.pass_over(Records(part.start, part.end, 0, [], []))
        self.on_lost(part)

    def count(self, number: int, increments: Counter[CounterName]) -> None:
        """Add to the job's counters, once this input commits."""
        if number in self._counters:
            self._counters[number].update(increments)
        else:
            self._counters[number] = increments.copy()

    async def record(self, result: TaskResult, route: Route, start: Point) -> None:
        """Take in all that a task reports, apart from its output."""
        report = self.context.report
        report.retries += result.retries
        report.bytes_read += result.bytes_read
        report.compute_seconds += result.seconds
        report.guessed_encodings |= result.guessed_encodings
        report.status = result.status or report.status
        self.rows_owed += result.rows_owed
        if result.findings:
            self.on_findings(result.findings)
        for message in result.log:
            log.info("%s", message)
        for number, reason in result.skipped.items():
            self._skip(number, reason)
        logs.replay(result.log_entries)
        for seen, fault in enumerate(result.faults, 1):
            await route.fail(fault, max(start, fault.origin[0]))
            if not seen % _FAULTS_IN_A_TURN:
                await anyio.lowlevel.checkpoint()
        for number, increments in result.counters.items():
            self.count(number, increments)

    async def commit(self, spans: list[Span], blocks: list[tuple[int, Any]]) -> None:
        """The one place where output starts to count. A deadline cannot cut it in two."""
        report = self.context.report
        async with self.sink.lock:
            with anyio.CancelScope(shield=True):
                await self.sink.commit(self.branch, spans, blocks)
            for start, end in spans:
                whole = self._inputs.cover(start, end)
                for number in _within(self._counters, range(floor(start), ceil(end))):
                    counters.add_to_report(self._counters.pop(number), report)
                for number in _within(self._cleanups, whole):
                    del self._cleanups[number]
                self.journal.close(whole)
                self._count_reused(whole)
                failed = _within(self._not_done, whole)
                self._not_done.difference_update(failed)
                self._done += len(whole) - len(failed)
                report.done += len(whole) - len(failed) if self.first_stage else 0

    def note_calls(self, inputs: Iterable[int], were_stored: bool) -> None:
        (self._reused if were_stored else self._called).update(inputs)

    def _count_reused(self, whole: range) -> None:
        """An input is reused if the checkpoint had all of its calls."""
        if self._reused or self._called:
            reused, called = _within(self._reused, whole), _within(self._called, whole)
            self._reused.difference_update(reused)
            self._called.difference_update(called)
            self.context.report.reused += self.first_stage and len(set(reused).difference(called))

    def forget_unneeded(self) -> None:
        """After `take`: what is unfinished was never an input of the loop that this stands for."""
        if self.first_stage:
            self.context.report.total -= sum(
                n not in self._not_done for n in self._inputs.unfinished()
            )

    def pending(self) -> list[Any]:
        """The inputs that have neither committed whole nor failed."""
        numbers = (n for n in self._inputs.unfinished() if n not in self._not_done)
        return list(map(self.name_of, numbers)) + self.unread()

    def _skip(self, number: int, reason: str, member: str | None = None) -> None:
        if member:
            add_skip(self.context.report, member, reason)
        elif number not in self._not_done:  # or another of its parts has said so
            add_skip(self.context.report, str(self.name_of(number)), reason)
            self._not_done.add(number)


def _within(numbers: set[int] | dict[int, Any], span: range) -> list[int]:
    if len(numbers) < len(span):
        return [number for number in numbers if number in span]
    return [number for number in span if number in numbers]
