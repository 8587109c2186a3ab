"""What a worker is asked to run: a batch through a segment's steps, or a merge of blocks."""

from __future__ import annotations

import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from math import ceil, inf
from typing import NamedTuple

from amr.common.read_ahead import Keeper, ReadAhead
from amr.engine.task import counters
from amr.engine.task.blocks import Block
from amr.engine.task.calls import Call
from amr.engine.task.chunks import Chunk
from amr.engine.task.counters import CounterName
from amr.engine.task.order import Span
from amr.engine.task.parts import Part
from amr.engine.task.reducer import Reducer
from amr.engine.task.task import Allotment, Output, Step, StopTask, Task, TaskResult, TaskSettings
from amr.workers.protocol import CALL, TIMEOUT, UNTIMED, Cursor

Recorder = Callable[["Program", Sequence[Part], Task], Iterator[Chunk]]
"""Stands in for `Program.run_steps`, to store or replay what the steps give."""


class TaskInput(NamedTuple):
    """One batch, as it is sent to a worker."""

    parts: Sequence[Part]
    allotment: Allotment


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """Reads a batch's parts, runs the fused steps, and combines their records into blocks."""

    steps: tuple[Step, ...]
    sink: Reducer
    settings: TaskSettings
    recorder: Recorder | None = None

    @cached_property
    def _keeper(self) -> Keeper:
        """The `Keeper` of all this job's tasks, so that it recognises a lookup table only once."""
        return Keeper()

    def __call__(self, given: TaskInput, cursor: Cursor) -> TaskResult:
        task = Task(self.settings, given.allotment, cursor, self._keeper)
        run = partial(self.recorder, self) if self.recorder else self.run_steps
        with _running(task):
            opened = [piece for part in given.parts for piece in part.opened(task)]
            for parts in _groups(opened, self.sink.commutes):
                task.start = parts[0].start
                blocks = list(self.sink.combine(run(parts, task), task))
                task.result.outputs.append(Output(_spans(parts), blocks))
            task.keeper.check()
        return task.result

    def run_steps(self, parts: Iterable[Part], task: Task) -> Iterator[Chunk]:
        chunks: Iterator[Chunk] = chain.from_iterable(part.chunks(task) for part in parts)
        for step in self.steps:
            chunks = step(chunks, task)
        return chunks


@dataclass(frozen=True, eq=False, repr=False)
class Merge:
    """Turns some of a partition's blocks into one, and says what the reducing function counted."""

    reducer: Reducer
    settings: TaskSettings

    def __call__(
        self, given: tuple[Sequence[Block], Allotment], cursor: Cursor
    ) -> tuple[Block, Counter[CounterName]]:
        blocks, allotment = given
        with _running(task := Task(self.settings, allotment, cursor)):
            merged = self.reducer.merge(blocks, task)
        return merged, task.result.counters.get(0, Counter())


@contextmanager
def _running(task: Task) -> Iterator[None]:
    started, token = time.perf_counter(), counters.uncommitted.set(task.increments)
    try:
        with task.cleanup:
            if (levels := task.settings.log_levels) and levels[0] != os.getpid():
                from amr.workers import logs

                task.cleanup.enter_context(logs.collected(task.result.log_entries, levels[1]))
            yield
    except StopTask:
        task.result.outputs.clear()
    finally:
        counters.uncommitted.reset(token)
    task.result.seconds = time.perf_counter() - started


def _groups(parts: Iterable[Part], commutes: bool) -> list[list[Part]]:
    """Parts that may be combined: all of them, or else each run of neighbours."""
    groups: list[list[Part]] = []
    for part in sorted(parts, key=lambda part: part.start):
        if groups and (commutes or groups[-1][-1].end == part.start):
            groups[-1].append(part)
        else:
            groups.append([part])
    return groups


def _spans(parts: list[Part]) -> list[Span]:
    done = (part for part in parts if part.start < part.end)  # or all of it was deferred
    return [(run[0].start, run[-1].end) for run in _groups(done, commutes=False)]


@dataclass(frozen=True, eq=False, repr=False)
class OneCall:
    """Makes one attempt at one call of `map_batches`, for a caller that stores each result."""

    step: Call
    settings: TaskSettings

    def __call__(
        self, batch: list[object], cursor: Cursor
    ) -> tuple[list[object], counters.Increments, TaskResult]:
        with _running(task := Task(self.settings, Allotment(), cursor)):
            cursor[TIMEOUT], cursor[CALL] = ceil(1000 * (self.step.options.timeout or 0)), 0
            records = ReadAhead(originals=False)
            records.read(self.step.iterate(self.step.invoke(batch)), sys.maxsize, inf)
            cursor[CALL] = UNTIMED
        return records.ready, task.increments, task.result
