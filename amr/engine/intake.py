"""The books of one running branch: what was admitted, committed, failed or is still pending."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from math import ceil, floor
from typing import TYPE_CHECKING, Any, Protocol

import anyio

from amr.engine.context import Context, log
from amr.engine.inbox import Inbox, Signal
from amr.engine.order import Ledger, Span
from amr.engine.parts import Origin, Part
from amr.engine.task import Outcome
from amr.errors import JobError, SkippedInputError
from amr.report import Failure, Location

if TYPE_CHECKING:
    from amr.engine.checkpoints.journal import Journal


class Sink(Protocol):
    """Where a stage's committed output goes."""

    async def commit(self, branch: int, spans: list[Span], blocks: list[tuple[int, Any]]) -> None:
        """Blocks with their partitions. It is called with `lock` held."""

    async def room_to_admit(self, branch: int, admitted: int) -> int:
        """Wait until more inputs may be read, and say how many."""

    async def room_to_work(self, branch: int) -> None:
        """Wait until more output is wanted."""

    lock: anyio.Lock


class Intake:
    inbox: Inbox
    """The first segment's."""
    last_inbox: Inbox
    journal: Journal | None = None
    around_attempts: Callable[[Sequence[Part]], AbstractAsyncContextManager[Any]] = nullcontext
    """What a source wants to hold while a worker reads its parts."""
    on_findings: Callable[[list[Any]], None]
    """For a source whose parts have something to tell it."""

    def __init__(self, context: Context, sink: Sink, branch: int, first_stage: bool) -> None:
        self.context = context
        self.sink = sink
        self.branch = branch
        self.first_stage = first_stage
        self.ledger = Ledger()
        self.unread: Callable[[], list[Any]] = lambda: [...]
        """What the source has not admitted yet. It knows best, so it replaces this."""
        self._committed = Signal()
        self._rank = context.next_rank()
        self._not_done: set[int] = set()
        self._counters: dict[int, Counter[str]] = {}
        self._cleanups: dict[int, Any] = {}

    async def room(self) -> int:
        return await self.sink.room_to_admit(self.branch, self.ledger.admitted)

    def admit(self, inputs: Sequence[Any]) -> int:
        """Number these inputs, and return the first number."""
        if self.first_stage:
            self.context.report.total += len(inputs)
        return self.ledger.admit(inputs)

    async def put(self, part: Part) -> None:
        await self.inbox.put(part)

    def keep_until_whole(self, number: int, owner: object) -> None:
        """Hold on to something that an input's parts refer to, such as a temporary file."""
        self._cleanups[number] = owner

    async def drop(
        self, number: int, error: BaseException, attempts: int = 1, rest: Sequence[Span] = ()
    ) -> None:
        """Give up on an input. If some of it has been put, `rest` is the spans that have not."""
        self.fail((number, None), error, attempts, ends_input=True)
        for span in rest or [(number, number + 1)]:
            await self.commit([span], [])

    def fail(self, origin: Origin, error: BaseException, attempts: int, ends_input: bool) -> None:
        number, position = origin
        if isinstance(error, SkippedInputError):
            self.skip(number)
            return
        if not self.first_stage:
            failure = Failure(position, None, error, attempts)
        else:
            name = self.ledger.input(number)
            if ends_input or position is None or not isinstance(name, Location):
                self._not_done.add(number)
            position = position if isinstance(name, Location) else number
            failure = Failure(name, position, error, attempts)
        self.context.fail(failure, (self._rank, number, failure.position or 0))

    def skip(self, number: int) -> None:
        self.context.report.skipped += 1
        self._not_done.add(number)

    def blame(self, part: Part, error: BaseException, attempts: int) -> None:
        """A part failed as a whole."""
        if not self.first_stage:
            raise JobError(f"reducing failed {attempts} times: {error}") from error
        for number in range(floor(part.start), ceil(part.end)):
            self.fail((number, None), error, attempts, ends_input=True)

    def count(self, number: int, increments: Counter[str]) -> None:
        """Counters wait for their input's commit."""
        if number in self._counters:
            self._counters[number].update(increments)
        else:
            self._counters[number] = increments.copy()

    def record(self, outcome: Outcome) -> None:
        report = self.context.report
        report.retries += outcome.retries
        report.bytes_read += outcome.bytes_read
        report.compute_seconds += outcome.seconds
        report.guessed_encodings |= outcome.guessed_encodings
        report.status = outcome.status or report.status
        if outcome.findings:
            self.on_findings(outcome.findings)
        for message in outcome.log:
            log.info("%s", message)
        for number in outcome.skipped:
            self.skip(number)
        for origin, error, attempts, ends_input in outcome.faults:
            self.fail(origin, error.unpack(), attempts, ends_input)
        for number, increments in outcome.counters.items():
            self.count(number, increments)

    async def commit(self, spans: list[Span], blocks: list[tuple[int, Any]]) -> None:
        """The one place where output starts to count. A deadline cannot cut it in two."""
        report = self.context.report
        async with self.sink.lock:
            with anyio.CancelScope(shield=True):
                await self.sink.commit(self.branch, spans, blocks)
            for start, end in spans:
                whole = self.ledger.cover(start, end)
                for number in _within(self._counters, range(floor(start), ceil(end))):
                    report.counters.update(self._counters.pop(number))
                for number in _within(self._cleanups, whole):
                    del self._cleanups[number]
                if self.journal:
                    self.journal.close(whole)
                failed = _within(self._not_done, whole)
                self._not_done.difference_update(failed)
                report.done += len(whole) - len(failed) if self.first_stage else 0
        self._committed.notify()

    async def wait_until_all_are_whole(self) -> None:
        while not self.ledger.all_whole:
            await self._committed.wait()

    def pending(self) -> list[Any]:
        numbers = (n for n in self.ledger.unfinished() if n not in self._not_done)
        return list(map(self.ledger.input, numbers)) + self.unread()


def _within(numbers: set[int] | dict[int, Any], span: range) -> list[int]:
    if len(numbers) < len(span):
        return [number for number in numbers if number in span]
    return [number for number in span if number in numbers]
