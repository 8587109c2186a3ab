"""Reducers that boil a whole flow down to little: `top` and `reduce`."""

from __future__ import annotations

import functools
import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from amr.engine.blocks import Block
from amr.engine.keys import column
from amr.engine.parts import Chunk, in_lists
from amr.engine.reducers.base import Reducer
from amr.engine.reducers.sorting import incomparable
from amr.engine.task import Task


class _Boiling(Reducer):
    """The same function serves a batch, a merge and the finish."""

    merge_at = 16

    def best(self, rows: list[Any]) -> list[Any]:
        raise NotImplementedError

    def boil(self, lists: Iterable[Sequence[Any]], task: Task) -> list[Any]:
        kept: list[Any] = []
        size = 0
        for rows in lists:
            kept += rows
            if len(kept) > 2 * size:
                kept = task.timed(self.best, kept)
                size = len(kept)
        return task.timed(self.best, kept) if len(kept) > size else kept

    def combine(self, chunks: Iterator[Chunk], task: Task) -> Iterator[tuple[int, Block]]:
        if kept := self.boil((chunk.records for chunk in chunks), task):
            yield 0, task.block([kept])

    def merge(self, blocks: Sequence[Block], task: Task) -> Block:
        return task.block([self.boil((block.load(0) for block in blocks), task)])

    def finish(self, blocks: Sequence[Block], share: Any, task: Task) -> Iterator[list[Any]]:
        return in_lists(self.boil((block.load(0) for block in blocks), task))


@dataclass(frozen=True)
class Top(_Boiling):
    count: int
    keyed: bool
    """Whether rows are (sort key, record) pairs."""

    def best(self, rows: list[Any]) -> list[Any]:
        try:
            return heapq.nlargest(self.count, rows, key=itemgetter(0) if self.keyed else None)
        except TypeError as error:
            raise incomparable(error) from error

    def finish(self, blocks: Sequence[Block], share: Any, task: Task) -> Iterator[list[Any]]:
        for rows in super().finish(blocks, share, task):
            yield column(rows, 1) if self.keyed else rows


@dataclass(frozen=True)
class Reduce(_Boiling):
    function: Callable[[Any, Any], Any]
    builtin = False

    def best(self, rows: list[Any]) -> list[Any]:
        return [functools.reduce(self.function, rows)]
