"""GROUP BY over a regular table, in NumPy: no row becomes a Python object."""

from __future__ import annotations

import re
from collections.abc import Sequence
from operator import mul
from typing import NamedTuple

import numpy as np

from amr.arrays import word_scan
from amr.arrays.base import Array, gather
from amr.arrays.decimals import MOST_DIGITS, decimals
from amr.common.packed import Tally
from amr.counting import field_values
from amr.counting.amounts import PLACES, MarkFinder, joined_amounts
from amr.counting.tally_arrays import from_rows
from amr.formats.table import Table

_QUOTE, _NEWLINE = b'"\n'
_BETWEEN_KEYS = 0xFF  # never part of UTF-8
_PADDED = re.compile(rb" (?:[\t\n]|(?<![^\t\n] ))").search
_CONTROL = re.compile(rb"[\0-\t\v]").search


class _Cells(NamedTuple):
    """Where one column's cells lie in the data, without the quotes around them."""

    starts: Array
    lengths: Array


class SummedColumn:
    """Reads the numbers in one column."""

    def __init__(self, place: int, decimal_mark: MarkFinder) -> None:
        self.place, self._find_mark, self._mark = place, decimal_mark, "."

    def amounts(self, text: bytes, cells: _Cells) -> tuple[Array, int] | None:
        """The cells as integers, with how many of their digits are decimals; None if in doubt."""
        if not (found := decimals(text, *cells, self._mark)):
            self._mark = "," if self._mark == "." else "."  # for the next rows
            return None
        values, places = found
        most = int(places.max())
        if most >= 3:
            sizes = np.abs(values.compress(places == 3))
            if ((sizes >= 10**3) & (sizes < 10**6)).any() and self._find_mark() != self._mark:
                return None  # they may be thousands
        if (cells.lengths + most - places).max() > MOST_DIGITS:
            return None
        return values * 10 ** (most - places) if most else values, most


class TableTotals:
    """Counts rows by some columns, or sums others. `Table.columns` is the plain way to read."""

    def __init__(
        self, table: Table, keys: Sequence[int], summed: Sequence[SummedColumn], also_counts: bool
    ) -> None:
        self._table, self._keys, self._summed = table, keys, summed
        self._counts = also_counts or not summed
        self._pieces: dict[tuple[int, ...], list[word_scan.Rows]] = {}
        """By the width of their keys, and the decimal places of each of their amounts."""
        self._bound = 0

    def add(self, rows: bytes) -> bool:
        """Add these rows if all are regular. Otherwise add nothing, and return False."""
        rows = rows.replace(b"\r\n", b"\n") if b"\r" in rows else rows
        text = b"".join([b"\n", rows, b"\n" * (not rows.endswith(b"\n")), word_scan.PADDING])
        edges, width = _edges(text, self._table), len(self._table.header)
        if edges is None or _has_blank_rows(text, edges, self._table):
            return False
        keys = [_cells(text, edges, place, width) for place in self._keys]
        found = [
            each.amounts(text, _cells(text, edges, each.place, width)) for each in self._summed
        ]
        if not all(found):
            return False
        found += [(np.ones(len(keys[0].starts), np.int64), 0)] * self._counts
        columns, places = zip(*filter(None, found), strict=True)
        amounts = np.stack(columns, axis=1)
        text, (starts, lengths) = (text, keys[0]) if len(keys) == 1 else _joined(text, keys)
        bound = self._bound + int(np.abs(amounts).max()) * len(amounts)
        size = next((size for size in word_scan.WIDTHS if size >= lengths.max()), None)
        if size is None or bound >> 63:
            return False
        packed = word_scan.Rows(word_scan.pack(text, starts, lengths, size), amounts)
        self._pieces.setdefault((size, *places), []).append(packed)
        self._bound = bound
        return True

    def tallies(self) -> list[Tally]:
        """The totals, with keys as `field_values.key_lines` gives them. A key may recur."""
        found = []
        while self._pieces:
            (_, *places), pieces = self._pieces.popitem()
            rows, totals = word_scan.merge(pieces)
            units = [10 ** (PLACES - n) if self._summed else 1 for n in places]
            if len(units) == 1:
                found.append(from_rows(rows, totals[:, 0], units[0]))
            else:
                each = map(mul, totals.T.astype(object), units)
                found.append(from_rows(rows, joined_amounts(each)))
        return list(map(_cleaned, found))


def _cleaned(raw: Tally) -> Tally:
    text = raw.text.replace(b"\xff", b"\t")
    padded = b" " in text and _PADDED(text)
    if not (padded or _CONTROL(raw.text)) and text.decode(errors="replace").encode() == text:
        return Tally(text, raw.bounds, raw.counts, raw.unit)
    rows = raw.text.replace(b"\xff", b"\0").decode(errors="replace").split("\n")[:-1]
    columns = zip(*(row.split("\0") for row in rows), strict=True)
    lines = field_values.key_lines([field_values.trimmed(list(cells)) for cells in columns])
    return Tally.of(zip(lines, raw.totals(), strict=True))


def _edges(text: bytes, table: Table) -> Array | None:
    """The separator before each cell, and after the last, if every row has the header's width."""
    if b"\0" in text or b"\r" in text or b"\xff" in text or not table.separator.isascii():
        return None
    data = np.frombuffer(text, np.uint8)
    is_edge = (data == ord(table.separator)) | (data == _NEWLINE)
    is_edge[-len(word_scan.PADDING) :] = False
    edges: Array = is_edge.nonzero()[0]
    if b'"' in text:
        quotes = (data == _QUOTE).nonzero()[0]
        opening, after = quotes[0::2], quotes[1::2] + 1
        if len(opening) > len(after) or not (is_edge[opening - 1] & is_edge[after]).all():
            return None  # an escaped or a stray quote
        quoted = quotes.searchsorted(edges) & 1 == 1
        if (data.take(edges[quoted]) == _NEWLINE).any():
            return None
        edges = edges[~quoted]
    ends_row = data.take(edges) == _NEWLINE
    width, rows = len(table.header), np.count_nonzero(ends_row) - 1
    return edges if len(edges) == rows * width + 1 and ends_row[::width].all() else None


def _has_blank_rows(text: bytes, edges: Array, table: Table) -> bool:
    """Whether any row may be blank."""
    data, starts = np.frombuffer(text, np.uint8), edges[: -1 : len(table.header)] + 1
    firsts = data.take(starts + (data.take(starts) == _QUOTE))
    visible = (firsts > _QUOTE) & (firsts <= ord("~"))
    if (visible & (firsts != ord(table.separator))).all():
        return False
    maybe_blank = rb'\n[\0-\t\v- "\x80-\xff%b]*+\n' % re.escape(table.separator).encode()
    return bool(re.search(maybe_blank, text))


def _cells(text: bytes, edges: Array, place: int, width: int) -> _Cells:
    data = np.frombuffer(text, np.uint8)
    starts, stops = edges[place:-1:width] + 1, edges[place + 1 :: width]
    if b'"' in text:
        quoted = data.take(starts) == _QUOTE
        starts, stops = starts + quoted, stops - quoted
    return _Cells(starts, stops - starts)


def _joined(text: bytes, keys: list[_Cells]) -> tuple[bytes, _Cells]:
    starts, lengths = (np.stack(columns, axis=1).ravel() for columns in zip(*keys, strict=True))
    joined = gather(text, starts, lengths + 1)
    ends = (lengths + 1).cumsum()
    joined[ends - 1] = _BETWEEN_KEYS
    bounds = np.append(0, ends[len(keys) - 1 :: len(keys)])
    return joined.tobytes() + word_scan.PADDING, _Cells(bounds[:-1], np.diff(bounds) - 1)
