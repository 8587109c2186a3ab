"""The calls that one part needs from a step on the loop, and the parts that their results make."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby, repeat
from operator import is_
from typing import Any

from amr.engine.loop.batch_replay import CallBatch
from amr.engine.loop.ledger import Key
from amr.engine.task.calls import DROPPED, Call
from amr.engine.task.chunks import Chunk, Origin, concatenated
from amr.engine.task.parts import Records

RUNNING: Any = object()
_PASSED_ON: Any = object()


class OneByOne(list[list[Any]]):
    """The result of a batch that was called record by record: the output for each."""


class CallSet:
    """The calls for one part. Finished runs of them move on without waiting for stragglers."""

    __slots__ = ("arguments", "chunk", "keys", "left", "left_when_seen", "part", "results", "step")

    def __init__(self, part: Records, step: Call) -> None:
        self.part, self.step = part, step
        self.chunk = Chunk(part.values, part.origin)
        self.arguments = step.arguments(self.chunk)
        if isinstance(part, CallBatch):  # a stored one may be from when batches were larger
            self.arguments = Chunk([list(part.values)], part.origin)
        self.results = [RUNNING] * len(self.arguments.records)
        self.left = self.left_when_seen = len(self.results)
        self.keys: list[Key] = []
        """One for each record, if calls are stored."""

    def records_of(self, index: int) -> Chunk:
        """The records behind one call."""
        if isinstance(self.part, CallBatch):
            return self.chunk
        return (
            self.step.batch(self.chunk, index)
            if self.step.size
            else self.chunk.slice(index, index + 1)
        )

    def inputs(self, indexes: Sequence[int] | None = None) -> Sequence[int]:
        """The inputs that its records, or these of them, came from."""
        first, origins = int(self.part.start), self.part.origins
        if indexes is None:
            return (
                [number for number, _ in origins]
                if origins is not None
                else range(first, first + len(self.part.values))
            )
        return [self.part.origin(index)[0] for index in indexes]

    def finished_parts(self) -> Iterator[Records]:
        for run in self._finished_runs():
            results = self.results[run.start : run.stop]
            self.results[run.start : run.stop] = repeat(_PASSED_ON, len(run))
            if isinstance(self.part, CallBatch):
                yield from self.part.outputs(self._for_each_record(0, results[0]))
            else:
                yield self._part_for(run, results)

    def _finished_runs(self) -> Iterator[range]:
        if not self.left and self.left_when_seen == len(self.results):
            self.left_when_seen = -1
            yield range(len(self.results))
        elif self.left < self.left_when_seen:
            self.left_when_seen, start = self.left, 0
            ready = [r is not RUNNING and r is not _PASSED_ON for r in self.results]
            for is_ready, run in groupby(ready):
                stop = start + len(list(run))
                if is_ready:
                    yield range(start, stop)
                start = stop

    def _for_each_record(self, index: int, result: Any) -> list[list[Any]]:
        """A batch's output by record. It is all the first one's, unless it is one for one."""
        count = len(self.records_of(index).records)
        if isinstance(result, OneByOne):
            return result
        if result is not DROPPED and len(result) == count:
            return [[record] for record in result]
        return [[] if result is DROPPED else result, *repeat([], count - 1)]

    def _part_for(self, run: range, results: list[Any]) -> Records:
        part, size = self.part, self.step.size or 1
        start = part.point(run.start * size)
        end = part.point(run.stop * size) if part.values else part.end
        origins: list[Origin] | None = None
        if self.step.size:
            each = concatenated(map(self._for_each_record, run, results))
            places = enumerate(each, run.start * size)
            origins = [part.origin(place) for place, records in places for _ in records]
            return Records.of(start, end, concatenated(each), origins)
        any_dropped = any(map(is_, results, repeat(DROPPED)))
        chunk = self.step.shape(self.arguments.slice(run.start, run.stop), results, any_dropped)
        if part.origins is not None or self.step.verb != "map" or any_dropped:
            origins = list(map(chunk.locate, range(len(chunk.records))))
        return Records.of(start, end, chunk.records, origins)
