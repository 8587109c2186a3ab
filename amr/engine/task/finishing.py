"""How a stage reads the one before it: a share of a partition's blocks at a time."""

from __future__ import annotations

import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import chain
from typing import Any

from amr.common.checks import KIB
from amr.common.sizes import weigh_one
from amr.engine.task.blocks import Block
from amr.engine.task.chunks import Chunk
from amr.engine.task.order import Point
from amr.engine.task.parts import RECORD_WEIGHT, Part
from amr.engine.task.reducer import Reducer
from amr.engine.task.task import Deferred, Task

_SMALL = 64 * KIB
_BATCH_SECONDS = 0.05
_SLOW_RECORD, _SLOW_BYTE = 20e-6, 20e-9  # some ten times what it costs to pass one on
_PIECE_RECORDS = 512


@dataclass(slots=True, eq=False, repr=False)
class _ForFinish(Part):
    """A part that `Finish` reads."""

    def opened(self, task: Task) -> Iterable[Part]:
        return [replace(self)]  # `Finish` may shorten its span

    def chunks(self, task: Task) -> Iterator[Chunk]:
        yield Chunk([self], lambda _: (int(self.start), None))


@dataclass(slots=True, eq=False, repr=False)
class Reduction(_ForFinish):
    """A share of one partition."""

    blocks: Sequence[Any]
    """On a cluster, the caller has a `Remote` in place of each."""
    share: object


@dataclass(slots=True, eq=False, repr=False)
class DeferredPart(_ForFinish):
    """Some of a share's finished records, which wait in one piece of a block."""

    block: Any
    piece: int
    rows: range

    def split(self, weight: int, grain: int) -> tuple[Part, Part] | None:
        count = len(self.rows)
        if (cut := max(weight * count // self.weight // grain, 1) * grain) >= count:
            return None
        middle = self.start + (self.end - self.start) * Fraction(cut, count)
        first = self.weight * cut // count
        return (
            replace(self, end=middle, weight=first, rows=self.rows[:cut]),
            replace(self, start=middle, weight=self.weight - first, rows=self.rows[cut:]),
        )


def deferred_parts(deferred: Deferred) -> Iterator[DeferredPart]:
    (start, end), block, counts = deferred
    step = Fraction(end - start, len(counts))
    for piece, count in enumerate(counts):
        needed = block.only(range(piece, piece + 1)) if isinstance(block, Block) else block
        weight = max(count * RECORD_WEIGHT, block.size // len(counts))
        span = start + piece * step, start + (piece + 1) * step
        yield DeferredPart(*span, weight, needed, piece, range(count))


@dataclass(frozen=True, eq=False, repr=False)
class Finish:
    """The first step of every stage after a shuffle: it turns shares into records.

    A share cannot be divided. So if the steps that follow prove slow, or the share is too small to
    tell, its records are deferred: they come back as parts that any worker can take a few of.
    """

    reducer: Reducer
    may_defer: bool

    @property
    def builtin(self) -> bool:
        return self.reducer.builtin

    def __call__(self, chunks: Iterator[Chunk], task: Task) -> Iterator[Chunk]:
        deferring = False  # once it has begun, so that what is not deferred has no gap
        for chunk in chunks:
            (part,) = chunk.records
            if isinstance(part, DeferredPart):
                rows = part.rows
                lists = iter([part.block.load(part.piece)[rows.start : rows.stop]])
            else:
                lists = iter(self.reducer.finish(part.blocks, part.share, task))
            if deferring:
                _defer(part, part.start, lists, task)
            elif not self.may_defer or isinstance(part, DeferredPart):
                yield from (self._chunk(part, records) for records in lists)
            else:
                rest = (
                    lists if part.weight < _SMALL else (yield from self._while_quick(part, lists))
                )
                if rest is not None:
                    _defer(part, part.start + Fraction(1, 2), rest, task)
                    deferring = True

    def _while_quick(
        self, part: Part, lists: Iterator[Sequence[Any]]
    ) -> Generator[Chunk, None, Iterator[Sequence[Any]] | None]:
        """Yield records in growing slices. If the later steps are slow, return the rest."""
        count, overtime = 1, 0.0
        for records in lists:
            start, affordable = 0, _SLOW_RECORD + _SLOW_BYTE * weigh_one(records)
            while start < len(records):
                if overtime > _BATCH_SECONDS:
                    return chain([records[start:]], lists)
                some, before = records[start : start + count], time.perf_counter()
                yield self._chunk(part, some)
                overtime = max(0, overtime + time.perf_counter() - before - affordable * len(some))
                start, count = start + len(some), min(2 * count, 2 * _PIECE_RECORDS)
        return None

    def _chunk(self, part: Part, records: Sequence[object]) -> Chunk:
        number, name_of = int(part.start), self.reducer.name_of
        return Chunk(records, lambda index: (number, name_of(records[index])))


def _defer(part: Part, start: Point, lists: Iterable[Sequence[Any]], task: Task) -> None:
    counts: list[int] = []

    def pieces() -> Iterator[list[Any]]:
        for records in lists:
            for first in range(0, len(records), _PIECE_RECORDS):
                yield (piece := list(records[first : first + _PIECE_RECORDS]))
                counts.append(len(piece))
        if not counts:  # its span must still be covered
            counts.append(1)
            yield []

    task.result.deferred.append(Deferred((start, part.end), task.block(pieces()), counts))
    part.end = start
