"""Summing and ranking counts whose keys are text, without unpacking them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from amr.common.checks import MIB
from amr.common.packed import Tally
from amr.counting.tally import by_count, by_key
from amr.engine.reducers.sorting import Sort
from amr.engine.task.chunks import Chunk
from amr.engine.task.task import Task


@dataclass(frozen=True, eq=False, repr=False)
class _SortTallies(Sort):
    """A sort whose rows stay packed in tallies."""

    keyed: bool = False

    packed = True
    page_weight = MIB
    chunk_rows = 8192

    def name_of(self, record: Any) -> Any:
        return record[0]


class SumTallies(_SortTallies):
    """Adds up the counts of equal keys by sorting, which also puts ties in order for ranking."""

    commutes = unique_keys = True
    merge_at = 16

    def identity(self) -> object:
        return "SumTallies", self.keyed

    @property
    def key(self) -> Callable[[Any], Any]:
        return itemgetter(0)

    def sorted(self, lists: list[Sequence[Any]]) -> Tally:
        # A checkpoint plays back plain pairs.
        return by_key([x if isinstance(x, Tally) else Tally.of(x) for x in lists])


class RankTallies(_SortTallies):
    """Sorts tallies most common first. It is stable, so ties keep the order of `SumTallies`."""

    @property
    def key(self) -> Callable[[Any], Any]:
        return lambda pair: -pair[1]

    def sorted(self, lists: list[Tally]) -> Tally:
        return by_count(lists)


@dataclass(frozen=True, eq=False, repr=False)
class TopCandidates:
    """A step that keeps only those keys of each tally that could be among the most common."""

    count: int

    builtin = True

    def __call__(self, chunks: Iterator[Chunk], task: Task) -> Iterator[Chunk]:
        for records, locate in chunks:
            assert isinstance(records, Tally)
            yield Chunk(by_count([records])[: self.count], locate)
