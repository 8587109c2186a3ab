"""Large tallies, in NumPy."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from math import gcd
from operator import mul
from typing import NamedTuple

import numpy as np

from amr.arrays.base import CELL, Array, gather, stable_order
from amr.arrays.row_order import Sorter
from amr.common.packed import Tally


class Lines(NamedTuple):
    """Where lines lie in a text. Each length includes the line's last byte, a separator."""

    text: bytes
    starts: Array
    lengths: Array

    @classmethod
    def of(cls, tallies: Sequence[Tally]) -> Lines:
        lengths = np.concatenate([np.diff(tally.bounds) for tally in tallies])
        text = b"".join([*(tally.text for tally in tallies), bytes(CELL)])
        return cls(text, lengths.cumsum() - lengths, lengths)

    def take(self, rows: Array) -> tuple[Array, Array]:
        """These lines' bytes in a row, and their lengths."""
        lengths = self.lengths.take(rows)
        return gather(self.text, self.starts.take(rows), lengths), lengths


def tally_of(data: Array, lengths: Array, counts: Array, unit: int = 1) -> Tally:
    bounds = np.append(0, lengths.cumsum())
    numbers = counts.tolist() if counts.dtype == object else array("q", counts.tobytes())
    return Tally(data.tobytes(), array("q", bounds.tobytes()), numbers, unit)


def from_rows(rows: Array, counts: Array, unit: int = 1) -> Tally:
    """A tally from keys that are padded with zeros, a row each."""
    padded = np.empty((len(rows), rows.shape[1] + 1), np.uint64)
    padded[:, :-1], padded[:, -1] = rows, ord("\n")
    data = np.frombuffer(padded.tobytes().translate(None, b"\0"), np.uint8)
    return tally_of(data, np.diff((data == ord("\n")).nonzero()[0], prepend=-1), counts, unit)


def by_key(tallies: Sequence[Tally]) -> Tally:
    lines, (counts, unit) = Lines.of(tallies), _counts(tallies)
    sorter = Sorter(len(counts))
    sorter.by_bytes(lines.text, lines.starts, lines.lengths - 1)
    firsts = sorter.new_group.nonzero()[0]
    totals = np.add.reduceat(counts.take(sorter.order), firsts)
    return tally_of(*lines.take(sorter.order.take(firsts)), totals, unit)


def by_count(tallies: Sequence[Tally]) -> Tally:
    lines, (counts, unit) = Lines.of(tallies), _counts(tallies)
    if counts.dtype == object:
        order = np.array(sorted(range(len(counts)), key=counts.tolist().__getitem__, reverse=True))
    else:
        order = stable_order(counts.max() - counts)
    return tally_of(*lines.take(order), counts.take(order), unit)


def _counts(tallies: Sequence[Tally]) -> tuple[Array, int]:
    """All the counts in one unit: as 64-bit integers if even their sum fits, or else as objects."""
    tallies = list(filter(None, tallies))
    unit = gcd(*(tally.unit for tally in tallies))
    factors = [tally.unit // unit for tally in tallies]
    if all(isinstance(tally.counts, array) for tally in tallies):
        each = [np.asarray(tally.counts) for tally in tallies]
        most = (max(1, int(counts.max()), -int(counts.min())) * len(counts) for counts in each)
        if not sum(map(mul, most, factors)) >> 62:
            return np.concatenate(list(map(mul, each, factors))), unit
    each = [np.asarray(tally.counts, object) for tally in tallies]
    return np.concatenate(list(map(mul, each, factors))), unit
