"""Text keys with their counts, packed. A million cost no Python object until they are shown."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, repeat
from operator import add, itemgetter
from typing import Any

from amr.formats import worth_numpy
from amr.packed import Packed

_WORK_PER_ROW = 100  # bytes of index arrays, while sorting


class Tally(Packed[tuple[str, int]]):
    """`text` is UTF-8, with a newline after each key. `bounds` may begin at any offset."""

    __slots__ = ("bounds", "counts", "text")

    def __init__(self, text: bytes, bounds: array[int], counts: array[int] | list[int]) -> None:
        self.text, self.bounds = text, bounds
        self.counts = counts
        """A list if they are wide: if they, or their sums, may not fit in 64 bits."""

    @classmethod
    def of(cls, pairs: Iterable[tuple[str, int]], wide: bool = False) -> Tally:
        pairs = list(pairs)
        text = "\n".join([*map(itemgetter(0), pairs), ""]).encode()
        lengths = map(add, map(len, text.split(b"\n")), repeat(1, len(pairs)))
        counts = list(map(itemgetter(1), pairs))
        bounds = array("q", accumulate(lengths, initial=0))
        return cls(text, bounds, counts if wide else array("q", counts))

    def __len__(self) -> int:
        return len(self.counts)

    def __iter__(self) -> Iterator[tuple[str, int]]:
        return zip(self.text.decode().split("\n"), self.counts, strict=False)

    def __getitem__(self, index: Any) -> Any:
        rows = range(len(self))[index]
        if isinstance(rows, int):
            return next(iter(self[rows : rows + 1]))
        if rows.step != 1:
            return list(self)[index]
        bounds, base = self.bounds[rows.start : rows.start + len(rows) + 1], self.bounds[0]
        return Tally(self.text[bounds[0] - base : bounds[-1] - base], bounds, self.counts[index])

    @property
    def weight(self) -> int:
        return 3 * len(self.text) + _WORK_PER_ROW * len(self)


def by_key(tallies: Sequence[Tally]) -> Tally:
    """Each key once, with its total, in the order of `str`."""
    if _are_large(tallies):
        from amr.formats import tally_arrays

        return tally_arrays.by_key(tallies)
    totals: dict[str, int] = {}
    for key, count in chain.from_iterable(tallies):
        totals[key] = totals.get(key, 0) + count
    return Tally.of(sorted(totals.items()), are_wide(tallies))


def by_count(tallies: Sequence[Tally]) -> Tally:
    """Most common first. Ties keep their order."""
    if _are_large(tallies):
        from amr.formats import tally_arrays

        return tally_arrays.by_count(tallies)
    pairs = sorted(chain.from_iterable(tallies), key=itemgetter(1), reverse=True)
    return Tally.of(pairs, are_wide(tallies))


def are_wide(tallies: Sequence[Tally]) -> bool:
    return any(isinstance(tally.counts, list) for tally in tallies)


def _are_large(tallies: Sequence[Tally]) -> bool:
    return any(tallies) and worth_numpy(sum(map(len, tallies)))
