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
from amr.engine.parts import CHUNK_RECORDS, Chunk, weigh_one
from amr.engine.reducers.base import EXPANSION, Reducer
from amr.engine.task import Task
from amr.errors import UsageError

_PAGE = 128 * KIB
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
    merges_in_a_tree = False

    @property
    def key(self) -> Callable[[Any], Any] | None:
        return _FIRST if self.keyed else None

    def combine(self, chunks: Iterator[Chunk], task: Task) -> Iterator[tuple[int, Block]]:
        for rows in helpings(chunks, task.memory // 2):
            yield 0, self.write_run([self.sorted(rows)], task)

    def merge(self, blocks: Sequence[Block], task: Task) -> Block:
        return self.write_run(self.slabs(blocks, Share(0, 1), task), task)

    def shares(self, size: int, partition: int, partitions: int, workers: int) -> Sequence[Share]:
        among = min(4 * workers, max(min(workers, size // (256 * KIB)), size // (8 * MIB), 1))
        return [Share(number, among) for number in range(among)]

    def finish(self, blocks: Sequence[Block], share: Share, task: Task) -> Iterator[list[Any]]:
        for slab in self.slabs(blocks, share, task):
            for start in range(0, len(slab), CHUNK_RECORDS):
                yield self.records(slab[start : start + CHUNK_RECORDS])

    def records(self, rows: list[Any]) -> list[Any]:
        return list(map(_SECOND, rows)) if self.keyed else rows

    def sorted(self, rows: list[Any]) -> list[Any]:
        return _sorted(rows, self.key)

    def write_run(self, slabs: Iterable[list[Any]], task: Task, label: object = None) -> Block:
        def pieces() -> Iterator[object]:
            fences = []
            for rows in filter(None, slabs):
                count = max(1, _PAGE // weigh_one(rows))
                for start in range(0, len(rows), count):
                    fences.append(rows[start][0] if self.keyed else rows[start])
                    yield rows[start : start + count]
            yield fences
            yield label

        # Every share reads every run, so a large one is better in a file than sent to each.
        return task.block(pieces(), most=2 * MIB)

    def slabs(self, runs: Sequence[Block], share: Share, task: Task) -> Iterator[list[Any]]:
        if not runs:
            return
        firsts = [run.load(len(run) - 2) for run in runs]
        fences = [_Fence(key, n, p) for n, keys in enumerate(firsts) for p, key in enumerate(keys)]
        _sorted(fences, _FIRST)
        page_size = max(_PAGE, EXPANSION * sum(run.size for run in runs) // len(fences) // 4)
        step = max(min(task.memory // 2, 16 * MIB) // page_size, min(len(runs), 64), 1)
        start, stop = (len(fences) * n // share.among for n in (share.number, share.number + 1))
        for at in range(start, stop, step):
            low, end = fences[at], min(at + step, stop)
            high = fences[end] if end < len(fences) else None
            slab: list[Any] = []
            for number, run in enumerate(runs):
                slab += self._between(run, number, firsts[number], low, high)
            yield _sorted(slab, self.key)

    def _between(
        self, run: Block, number: int, firsts: list[Any], low: _Fence, high: _Fence | None
    ) -> list[Any]:
        """A run's rows from one fence up to another. Among equal keys, earlier runs go first."""

        def cut(values: list[Any], fence: _Fence, key: Any = None) -> int:
            return (bisect_right if number < fence.run else bisect_left)(values, fence.key, key=key)

        first = low.page if number == low.run else max(cut(firsts, low) - 1, 0)
        stop = len(firsts) if not high else high.page if number == high.run else cut(firsts, high)
        rows: list[Any] = []
        for page in range(first, stop):
            rows += run.load(page)
        if high and number != high.run:
            del rows[cut(rows, high, self.key) :]
        if number != low.run:
            del rows[: cut(rows, low, self.key)]
        return rows


def helpings(chunks: Iterator[Chunk], most: int) -> Iterator[list[Any]]:
    rows: list[Any] = []
    weight = 0
    for chunk in chunks:
        rows += chunk.records
        weight += len(chunk.records) * weigh_one(chunk.records)
        if weight > most:
            yield rows
            rows, weight = [], 0
    if rows:
        yield rows


def _sorted(rows: list[Any], key: Any) -> list[Any]:
    try:
        rows.sort(key=key)
    except TypeError as error:
        raise incomparable(error) from error
    return rows


def incomparable(error: TypeError) -> UsageError:
    return UsageError(f"these records cannot be put in order ({error}); pass a `key` that can")
