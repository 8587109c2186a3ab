"""Blocks of `key SEPARATOR value` lines, handled whole in NumPy."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from operator import mul
from typing import NamedTuple

import numpy as np

from amr.arrays import base
from amr.arrays.base import Array
from amr.common.checks import MIB
from amr.streaming.key_fields import KeyRange
from amr.streaming.spec import Separator

PADDING = bytes(64)
_SLICE = MIB


class Records(NamedTuple):
    """Lines that lie in `data`, in the order of `starts`. The data ends with PADDING."""

    data: bytes
    starts: Array
    key_sizes: Array
    sizes: Array
    """With the newline."""
    repeats: Array | None = None
    """How many times each line stands in a row, where duplicates have been folded."""

    @classmethod
    def parse(cls, text: bytes, separator: Separator, joiner: bytes) -> Records:
        """Records from whole lines. Afterwards `joiner` follows every key, even with no value."""
        data = text + PADDING
        ends = (np.frombuffer(text, np.uint8) == 10).nonzero()[0]
        starts = np.append(0, ends + 1)[:-1]
        marks = find_all(text, separator.text)
        if separator.fields == 1 and len(marks) == len(ends) and (starts <= marks).all():
            key_ends = marks if (marks < ends).all() else _nth(marks, starts, ends, 1)
        else:
            key_ends = _nth(marks, starts, ends, separator.fields)
        records = cls(data, starts, key_ends - starts, ends + 1 - starts)
        if joiner == separator.text and (key_ends < ends).all():
            return records
        return records.rejoined(len(separator.text), joiner)

    @classmethod
    def concatenate(cls, parts: Sequence[Records]) -> Records:
        offsets = np.cumsum([0, *(len(part.data) for part in parts)])
        folded = any(part.repeats is not None for part in parts)
        return cls(
            b"".join(part.data for part in parts),
            np.concatenate([p.starts + offset for p, offset in zip(parts, offsets, strict=False)]),
            np.concatenate([part.key_sizes for part in parts]),
            np.concatenate([part.sizes for part in parts]),
            np.concatenate([part.times() for part in parts]) if folded else None,
        )

    def times(self) -> Array:
        return np.ones(len(self.starts), np.int64) if self.repeats is None else self.repeats

    def take(self, indexes: Array | slice) -> Records:
        repeats = None if self.repeats is None else self.repeats[indexes]
        return Records(
            self.data, self.starts[indexes], self.key_sizes[indexes], self.sizes[indexes], repeats
        )

    def compact(self) -> Records:
        """The same records, fit to be sent: without other lines' bytes, and with narrow numbers."""
        data = b"".join([*copied(self.data, self.starts, self.sizes), PADDING])
        narrow = np.int32 if len(data) < 1 << 31 else np.int64
        numbers = (self.sizes.cumsum() - self.sizes, self.key_sizes, self.sizes)
        starts, key_sizes, sizes = (column.astype(narrow) for column in numbers)
        return Records(data, starts, key_sizes, sizes, self.repeats)

    def rejoined(self, old_size: int, joiner: bytes) -> Records:
        """The same records, with another separator after each key."""
        ends = self.starts + self.sizes
        values = np.minimum(self.starts + self.key_sizes + old_size, ends - 1)
        at_end, size = np.full(len(ends), len(self.data)), np.full(len(ends), len(joiner))
        starts = np.stack((self.starts, at_end, values), axis=1).ravel()
        lengths = np.stack((self.key_sizes, size, ends - values), axis=1)
        data = b"".join([*copied(self.data + joiner + PADDING, starts, lengths.ravel()), PADDING])
        sizes = lengths.sum(axis=1)
        return Records(data, sizes.cumsum() - sizes, self.key_sizes, sizes, self.repeats)

    def text(self) -> Iterator[bytes]:
        """The lines, with duplicates unfolded, a slice at a time."""
        if self.repeats is None:
            yield from copied(self.data, self.starts, self.sizes)
            return
        for span in _slices(self.sizes * self.repeats):
            lines = b"".join(copied(self.data, self.starts[span], self.sizes[span]))
            yield b"".join(map(mul, lines.splitlines(keepends=True), self.repeats[span].tolist()))

    def key_range(self, wanted: KeyRange, separator: bytes) -> tuple[Array, Array]:
        """Starts and lengths of a range of each key's fields. A missing range has length -1."""
        starts = self.starts.astype(np.intp)
        ends = starts + self.key_sizes
        marks = find_all(self.data, separator) if wanted[:4] != (1, 1, 0, 0) else starts[:0]
        firsts = marks.searchsorted(starts)

        def field_start(field: int) -> Array:
            if field == 1:
                return starts
            return _at(marks, firsts + field - 2, len(self.data)) + len(separator)

        begin, end = field_start(wanted.first_field) + wanted.first_char - 1, ends
        if wanted.last_field and wanted.last_char:
            end = np.minimum(field_start(wanted.last_field) + wanted.last_char, ends)
        elif wanted.last_field:
            end = np.minimum(_at(marks, firsts + wanted.last_field - 1, len(self.data)), ends)
        present = begin < ends
        return np.where(present, begin, 0), np.where(present, np.maximum(end - begin, 0), -1)


def find_all(data: bytes, separator: bytes) -> Array:
    if len(separator) == 1:
        return np.flatnonzero(np.frombuffer(data, np.uint8) == separator[0])
    return np.fromiter(map(re.Match.start, re.finditer(re.escape(separator), data)), np.intp)


def _at(marks: Array, places: Array, beyond: int) -> Array:
    found: Array = np.append(marks, beyond).take(places, mode="clip")
    return found


def _nth(marks: Array, starts: Array, ends: Array, n: int) -> Array:
    """The nth mark in each span, or its end if it has fewer."""
    found: Array = np.minimum(_at(marks, marks.searchsorted(starts) + n - 1, 1 << 62), ends)
    return found


def copied(data: bytes, starts: Array, lengths: Array) -> Iterator[bytes]:
    for span in _slices(lengths):
        yield base.gather(data, starts[span].astype(np.intp), lengths[span]).tobytes()


def _slices(sizes: Array) -> Iterator[slice]:
    totals = sizes.cumsum()
    steps = np.arange(_SLICE // 4, totals[-1] if len(totals) else 0, _SLICE // 4)
    bounds = sorted({0, *totals.searchsorted(steps).tolist(), len(sizes)})
    return (slice(a, b) for a, b in pairwise(bounds))
