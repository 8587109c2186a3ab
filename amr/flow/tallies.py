"""Summing and ranking counts whose keys are text, without unpacking them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from amr.checks import MIB
from amr.engine.parts import Chunk
from amr.engine.reducers.sorting import Sort
from amr.engine.task import Task
from amr.formats.tally import Tally, by_count, by_key


@dataclass(frozen=True)
class _SortTallies(Sort):
    keyed: bool = False

    page_weight = MIB
    chunk_rows = 8192

    def name_of(self, record: Any) -> Any:
        return record[0]


class SumTallies(_SortTallies):
    """By sorting, which also puts keys in the order that ties are ranked in."""

    commutes = unique_keys = True
    merge_at = 16

    @property
    def key(self) -> Callable[[Any], Any]:
        return itemgetter(0)

    def sorted(self, lists: list[Sequence[Any]]) -> Tally:
        # A checkpoint plays back plain pairs.
        return by_key([x if isinstance(x, Tally) else Tally.of(x, wide=True) for x in lists])


class RankTallies(_SortTallies):
    """It is stable, and so needs to look only at the counts of what `SumTallies` yields."""

    @property
    def key(self) -> Callable[[Any], Any]:
        return lambda pair: -pair[1]

    def sorted(self, lists: list[Tally]) -> Tally:
        return by_count(lists)


@dataclass(frozen=True)
class Leaders:
    """Of each tally, only the keys that could be among the most common."""

    count: int

    builtin = True

    def __call__(self, chunks: Iterator[Chunk], task: Task) -> Iterator[Chunk]:
        for records, locate in chunks:
            assert isinstance(records, Tally)
            yield Chunk(by_count([records])[: self.count], locate)
