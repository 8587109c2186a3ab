"""A stable external sort. Each block is a sorted run: pages of rows, then each page's first key.

Those fences, sorted, cut the output into slabs that fit in memory. Every task derives the same
slabs, so they finish side by side, and the caller's loop never has to see a key.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, ClassVar, NamedTuple

from amr.checks import KIB, MIB
from amr.engine.blocks import Block
from amr.engine.parts import CHUNK_RECORDS, Chunk, concatenated, helpings, weigh_all, weigh_one
from amr.engine.reducers.base import EXPANSION, Reducer
from amr.engine.task import Task
from amr.errors import UsageError

Rows = Sequence[Any]
_FIRST, _SECOND = itemgetter(0), itemgetter(1)


class _Fence(NamedTuple):
    key: Any
    run: int
    page: int


class Share(NamedTuple):
    number: int
    among: int


@dataclass(frozen=True)
class Sort(Reducer):
    keyed: bool
    """Whether rows are (sort key, record) pairs."""

    merge_at: ClassVar[int | None] = 256
    wants_long_batches = True
    page_weight: ClassVar[int] = 128 * KIB
    chunk_rows: ClassVar[int] = CHUNK_RECORDS
    unique_keys: ClassVar[bool] = False
    """Whether `sorted` makes one row of those with equal keys. Slabs then never part them."""

    @property
    def key(self) -> Callable[[Any], Any] | None:
        return _FIRST if self.keyed else None

    def combine(self, chunks: Iterator[Chunk], task: Task) -> Iterator[tuple[int, Block]]:
        for lists in lists_within(chunks, task.memory // 2):
            yield 0, self.write_run([self.sorted(lists)], task)

    def merge(self, blocks: Sequence[Block], task: Task) -> Block:
        return self.write_run(self.slabs(blocks, Share(0, 1), task), task)

    def shares(self, size: int, partition: int, partitions: int, workers: int) -> Sequence[Share]:
        among = min(4 * workers, max(min(workers, size // (256 * KIB)), size // (8 * MIB), 1))
        return [Share(number, among) for number in range(among)]

    def finish(self, blocks: Sequence[Block], share: Share, task: Task) -> Iterator[Rows]:
        for slab in self.slabs(blocks, share, task):
            for start in range(0, len(slab), self.chunk_rows):
                yield self.records(slab[start : start + self.chunk_rows])

    def records(self, rows: Rows) -> Rows:
        return list(map(_SECOND, rows)) if self.keyed else rows

    def sorted(self, lists: list[Any]) -> Rows:
        return _sorted(concatenated(lists), self.key)

    def write_run(self, slabs: Iterable[Rows], task: Task, label: object = None) -> Block:
        def pieces() -> Iterator[object]:
            fences = []
            for rows in filter(None, slabs):
                count = max(1, self.page_weight // weigh_one(rows))
                for start in range(0, len(rows), count):
                    fences.append(self.key(rows[start]) if self.key else rows[start])
                    yield rows[start : start + count]
            yield fences
            yield label

        # Every share reads every run, so a large one is better in a file than sent to each.
        return task.block(pieces(), most=2 * MIB)

    def slabs(self, runs: Sequence[Block], share: Share, task: Task) -> Iterator[Rows]:
        if not runs:
            return
        firsts = [run.load(len(run) - 2) for run in runs]
        fences = [_Fence(key, n, p) for n, keys in enumerate(firsts) for p, key in enumerate(keys)]
        _sorted(fences, _FIRST)
        page_size = max(
            self.page_weight, EXPANSION * sum(run.size for run in runs) // len(fences) // 4
        )
        step = max(min(task.memory // 2, 16 * MIB) // page_size, min(len(runs), 64), 1)
        start, stop = (len(fences) * n // share.among for n in (share.number, share.number + 1))
        for at in range(start, stop, step):
            low, end = fences[at], min(at + step, stop)
            high = fences[end] if end < len(fences) else None
            pages = (self._between(run, n, firsts[n], low, high) for n, run in enumerate(runs))
            yield self.sorted(concatenated(pages))

    def _between(
        self, run: Block, number: int, firsts: list[Any], low: _Fence, high: _Fence | None
    ) -> list[Rows]:
        """A run's rows from one fence up to another. Among equal keys, earlier runs go first."""

        def cut(values: Rows, fence: _Fence, key: Any = None) -> int:
            earlier = number < fence.run and not self.unique_keys
            return (bisect_right if earlier else bisect_left)(values, fence.key, key=key)

        first = low.page if number == low.run else max(cut(firsts, low) - 1, 0)
        stop = len(firsts) if not high else high.page if number == high.run else cut(firsts, high)
        pages = list(map(run.load, range(first, stop)))
        if pages and high and number != high.run:
            pages[-1] = pages[-1][: cut(pages[-1], high, self.key)]
        if pages and number != low.run:
            pages[0] = pages[0][cut(pages[0], low, self.key) :]
        return pages


def lists_within(chunks: Iterator[Chunk], most: int) -> Iterator[list[Rows]]:
    return helpings((rows for rows, _ in chunks if rows), weigh_all, most)


def _sorted(rows: list[Any], key: Any) -> list[Any]:
    try:
        rows.sort(key=key)
    except TypeError as error:
        raise incomparable(error) from error
    return rows


def incomparable(error: TypeError) -> UsageError:
    return UsageError(f"these records cannot be put in order ({error}); pass a `key` that can")
