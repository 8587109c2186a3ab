"""One attempt at a batch, in a worker: read the parts, run the fused steps, combine."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from amr.engine import counters
from amr.engine.blocks import Block, write_block
from amr.engine.order import Point, Span
from amr.engine.parts import Chunk, Origin, Part
from amr.errors import SkippedInputError
from amr.workers.pickling import PackedError
from amr.workers.protocol import CALL, PULSE, TIMED, UNTIMED, Cursor

if TYPE_CHECKING:
    from amr.engine.reducers.base import Reducer


class Step(Protocol):
    """Turns a stream of chunks into another. Neighbouring steps run as one function."""

    @property
    def builtin(self) -> bool:
        """False if it runs a user's code, which never runs in the caller's process."""

    def __call__(self, chunks: Iterator[Chunk], task: Task) -> Iterator[Chunk]: ...


class Fault(NamedTuple):
    """A record or input that is dropped. The parent knows its name."""

    origin: Origin
    error: PackedError
    attempts: int
    ends_input: bool


class Output(NamedTuple):
    spans: list[Span]
    blocks: list[tuple[int, Block]]
    """Each with its partition."""


class Tape(NamedTuple):
    """What one input, or one part of it, sent to the reducer: for a checkpoint."""

    start: Point
    end: Point
    records: bytes


@dataclass
class Outcome:
    """Everything that an attempt did. None of it counts until the parent has it."""

    outputs: list[Output] = field(default_factory=list)
    tapes: list[Tape] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    skipped: list[int] = field(default_factory=list)
    counters: dict[int, Counter[str]] = field(default_factory=dict)
    """By input number."""
    guessed_encodings: dict[str, str] = field(default_factory=dict)
    findings: list[Any] = field(default_factory=list)
    """For the parts' source."""
    log: list[str] = field(default_factory=list)
    status: str = ""
    retries: int = 0
    bytes_read: int = 0
    seconds: float = 0.0
    slowest_calls: float = 0.0
    """Seconds for each call, in the slowest run of calls."""


class Loss(NamedTuple):
    """The failed attempts at one call."""

    attempts: int
    error: BaseException


class Assignment(NamedTuple):
    parts: Sequence[Part]
    allowance: int
    """Bytes of output that may come back in memory."""
    folder: str | None
    losses: dict[int, Loss]
    """Calls that took their worker along when this batch ran before."""


@dataclass(frozen=True)
class Program:
    """What every task of one segment shares."""

    steps: tuple[Step, ...]
    sink: Reducer
    partitions: int
    branch: int
    retries: int
    skip_errors: bool
    memory: int
    """Bytes that one task may fill with its own tables."""
    is_last: bool = True
    """Of its stage's segments."""
    checkpointed: bool = False

    @property
    def tapes(self) -> bool:
        return self.checkpointed and self.is_last

    def __call__(self, assignment: Assignment, cursor: Cursor) -> Outcome:
        started = time.perf_counter()
        task = Task(self, assignment, cursor)
        token = counters.uncommitted.set(task.increments)
        run: Callable[[Sequence[Part], Task], Iterator[Chunk]] = self.run_steps
        if self.tapes:
            from amr.engine.checkpoints.taping import taped as run
        try:
            with task.cleanup:
                opened = [piece for part in assignment.parts for piece in part.opened(task)]
                for parts in _groups(opened, self.sink.commutes):
                    task.start = parts[0].start
                    blocks = list(self.sink.combine(run(parts, task), task))
                    task.outcome.outputs.append(Output(_spans(parts), blocks))
        except _GiveUp:
            task.outcome.outputs.clear()
        finally:
            counters.uncommitted.reset(token)
        task.outcome.seconds = time.perf_counter() - started
        return task.outcome

    def run_steps(self, parts: Iterable[Part], task: Task) -> Iterator[Chunk]:
        chunks: Iterator[Chunk] = chain.from_iterable(part.chunks(task) for part in parts)
        for step in self.steps:
            chunks = step(chunks, task)
        return chunks


class _GiveUp(BaseException):
    """The job is about to fail, so the rest of the batch is not worth running."""


class Task:
    """What steps and reducers may ask of the attempt that they are part of."""

    def __init__(self, program: Program, assignment: Assignment, cursor: Cursor) -> None:
        self.program = program
        self.memory = program.memory
        self.folder = assignment.folder
        self.losses = assignment.losses
        self.cursor = cursor
        self.outcome = Outcome()
        self.cleanup = ExitStack()
        self.increments: counters.Increments = []
        self.start: Point = 0
        self._series = 0
        self.attempt = 0
        """Earlier attempts at the current call."""
        self._allowance = assignment.allowance

    def number_calls(self) -> int:
        """The number of a step's first call. A rerun of the batch numbers calls the same way."""
        self._series += 1
        return (self._series - 1) << 32

    def block(self, pieces: Iterable[object], most: int | None = None) -> Block:
        allowance = self._allowance if most is None else min(most, self._allowance)
        block = write_block(pieces, allowance, self.folder)
        if not isinstance(block.store, str):
            self._allowance -= block.size
        return block

    def fail(
        self, origin: Origin, error: BaseException, attempts: int = 1, ends_input: bool = False
    ) -> None:
        if isinstance(error, SkippedInputError):
            self.outcome.skipped.append(origin[0])
            return
        self.outcome.faults.append(Fault(origin, PackedError.pack(error), attempts, ends_input))
        if not self.program.skip_errors:
            raise _GiveUp

    def credit(self, chunk: Chunk | None = None, index: int = 0) -> None:
        """The call that made the latest increments has succeeded."""
        by_input = self.program.checkpointed or not self.program.is_last  # or all commit together
        number = chunk.locate(index)[0] if chunk and by_input else int(self.start)
        totals = self.outcome.counters.get(number)
        if totals is None:
            totals = self.outcome.counters[number] = Counter()
        for name, amount in self.increments:
            totals[name] += amount
        self.increments.clear()

    def pulse(self) -> None:
        """Restart the clock of `timeout`."""
        self.cursor[PULSE] += 1

    def timed(self, function: Any, *arguments: Any) -> Any:
        """Run a user's reducing code on one chunk, under `timeout`."""
        self.pulse()
        self.cursor[CALL] = TIMED
        result = function(*arguments)
        self.cursor[CALL] = UNTIMED
        if self.increments:
            self.credit()
        return result


def _groups(parts: Sequence[Part], commutes: bool) -> list[list[Part]]:
    """Parts that may be combined: all of them, or else each run of neighbours."""
    groups: list[list[Part]] = []
    for part in sorted(parts, key=lambda part: part.start):
        if groups and (commutes or groups[-1][-1].end == part.start):
            groups[-1].append(part)
        else:
            groups.append([part])
    return groups


def _spans(parts: list[Part]) -> list[Span]:
    return [(run[0].start, run[-1].end) for run in _groups(parts, commutes=False)]
