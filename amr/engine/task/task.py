"""One attempt at a batch, as its steps and reducer see it, and what it gives back."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

from amr.common.read_ahead import Keeper
from amr.common.retry import RetryPolicy
from amr.engine.task import counters
from amr.engine.task.blocks import Block, write_block
from amr.engine.task.chunks import Chunk, Origin
from amr.engine.task.counters import CounterName
from amr.engine.task.faults import Fault, Faults
from amr.engine.task.order import Point, Span
from amr.errors import InternalError, SkippedInputError
from amr.report import StepReport
from amr.workers.exceptions import PackedError
from amr.workers.protocol import CALL, PULSE, TIMED, UNTIMED, Cursor

T = TypeVar("T")

_SLICE_SECONDS = 0.005


@dataclass(frozen=True, eq=False, repr=False)
class TaskSettings:
    """What is the same for every task of one segment."""

    memory: int
    """Bytes that one task may fill with its own tables."""
    partitions: int = 1
    branch: int = 0
    retry: RetryPolicy = field(default_factory=RetryPolicy)
    skip_errors: bool = False
    has_timeout: bool = False
    is_last: bool = True
    """Whether this is the last segment of its stage."""
    separate_inputs: bool = False
    """Whether each input's output must be kept apart, so that it can be stored."""
    copy_input: bool = False
    """Whether a user's code would otherwise get the caller's own objects."""
    log_levels: tuple[int, dict[str, int]] | None = None
    """If a user's code runs elsewhere: the caller's process id, and its loggers' levels."""


class FailedAttempts(NamedTuple):
    """How often one call has failed, and the error to report."""

    attempts: int
    error: BaseException


class Allotment(NamedTuple):
    """What is decided anew for each attempt at a task."""

    allowance: int = 0
    """Bytes of output that may come back in memory."""
    folder: str | None = None
    """Where the task may spill."""
    earlier_failures: Mapping[int, FailedAttempts] = {}
    """By number: the calls that ended an earlier attempt at this batch."""
    saved_calls: int = 0
    """For how many calls each step saves its arguments, so that it can retry them itself."""
    is_recorded: bool = False
    """Whether a checkpoint wants its output."""


class Output(NamedTuple):
    """What a run of parts sent to the reducer: blocks, each with its partition."""

    spans: list[Span]
    blocks: list[tuple[int, Block]]


class Recording(NamedTuple):
    """What one input, or one part of it, sent to the reducer, encoded for a checkpoint."""

    start: Point
    end: Point
    records: bytes
    classes: tuple[tuple[str, str], ...]
    """The modules and names of the classes in it."""


class Deferred(NamedTuple):
    """Records that a task left for other tasks, with how many each piece of the block holds."""

    span: Span
    block: Block
    counts: list[int]


@dataclass(eq=False, repr=False)
class TaskResult:
    """Everything that an attempt did. None of it counts until the caller's process has it."""

    outputs: list[Output] = field(default_factory=list)
    recordings: list[Recording] = field(default_factory=list)
    deferred: list[Deferred] = field(default_factory=list)
    faults: Faults = field(default_factory=Faults)
    skipped: dict[int, str] = field(default_factory=dict)
    """Each input that was passed over, with the reason."""
    counters: dict[int, Counter[CounterName]] = field(default_factory=dict)
    """By input number."""
    guessed_encodings: dict[str, str] = field(default_factory=dict)
    findings: list[object] = field(default_factory=list)
    """For the parts' source."""
    log: list[str] = field(default_factory=list)
    log_entries: list[dict[str, Any]] = field(default_factory=list)
    """What a user's code logged."""
    steps: dict[str, StepReport] = field(default_factory=dict)
    unstorable: str = ""
    """Why a checkpoint could not record some of its output."""
    status: str = ""
    retries: int = 0
    bytes_read: int = 0
    rows_owed: int = 0
    """Rows that a sort took, less those that it gave. Over a stage, this must add up to 0."""
    seconds: float = 0.0
    slowest_calls: float = 0.0
    """Seconds for each call, in the slowest run of calls."""
    unsaved_failure: tuple[int, PackedError] | None = None
    """A call that failed and may have changed its argument, so the batch must start again."""


class StopTask(BaseException):
    """The rest of the batch is not worth running: the job will fail, or the batch start again."""


class Task:
    """What steps and reducers may ask of the attempt that they are part of."""

    def __init__(
        self,
        settings: TaskSettings,
        allotment: Allotment,
        cursor: Cursor,
        keeper: Keeper | None = None,
    ) -> None:
        self.settings, self.cursor = settings, cursor
        self.memory = settings.memory
        self._allowance, self.folder, self.earlier_failures, self.saved_calls, _ = allotment
        self.is_recorded = allotment.is_recorded
        self.keeper = keeper or Keeper()
        self.result = TaskResult()
        self.cleanup = ExitStack()
        self.increments: counters.Increments = []
        self.start: Point = 0
        self.attempt = 0
        """Earlier attempts at the current call."""
        self._series = 0

    def number_calls(self) -> int:
        """The number of a step's first call. A rerun of the batch numbers calls the same way."""
        self._series += 1
        return (self._series - 1) << 32

    def next_slice(self, most: int) -> tuple[int, float]:
        """How many calls to make or records to read, and until when, before weighing them.

        A rerun goes by count alone, so that its calls get the same records every time.
        """
        if self.earlier_failures:
            return min(most, 32), math.inf
        return most, time.perf_counter() + _SLICE_SECONDS

    def block(self, pieces: Iterable[object], most: int | None = None) -> Block:
        """Serialise the pieces: in memory while the allowance, and `most`, last."""
        allowance = self._allowance if most is None else min(most, self._allowance)
        block = write_block(pieces, allowance, self.folder)
        if not isinstance(block.store, str):
            self._allowance -= block.size
        return block

    def fail(
        self,
        origin: Origin,
        error: BaseException,
        attempts: int = 1,
        ends_input: bool = False,
        record: object = None,
        step: str | None = None,
    ) -> None:
        """Drop a record or, with `ends_input`, the rest of an input."""
        if isinstance(error, SkippedInputError):
            if error.member:
                self.count(origin, (counters.SKIP, error.member, str(error)))
            else:
                self.result.skipped[origin[0]] = str(error)
            return
        self.result.faults.add(Fault(origin, error, attempts, ends_input, record, step))
        error.__traceback__ = None  # its frames hold the record, in a cycle
        if not self.settings.skip_errors:
            raise StopTask

    def credit(self, chunk: Chunk | None = None, index: int = 0) -> None:
        """Count the latest increments for this record, whose call has succeeded."""
        by_input = self.settings.separate_inputs or not self.settings.is_last
        number = chunk.locate(index)[0] if chunk and by_input else int(self.start)
        totals = self.result.counters.get(number)
        if totals is None:
            totals = self.result.counters[number] = Counter()
        for name, amount in self.increments:
            totals[name] += amount
        self.increments.clear()

    def note(self, origin: Origin, topic: str, subject: str = "", amount: int = 1) -> None:
        """Count something for `report.notes_of`, if this input commits."""
        self.count(origin, (counters.NOTE, topic, subject), amount)

    def count(self, origin: Origin, name: CounterName, amount: int = 1) -> None:
        self.increments.append((name, amount))
        self.credit(Chunk((), lambda _: origin))

    def pulse(self) -> None:
        """Restart the clock of `timeout`."""
        self.cursor[PULSE] += 1

    def timed(self, function: Callable[..., T], *arguments: object) -> T:
        """Run a user's reducing code on one chunk, under `timeout`."""
        self.pulse()
        self.cursor[CALL] = TIMED
        result = function(*arguments)
        self.cursor[CALL] = UNTIMED
        if self.increments:
            self.credit()
        return result


class Step(Protocol):
    """Turns a stream of chunks into another. Neighbouring steps run as one function."""

    @property
    def builtin(self) -> bool:
        """False if it runs a user's code, which never runs in the caller's process."""

    def __call__(self, chunks: Iterator[Chunk], task: Task) -> Iterator[Chunk]: ...


def check_rows_owed(owed: int) -> None:
    if owed:
        raise InternalError(
            f"a sort gave {abs(owed):,} {'fewer' if owed > 0 else 'more'} records than it took"
        )
