"""Reducers that make little of a whole flow: `top` and `reduce`."""

from __future__ import annotations

import functools
import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from amr.engine.reducers.keys import without_nan
from amr.engine.reducers.sorting import incomparable
from amr.engine.task.blocks import Block
from amr.engine.task.chunks import Chunk, column, in_lists
from amr.engine.task.reducer import Reducer, function_identity
from amr.engine.task.task import Task


class _Summary(Reducer):
    """Keeps a few rows in place of many. One function serves a batch, a merge and the finish."""

    merge_at = 16

    def best(self, rows: list[Any]) -> list[Any]:
        """The few rows that stand for these."""
        raise NotImplementedError

    def summarise(self, lists: Iterable[Sequence[Any]], task: Task) -> list[Any]:
        kept: list[Any] = []
        size = 0
        for rows in lists:
            kept += rows
            if len(kept) > 2 * size:
                kept = task.timed(self.best, kept)
                size = len(kept)
        return task.timed(self.best, kept) if len(kept) > size else kept

    def combine(self, chunks: Iterator[Chunk], task: Task) -> Iterator[tuple[int, Block]]:
        if kept := self.summarise((chunk.records for chunk in chunks), task):
            yield 0, task.block([kept])

    def merge(self, blocks: Sequence[Block], task: Task) -> Block:
        return task.block([self.summarise((block.load(0) for block in blocks), task)])

    def finish(self, blocks: Sequence[Block], share: Any, task: Task) -> Iterator[list[Any]]:
        return in_lists(self.summarise((block.load(0) for block in blocks), task))


@dataclass(frozen=True, eq=False, repr=False)
class Top(_Summary):
    """`top`: keeps the n largest rows."""

    count: int
    keyed: bool
    """Whether rows are (sort key, record) pairs."""

    def identity(self) -> object:
        return "Top", self.count, self.keyed

    def best(self, rows: list[Any]) -> list[Any]:
        try:
            return heapq.nlargest(self.count, rows, key=itemgetter(0) if self.keyed else None)
        except TypeError as error:
            raise incomparable(error) from error

    def combine(self, chunks: Iterator[Chunk], task: Task) -> Iterator[tuple[int, Block]]:
        return super().combine(without_nan(chunks, self.keyed, task), task)

    def finish(self, blocks: Sequence[Block], share: Any, task: Task) -> Iterator[list[Any]]:
        for rows in super().finish(blocks, share, task):
            yield column(rows, 1) if self.keyed else rows


@dataclass(frozen=True, eq=False, repr=False)
class Reduce(_Summary):
    """`reduce`: keeps one value."""

    function: Callable[[Any, Any], Any]
    builtin = False

    def identity(self) -> object:
        return "Reduce", function_identity(self.function)

    def best(self, rows: list[Any]) -> list[Any]:
        return [functools.reduce(self.function, rows)]
