"""Counts in order: most common first, ties by key, or by `repr` where keys do not compare."""

from __future__ import annotations

import heapq
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import repeat
from operator import itemgetter, neg
from typing import Any

from amr.engine.reducers.sorting import Rows, Share, Sort, lists_within
from amr.engine.reducers.whole import Top
from amr.engine.task.blocks import Block
from amr.engine.task.chunks import Chunk, column, concatenated, in_lists
from amr.engine.task.task import Task

_KEY, _COUNT = itemgetter(0), itemgetter(1)


def ranked(pairs: list[Any]) -> list[Any]:
    return [(key, count) for count, keys in _tied(pairs) for key in keys]


def _tied(pairs: list[Any]) -> Iterator[tuple[Any, list[Any]]]:
    """Each count, from the largest, with its keys in order."""
    groups: defaultdict[Any, list[Any]] = defaultdict(list)
    deque(map(list.append, map(groups.__getitem__, map(_COUNT, pairs)), map(_KEY, pairs)), maxlen=0)
    for count in sorted(groups, reverse=True):
        keys = groups.pop(count)
        if len(keys) > 1 and not _shape(keys):
            keys.sort(key=repr)
        with suppress(TypeError):
            keys = sorted(keys)
        yield count, keys


def _shape(keys: list[Any]) -> object:
    """What the keys have in common, if that is enough for any two to compare; else None."""
    kinds = set(map(type, keys))
    if kinds <= {int, float, bool}:
        return "number"
    if kinds in ({str}, {bytes}):
        return kinds.pop().__name__
    if kinds == {tuple} and len(set(map(len, keys))) == 1:
        shapes = tuple(_shape(column(keys, place)) for place in range(len(keys[0])))
        return shapes if all(shapes) else None
    return None


@dataclass(frozen=True, eq=False, repr=False)
class Rank(Sort):
    """Sorts rows of (-count, key). Keys that may not compare are ranked in memory, by one task."""

    keyed: bool = False
    merge_at = None

    def combine(self, chunks: Iterator[Chunk], task: Task) -> Iterator[tuple[int, Block]]:
        for pairs in map(concatenated, lists_within(chunks, task.memory // 3)):
            rows: list[Any] = []
            for count, keys in _tied(pairs):
                rows += zip(repeat(-count), keys)
            yield 0, self.write_run([rows], task, label=_shape(column(pairs, 0)))

    def finish(self, blocks: Sequence[Block], share: Share, task: Task) -> Iterator[Rows]:
        shapes = {run.load(len(run) - 1).label for run in blocks}
        if len(shapes) == 1 and all(shapes):
            yield from super().finish(blocks, share, task)
        elif share.number == 0:
            pages = (run.load(page) for run in blocks for page in range(len(run) - 1))
            yield from in_lists(ranked(self.records(concatenated(pages))))

    def records(self, rows: Rows) -> list[Any]:
        return list(zip(map(_COUNT, rows), map(neg, map(_KEY, rows)), strict=True))


@dataclass(frozen=True, eq=False, repr=False)
class MostCommon(Top):
    """`top` straight after `frequencies`."""

    keyed: bool = False

    def combine(self, chunks: Iterator[Chunk], task: Task) -> Iterator[tuple[int, Block]]:
        return super(Top, self).combine(chunks, task)  # counts are never NaN

    def best(self, rows: list[Any]) -> list[Any]:
        if len(rows) > self.count > 0:
            least = heapq.nlargest(self.count, map(_COUNT, rows))[-1]
            rows = [pair for pair in rows if pair[1] >= least]
        return ranked(rows)[: self.count]
