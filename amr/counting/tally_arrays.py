"""Large tallies, in NumPy."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from amr.arrays.base import CELL, Array, gather, stable_order
from amr.arrays.row_order import Sorter
from amr.common.packed import Tally, are_wide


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


def tally_of(data: Array, lengths: Array, counts: Array) -> Tally:
    bounds = np.append(0, lengths.cumsum())
    numbers = counts.tolist() if counts.dtype == object else array("q", counts.tobytes())
    return Tally(data.tobytes(), array("q", bounds.tobytes()), numbers)


def from_rows(rows: Array, counts: Array) -> Tally:
    """A tally from keys that are padded with zeros, a row each."""
    padded = np.empty((len(rows), rows.shape[1] + 1), np.uint64)
    padded[:, :-1], padded[:, -1] = rows, ord("\n")
    data = np.frombuffer(padded.tobytes().translate(None, b"\0"), np.uint8)
    return tally_of(data, np.diff((data == ord("\n")).nonzero()[0], prepend=-1), counts)


def by_key(tallies: Sequence[Tally]) -> Tally:
    lines, counts = Lines.of(tallies), _counts(tallies)
    sorter = Sorter(len(counts))
    sorter.by_bytes(lines.text, lines.starts, lines.lengths - 1)
    firsts = sorter.new_group.nonzero()[0]
    totals = np.add.reduceat(counts.take(sorter.order), firsts)
    return tally_of(*lines.take(sorter.order.take(firsts)), totals)


def by_count(tallies: Sequence[Tally]) -> Tally:
    counts = _counts(tallies)
    if counts.dtype == object:
        order = np.array(sorted(range(len(counts)), key=counts.tolist().__getitem__, reverse=True))
    else:
        order = stable_order(counts.max() - counts)
    return tally_of(*Lines.of(tallies).take(order), counts.take(order))


def _counts(tallies: Sequence[Tally]) -> Array:
    kind = object if are_wide(tallies) else np.int64
    return np.concatenate([np.asarray(tally.counts, kind) for tally in tallies])
