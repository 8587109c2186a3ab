"""Sorts rows by one 64-bit digit at a time, most significant first. Only those that are still
tied go on to the next digit."""

from __future__ import annotations

from typing import Any

import numpy as np

from amr.arrays import word_scan
from amr.arrays.base import Array, stable_order, windows

_DIGIT = 7  # bytes; the eighth says how many of them there are
_FEW = 256
_MOST_DIGITS = 24
_MASKS = np.array([(1 << 64) - (1 << 64 - 8 * min(n, _DIGIT)) for n in range(9)], np.uint64)


class Sorter:
    """Sorts rows digit by digit, and looks at a further digit only for rows that are still tied."""

    def __init__(self, count: int) -> None:
        self.order = np.arange(count)
        self.places = np.arange(count if count > 1 else 0)
        """In `order`, of the rows that are still tied with a neighbour."""
        self.new_group = np.arange(count) == 0
        """By place: whether the row differs from the one before."""

    def rows(self) -> Array:
        return self.order.take(self.places)

    def by_digit(self, digits: Array, reverse: bool) -> Array:
        """Refine by a digit for each tied row. Returns the digits of those still tied."""
        if not len(digits) or digits.min() == digits.max():
            return digits
        order = _order_of(digits)[:: -1 if reverse else 1]
        new_group = self.new_group.take(self.places)
        if new_group[1:].any():
            order = order.take(stable_order(new_group.cumsum().take(order)))
        digits = digits.take(order)
        self.order[self.places] = self.rows().take(order)
        new_group[0] = True
        new_group[1:] |= digits[1:] != digits[:-1]
        self.new_group[self.places] = new_group
        tied = (~(new_group & np.append(new_group[1:], True))).nonzero()[0]
        self.places = self.places.take(tied)
        still_tied: Array = digits.take(tied)
        return still_tied

    def by_bytes(self, data: bytes, starts: Array, lengths: Array, reverse: bool = False) -> None:
        equal = []  # places of rows whose bytes have run out
        for offset in range(0, _DIGIT * _MOST_DIGITS, _DIGIT):
            if len(self.places) < _FEW:
                break
            rows = self.rows()
            left = np.minimum(lengths.take(rows) - offset, 8)
            digits = windows(data)[starts.take(rows) + offset].byteswap() & _MASKS.take(left)
            goes_on = self.by_digit(digits | left.astype(np.uint64), reverse) & 8 != 0
            equal.append(self.places.compress(~goes_on))
            self.places = self.places.compress(goes_on)
        rows = self.rows()
        rest = list(word_scan.cut_out(data, starts.take(rows), lengths.take(rows)))
        self.by_digit(ranks(rest, None), reverse)
        self.places = np.sort(np.concatenate([self.places, *equal]), kind="stable")

    def finish(self) -> Array:
        if len(self.places):  # ties go back into input order
            keys = self.new_group.take(self.places).cumsum() << 32 | self.rows()
            keys.sort()
            self.order[self.places] = keys & 0xFFFFFFFF
        return self.order


def _order_of(digits: Array) -> Array:
    """An argsort, which is faster for integers that span a narrow range."""
    if (
        digits.dtype.kind == "f"
        or int(digits.max()) - int(digits.min()) >> 63 - len(digits).bit_length()
    ):
        return digits.argsort()
    return stable_order((digits - digits.min()).astype(np.int64, copy=False))


def ranks(values: list[bytes], key: Any) -> Array:
    """Each value's rank by `key`, from Python's sort of the distinct values."""
    keys = {value: key(value) if key else value for value in set(values)}
    rank_of = {key: rank for rank, key in enumerate(sorted(set(keys.values())))}
    return np.fromiter(map(rank_of.__getitem__, map(keys.__getitem__, values)), np.int64)
