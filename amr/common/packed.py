"""Records that travel as a few flat buffers, and become objects only when they are looked at."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, repeat
from math import gcd
from operator import add, floordiv, itemgetter
from typing import Any, TypeVar

T = TypeVar("T")


class Packed(Sequence[T]):
    """A sequence of records that is held in flat buffers. Its slices are packed too."""

    __slots__ = ()

    @property
    def weight(self) -> int:
        """Roughly the bytes that it takes to work on."""
        raise NotImplementedError


_WORK_PER_ROW = 100  # bytes of index arrays, while sorting


class Tally(Packed[tuple[str, int]]):
    """Text keys with their counts. A million cost no Python object until they are shown.

    `text` is UTF-8, with a newline after each key. `bounds` may begin at any offset.
    """

    __slots__ = ("bounds", "counts", "text", "unit")

    def __init__(
        self, text: bytes, bounds: array[int], counts: array[int] | list[int], unit: int = 1
    ) -> None:
        self.text, self.bounds = text, bounds
        self.counts = counts
        """In multiples of `unit`, which lets exact sums fit in 64 bits. A list if they do not."""
        self.unit = unit

    @classmethod
    def of(cls, pairs: Iterable[tuple[str, int]]) -> Tally:
        pairs = list(pairs)
        text = "\n".join([*map(itemgetter(0), pairs), ""]).encode()
        lengths = map(add, map(len, text.split(b"\n")), repeat(1, len(pairs)))
        counts = list(map(itemgetter(1), pairs))
        bounds = array("q", accumulate(lengths, initial=0))
        with suppress(OverflowError):
            return cls(text, bounds, array("q", counts))
        with suppress(OverflowError):
            unit = gcd(*counts)
            return cls(text, bounds, array("q", map(floordiv, counts, repeat(unit))), unit)
        return cls(text, bounds, counts)

    def __len__(self) -> int:
        return len(self.counts)

    def __iter__(self) -> Iterator[tuple[str, int]]:
        return zip(self.texts(), self.totals(), strict=True)

    def totals(self) -> Iterable[int]:
        return self.counts if self.unit == 1 else map(self.unit.__mul__, self.counts)

    def texts(self) -> list[str]:
        return self.text.decode().split("\n")[:-1]

    def __getitem__(self, index: Any) -> Any:
        rows = range(len(self))[index]
        if isinstance(rows, int):
            return next(iter(self[rows : rows + 1]))
        if rows.step != 1:
            return list(self)[index]
        bounds, base = self.bounds[rows.start : rows.start + len(rows) + 1], self.bounds[0]
        return Tally(
            self.text[bounds[0] - base : bounds[-1] - base], bounds, self.counts[index], self.unit
        )

    @property
    def weight(self) -> int:
        return 3 * len(self.text) + _WORK_PER_ROW * len(self)
