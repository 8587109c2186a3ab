"""Sorting a block of records by Hadoop's comparators, stably.

Rows are sorted by one 64-bit digit at a time, most significant first, and only those that are
still tied go on to the next digit.
"""

from __future__ import annotations

import re
from collections import Counter
from decimal import Decimal
from typing import Any

import numpy as np

from amr.formats import word_scan
from amr.formats.arrays import Array, windows
from amr.streaming.records import Records
from amr.streaming.spec import Ordering

_DIGIT = 7  # bytes; the eighth says how many of them there are
_FEW = 256
_MOST_DIGITS = 24
_MASKS = np.array([(1 << 64) - (1 << 64 - 8 * min(n, _DIGIT)) for n in range(9)], np.uint64)
_LEADING_NUMBER = re.compile(rb"(-?)(\d*)(?:\.(\d*))?")


def sort(records: Records, ordering: Ordering) -> tuple[Array, bool]:
    """The order, and whether any two records compare equal."""
    sorter = _Sorter(len(records.starts))
    if not ordering.sort_by:
        sorter.by_bytes(records.data, records.starts, records.key_sizes, reverse=False)
    for wanted in ordering.sort_by:
        if len(sorter.places):
            starts, lengths = records.key_range(wanted, ordering.field_separator)
            if lengths.min() < 0:  # a missing field comes first
                sorter.by_digit(
                    (lengths >= 0).take(sorter.rows()).astype(np.uint64), wanted.reverse
                )
            by = sorter.by_number if wanted.numeric else sorter.by_bytes
            by(records.data, starts, np.maximum(lengths, 0), wanted.reverse)
    return sorter.finish(), bool(len(sorter.places))


def fold_duplicates(records: Records, ordering: Ordering) -> Records:
    """Each distinct line once, with a count, where that leaves the sorted result the same."""
    sample = records.data[:32768].splitlines()
    longest = int(records.sizes.max(initial=0))
    if not longest or len(set(sample)) > 0.7 * len(sample):
        return records
    firsts, repeats = [], []
    for width, chosen in word_scan.by_width(records.sizes):
        if width and len(chosen):
            rows = word_scan.pack(
                records.data, records.starts.take(chosen), records.sizes.take(chosen), width
            )
            order, runs, _ = word_scan.group_rows(rows)
            firsts.append(chosen.take(order.take(runs)))
            repeats.append(np.diff(runs, append=len(order)))
        elif len(chosen):
            lines = list(
                word_scan.cut_out(
                    records.data, records.starts.take(chosen), records.sizes.take(chosen)
                )
            )
            place, counts = dict(zip(lines, chosen.tolist(), strict=True)), Counter(lines)
            firsts.append(np.array(list(place.values())))
            repeats.append(np.array(list(counts.values())))
    folded = (
        records.take(np.concatenate(firsts))._replace(repeats=np.concatenate(repeats)).compact()
    )
    _, tied = sort(folded, ordering)
    return records if tied else folded  # a key's different values must keep their order


class _Sorter:
    def __init__(self, count: int) -> None:
        self.order = np.arange(count)
        self.places = np.arange(count if count > 1 else 0)
        """In `order`, of the rows that are still tied with a neighbour."""
        self.new_group = np.zeros(count, bool)
        """By place: whether the row differs from the one before."""

    def rows(self) -> Array:
        return self.order.take(self.places)

    def by_digit(self, digits: Array, reverse: bool) -> Array:
        """Refine by a digit for each tied row. Returns the digits of those still tied."""
        if not len(digits) or digits.min() == digits.max():
            return digits
        order = digits.argsort()[:: -1 if reverse else 1]
        new_group = self.new_group.take(self.places)
        if new_group[1:].any():
            order = order.take(_stable_order(new_group.cumsum().take(order)))
        digits = digits.take(order)
        self.order[self.places] = self.rows().take(order)
        new_group[0] = True
        new_group[1:] |= digits[1:] != digits[:-1]
        self.new_group[self.places] = new_group
        tied = (~(new_group & np.append(new_group[1:], True))).nonzero()[0]
        self.places = self.places.take(tied)
        still_tied: Array = digits.take(tied)
        return still_tied

    def by_bytes(self, data: bytes, starts: Array, lengths: Array, reverse: bool) -> None:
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
        self.by_digit(_ranks(rest, None), reverse)
        self.places = np.sort(np.concatenate([self.places, *equal]), kind="stable")

    def by_number(self, data: bytes, starts: Array, lengths: Array, reverse: bool) -> None:
        rows = self.rows()
        starts, lengths = starts.take(rows), lengths.take(rows)
        values = _plain_numbers(data, starts, lengths)
        if values is None:
            values = _ranks(list(word_scan.cut_out(data, starts, lengths)), _as_hadoop_reads)
        self.by_digit(values, reverse)

    def finish(self) -> Array:
        if len(self.places):  # ties go back into input order
            keys = self.new_group.take(self.places).cumsum() << 32 | self.rows()
            keys.sort()
            self.order[self.places] = keys & 0xFFFFFFFF
        return self.order


def _stable_order(groups: Array) -> Array:
    keys = groups << 32 | np.arange(len(groups))
    keys.sort()
    order: Array = keys & 0xFFFFFFFF
    return order


def _ranks(values: list[bytes], key: Any) -> Array:
    """Python's sort, over the distinct values."""
    keys = {value: key(value) if key else value for value in set(values)}
    rank_of = {key: rank for rank, key in enumerate(sorted(set(keys.values())))}
    return np.fromiter(map(rank_of.__getitem__, map(keys.__getitem__, values)), np.int64)


def _plain_numbers(data: bytes, starts: Array, lengths: Array) -> Array | None:
    """The values, if all are decimals like -12.5 that are short enough to be held exactly."""
    if not len(starts) or lengths.max() > 18:
        return None
    source = np.frombuffer(data, np.uint8)
    negative = source.take(starts) == ord("-")
    starts, lengths = starts + negative, lengths - negative
    values, point = np.zeros(len(starts), np.int64), np.full(len(starts), -1)
    plain = (lengths > 0) & (source.take(starts) - 48 < 10)
    for column in range(lengths.max()):
        chars, inside = source.take(starts + column), column < lengths
        is_digit = inside & (chars - 48 < 10)
        values = np.where(is_digit, values * 10 + (chars - 48), values)
        if (other := inside & ~is_digit).any():
            plain &= ~other | ((chars == ord(".")) & (point < 0))
            point[other] = column
    if not plain.all() or (point.max() >= 0 and lengths.max() > 15):
        return None
    values = np.where(negative, -values, values)
    return (
        values if point.max() < 0 else values / 10.0 ** np.where(point < 0, 0, lengths - point - 1)
    )


def _as_hadoop_reads(text: bytes) -> tuple[Decimal, int]:
    """A number ends at the first other character. What is none lies around 0, by its first byte."""
    match = _LEADING_NUMBER.match(text)
    assert match
    sign, whole, fraction = match.groups(b"")
    if whole or fraction:
        return Decimal((b"%b0%b.%b0" % (sign, whole, fraction)).decode()), ord("0")
    return Decimal(0), int.from_bytes(text[:1], signed=True)
