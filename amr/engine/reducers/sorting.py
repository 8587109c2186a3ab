"""A stable external sort. Each block is a sorted run: pages of rows, then their first keys.

Those fences, merged, cut the output into slabs that fit in memory. Every task derives the same
slabs, so they finish side by side, and the caller's loop never has to see a key. Cuts in a run
never go backwards, so each row is in one slab even if its key is only partly ordered.
"""

from __future__ import annotations

import functools
import heapq
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, ClassVar, NamedTuple

from amr.common.checks import KIB, MIB
from amr.common.sizes import weigh_all, weigh_one
from amr.engine.reducers.keys import without_nan
from amr.engine.task.blocks import Block
from amr.engine.task.chunks import CHUNK_RECORDS, Chunk, batches, concatenated
from amr.engine.task.reducer import EXPANSION, Reducer
from amr.engine.task.task import Task, check_rows_owed
from amr.errors import UsageError

Rows = Sequence[Any]
_FIRST, _SECOND = itemgetter(0), itemgetter(1)


class _Fence(NamedTuple):
    """The first key of one page of a run."""

    key: Any
    run: int
    page: int


class RunSummary(NamedTuple):
    """The last piece of a run, which describes its pages."""

    first_keys: list[Any]
    rows: int
    label: object


class Share(NamedTuple):
    """One of so many tasks that finish a sort side by side."""

    number: int
    among: int


@dataclass(frozen=True, eq=False, repr=False)
class Sort(Reducer):
    """`sort`: each batch becomes a sorted run, and tasks merge the runs side by side."""

    keyed: bool
    """Whether rows are (sort key, record) pairs."""

    merge_at: ClassVar[int | None] = 256
    wants_long_batches = True
    page_weight: ClassVar[int] = 128 * KIB
    chunk_rows: ClassVar[int] = CHUNK_RECORDS
    packed: ClassVar[bool] = False
    """Whether rows come in `Packed` sequences, whose keys need no checking."""
    unique_keys: ClassVar[bool] = False
    """Whether `sorted` makes one row of those with equal keys. Slabs then never part them."""

    def identity(self) -> object:
        return "Sort", self.keyed

    @property
    def key(self) -> Callable[[Any], Any] | None:
        return _FIRST if self.keyed else None

    def combine(self, chunks: Iterator[Chunk], task: Task) -> Iterator[tuple[int, Block]]:
        chunks = chunks if self.packed else without_nan(chunks, self.keyed, task)
        for lists in lists_within(chunks, task.memory // 2):
            yield 0, self.write_run([self.sorted(lists)], task)

    def merge(self, blocks: Sequence[Block], task: Task) -> Block:
        merged = self.write_run(self.slabs(blocks, Share(0, 1), task), task)
        check_rows_owed(task.result.rows_owed)
        return merged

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
            fences, total = [], 0
            for rows in filter(None, slabs):
                total += len(rows)
                count = max(1, self.page_weight // weigh_one(rows))
                for start in range(0, len(rows), count):
                    fences.append(self.key(rows[start]) if self.key else rows[start])
                    yield rows[start : start + count]
            yield RunSummary(fences, total, label)

        # Every share reads every run, so a large one is better in a file than sent to each.
        return task.block(pieces(), most=2 * MIB)

    def slabs(self, runs: Sequence[Block], share: Share, task: Task) -> Iterator[Rows]:
        """One share of the runs' rows, in order, as lists that fit in memory."""
        summaries: list[RunSummary] = [run.load(len(run) - 1) for run in runs]
        fences = _merged_fences(summaries)
        most = min(task.memory // 2, 16 * MIB)
        sizes = [
            max(self.page_weight, EXPANSION * runs[n].piece_size(p) // 4) for _, n, p in fences
        ]
        edges = [len(fences) * n // share.among for n in range(share.among + 1)]
        # A slab also reads a page of every run at each end, so a few pages are not worth one.
        bounds = _slab_bounds(sizes, edges, max(most, min(len(runs), 64) * self.page_weight))
        cursors = [_RunCursor(self, run, n, fences, bounds) for n, run in enumerate(runs)]
        first, stop = (bisect_left(bounds, edges[n]) for n in (share.number, share.number + 1))
        if share.number == 0:
            task.result.rows_owed += sum(summary.rows for summary in summaries)
        for slab in range(first, stop):
            pages = concatenated(cursor.rows_of(slab) for cursor in cursors)
            task.result.rows_owed -= sum(map(len, pages))
            yield self.sorted(pages)


class ReverseSort(Sort):
    """`sort(reverse=True)`. Equal records still keep their order."""

    def identity(self) -> object:
        return "ReverseSort", self.keyed

    @property
    def key(self) -> Callable[[Any], Any]:
        return (lambda row: _Greater(row[0])) if self.keyed else _Greater

    def sorted(self, lists: list[Any]) -> Rows:
        return _sorted(concatenated(lists), super().key, reverse=True)


@dataclass(slots=True)
class _Greater:
    """A key that comes before those that are less than it."""

    key: Any

    def __lt__(self, other: _Greater) -> bool:
        return bool(other.key < self.key)


class _RunCursor:
    """Reads one run's rows slab by slab. A slab starts at the fence that its bound numbers."""

    def __init__(
        self, sort: Sort, run: Block, number: int, fences: list[_Fence], bounds: list[int]
    ) -> None:
        self._sort, self._number, self._fences, self._bounds = sort, number, fences, bounds
        self._own = [place for place, fence in enumerate(fences) if fence.run == number]
        self._run = run

    def rows_of(self, slab: int) -> list[Rows]:
        load = functools.cache(self._run.load)
        (first, start), (last, stop) = self._cut(slab, load), self._cut(slab + 1, load)
        pages = [load(page) for page in range(first, last + bool(stop))]
        if stop:
            pages[-1] = pages[-1][:stop]
        if pages and start:
            pages[0] = pages[0][start:]
        return pages

    def _cut(self, slab: int, load: Callable[[int], Rows]) -> tuple[int, int]:
        """The page and row where a slab starts. Among equal keys, earlier runs go first."""
        bound = self._bounds[slab]
        if bound == len(self._fences):
            return len(self._own), 0
        if (page := bisect_right(self._own, bound) - 1) < 0:
            return 0, 0
        row = 0
        for earlier in self._bounds[bisect_right(self._bounds, self._own[page]) : slab + 1]:
            fence = self._fences[earlier]
            goes_first = self._number < fence.run and not self._sort.unique_keys
            find = bisect_right if goes_first else bisect_left
            row = find(load(page), fence.key, row, key=self._sort.key)
        return page, row


def _merged_fences(summaries: list[RunSummary]) -> list[_Fence]:
    """All runs' fences, merged and not sorted, so each run's keep their order whatever `<` says."""
    each = [
        [_Fence(key, run, page) for page, key in enumerate(summary.first_keys)]
        for run, summary in enumerate(summaries)
    ]
    try:
        return list(heapq.merge(*each, key=lambda fence: _Lesser(fence.key)))
    except TypeError as error:
        raise incomparable(error) from error


@dataclass(slots=True)
class _Lesser:
    """Compares by `<` alone, as sorting does. `heapq.merge` asks `==` first."""

    key: Any

    def __lt__(self, other: _Lesser) -> bool:
        return bool(self.key < other.key)

    def __eq__(self, other: Any) -> bool:
        return not (self < other or other < self)


def _slab_bounds(sizes: list[int], edges: list[int], most: int) -> list[int]:
    """The number of each slab's first page, and lastly of all pages. Every edge is one."""
    bounds, held = [], 0
    for place, size in enumerate(sizes):
        if place in edges or held + size > most:
            bounds.append(place)
            held = 0
        held += size
    return [*bounds, len(sizes)]


def lists_within(chunks: Iterator[Chunk], most: int) -> Iterator[list[Rows]]:
    return batches((rows for rows, _ in chunks if rows), weigh_all, most)


def _sorted(rows: list[Any], key: Any, reverse: bool = False) -> list[Any]:
    try:
        rows.sort(key=key, reverse=reverse)
    except TypeError as error:
        raise incomparable(error) from error
    return rows


def incomparable(error: TypeError) -> UsageError:
    return UsageError(f"these records cannot be put in order ({error}); pass a `key` that can")
