"""Words with their counts, packed. A million cost no Python object until they are shown."""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain
from operator import itemgetter
from typing import Any

from amr.formats import worth_numpy
from amr.packed import Packed

_WORK_PER_ROW = 100  # bytes of index arrays, while sorting


class Tally(Packed[tuple[str, int]]):
    """`text` is UTF-8, with a newline after each word. `bounds` may begin at any offset."""

    __slots__ = ("bounds", "counts", "text")

    def __init__(self, text: bytes, bounds: array[int], counts: array[int]) -> None:
        self.text, self.bounds, self.counts = text, bounds, counts

    @classmethod
    def of(cls, pairs: Iterable[tuple[str, int]]) -> Tally:
        pairs = list(pairs)
        text = "\n".join([*map(itemgetter(0), pairs), ""]).encode()
        lengths = map(len, text.splitlines(keepends=True))
        counts = array("q", map(itemgetter(1), pairs))
        return cls(text, array("q", accumulate(lengths, initial=0)), counts)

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


def by_word(tallies: Sequence[Tally]) -> Tally:
    """Each word once, with its total, in the order of `str`."""
    if _are_large(tallies):
        from amr.formats import tally_arrays

        return tally_arrays.by_word(tallies)
    totals: Counter[str] = Counter()
    for word, count in chain.from_iterable(tallies):
        totals[word] += count
    return Tally.of(sorted(totals.items()))


def by_count(tallies: Sequence[Tally]) -> Tally:
    """Most common first. Ties keep their order."""
    if _are_large(tallies):
        from amr.formats import tally_arrays

        return tally_arrays.by_count(tallies)
    return Tally.of(sorted(chain.from_iterable(tallies), key=itemgetter(1), reverse=True))


def _are_large(tallies: Sequence[Tally]) -> bool:
    return any(tallies) and worth_numpy(sum(tally.weight for tally in tallies) // 8)
