"""CSV and TSV as people and spreadsheets save them."""

from __future__ import annotations

import functools
import heapq
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile

from amr.common.checks import KIB
from amr.errors import InputError, LineError
from amr.formats.framing import Layout, count_lines
from amr.formats.table_header import (
    SEPARATOR_HINT,
    TableOptions,
    find_header,
    has_numbers,
    refuse_data_as_header,
    refuse_other_header,
)
from amr.formats.table_rows import Row, end_of_whole_rows, regular_columns, rows_in

OnError = Callable[[int, InputError], None]
"""Takes a failure, with the index of its line."""


@dataclass(frozen=True)
class Table(Layout):
    """How to read the rows under one header."""

    separator: str
    header: tuple[str, ...]
    most_fields: int = 0
    """In a row, with the empty ones that pad it."""
    has_numbers: bool = False
    """Whether its first rows do, which tells them from a second header."""
    header_is_given: bool = False
    preamble: int = 0
    has_header: bool = True

    has_fields = True

    @classmethod
    def detect(cls, head: bytes, likely: str, options: TableOptions) -> Table:
        """The table that starts with these bytes. `InputError` if they can be read in two ways."""
        text = head.decode(errors="surrogateescape")
        separator, rows = find_header(text, likely, options)
        if not rows:
            return cls(separator, ())
        if options.header_row == 0:
            width, most = max(row.width for row in rows), max(len(row.cells) for row in rows)
            start = len(hint[0]) if (hint := SEPARATOR_HINT.match(text)) else 0
            names = tuple(map(str, range(1, width + 1)))
            return cls(separator, names, most, has_header=False, preamble=start)
        table = cls._under(rows[0], rows[1:], separator)
        if not options.header_row:
            refuse_other_header(rows[0], list(takewhile(table._is_data, rows[1:])))
            refuse_data_as_header(rows[0], rows[1:])
        preamble = len(text[: rows[0].end].encode(errors="surrogateescape"))
        return replace(table, header_is_given=bool(options.header_row), preamble=preamble)

    @classmethod
    def _under(cls, header: Row, below: list[Row], separator: str) -> Table:
        names = tuple(map(_as_name, header.cells[: header.width]))
        # Some programs end every row of data with a separator, but not the header.
        lengths = Counter(len(row.cells) for row in below if row.width <= len(names))
        usual = [n for n, rows in lengths.items() if rows > max(1, lengths.total() * 0.9)]
        numbers = 2 * sum(map(has_numbers, below)) > len(below)
        return cls(separator, names, max([len(header.cells), *usual]), numbers)

    def place_of(self, name: str) -> int | None:
        """The index of the column with this name, in any letter case and spacing."""
        alike = [n for n, title in enumerate(self.header) if title == name]
        alike = alike or [
            n for n, t in enumerate(self.header) if t.casefold().split() == name.casefold().split()
        ]
        if len(alike) > 1:
            named = f"named {name!r}" if name else "with no name"
            raise InputError(
                f"the header has {len(alike)} columns {named}; rename them or, if that row is no "
                "header, pass --header-row (header_row=)"
            )
        return alike[0] if alike else None

    def last_cut(self, data: bytes) -> int:
        return end_of_whole_rows(data, self.separator)

    def sections(self, data: bytes, line: int) -> Iterator[tuple[Layout, int, int]]:
        """Divide the data at further headers, as files that were joined with `cat` have."""
        table, start, lowered = self, 0, data.lower()
        while self.has_header and (found := table._next_header(data, lowered, start)):
            row, at = found
            yield table, start, at
            start = at + row.end
            if not table._is_repeated_by(row):
                table = table._followed_by(
                    row, data[start:][: 16 * KIB], line + count_lines(data[:at])
                )
        yield table, start, len(data)

    def columns(
        self, data: bytes, on_error: OnError
    ) -> tuple[list[list[str]], Callable[[], Sequence[int]]]:
        """The columns of the data rows, with a way to get the index of each row's first line."""
        text, width = data.decode(errors="replace"), len(self.header)
        if width and (columns := regular_columns(text, self.separator, width)):
            return columns, lambda: [row.line for row in rows_in(text, self.separator)]
        rows, lines = [], []
        for row in rows_in(text, self.separator):
            if problem := self._problem_with(row):
                on_error(row.line, InputError(problem))
            elif row.width:
                rows.append(row.cells)
                lines.append(row.line)
        return [[cells[place] for cells in rows] for place in range(width)], lambda: lines

    def _problem_with(self, row: Row) -> str | None:
        width = len(self.header)
        if row.malformed:
            return "malformed row: a quoted field is not closed properly"
        if self.separator == "\t" and width > 1:  # where a quote is often only a character
            lines = "\t".join(row.cells).split("\n")
            if len(lines) > 1 and {line.count("\t") for line in lines} == {width - 1}:
                return "a quote here seems to enclose the following rows"
        if row.width and not row.width <= width <= len(row.cells) <= self.most_fields:
            return f"{len(row.cells)} fields, where the header has {width}"
        return None

    def _next_header(self, data: bytes, lowered: bytes, start: int) -> tuple[Row, int] | None:
        """The first row from `start` on that is not data, and where it begins.

        It looks only at rows with the header's first or last name in them, or after a blank line.
        """
        names = [name for name in self.header if name] if len(self.header) > 1 else []
        searches = (
            _as_cell(name, self.separator).finditer(lowered, start)
            for name in {*names[:1], *names[-1:]}
        )
        hits = [map(re.Match.start, search) for search in searches]
        hits += [map(re.Match.end, _GAP.finditer(data, start))] if names else []
        for hit in heapq.merge(*hits):
            at = max(data.rfind(b"\n", start, hit) + 1, start)
            at = max(data.rfind(b"\r", at, hit) + 1, at)
            text = _LINE.match(data, at)[0].decode(errors="surrogateescape")  # type: ignore[index]
            row = next(rows_in(text, self.separator))._replace(
                end=len(text.encode(errors="surrogateescape"))
            )
            if self._is_data(row) and not (_follows_a_gap(data, at) and self._starts_a_table(row)):
                continue
            before = data[start:at].replace(b"\r", b"\n")
            if self.last_cut(before) == len(before):  # so not in quotes
                return row, at
        return None

    def _is_repeated_by(self, row: Row) -> bool:
        return _folded(row.cells[: row.width]) == _folded(self.header)

    def _is_data(self, row: Row) -> bool:
        if len(self.header) > 1 and self._is_repeated_by(row):
            return False
        cells, names = _folded(row.filled), _folded(self.header)
        shared = len({*cells} & {*names})
        if has_numbers(row) or len(cells) < max(row.width, 2) or not shared:
            return True
        if self._plainly_differs_from(row):
            return False
        likely = self.has_numbers and any(map(operator.eq, cells, names))
        return self.header_is_given or not (likely or (shared > 1 and 2 * shared >= len(cells)))

    def _starts_a_table(self, row: Row) -> bool:
        """Whether a row after a blank line is more like a header than like the rows above."""
        if self.header_is_given or not 1 < len(row.filled) == row.width:
            return False
        same_start = _folded(row.cells[:1]) == _folded(self.header[:1])
        return same_start or (self.has_numbers and not has_numbers(row))

    def _plainly_differs_from(self, row: Row) -> bool:
        """Whether a row with several of the header's names cannot be data."""
        shared = len({*_folded(row.filled)} & {*_folded(self.header)})
        return shared > 1 and (self.has_numbers or row.width != len(self.header))

    def _followed_by(self, header: Row, following: bytes, line: int) -> Table:
        if not self._plainly_differs_from(header):
            raise LineError(
                "this row may be a second header, so the rest is not read. Divide the file here "
                "or, if the row is data, name the only header with --header-row (header_row=)",
                line,
            )
        below = rows_in(following.decode(errors="replace"), self.separator)
        table = self._under(header, list(islice((r for r in below if r.width), 20)), self.separator)
        return replace(table, header_is_given=self.header_is_given)


_GAP = re.compile(rb"\n[,;\t]*+\r?\n(?=[^\r\n])")
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|[\r\n])?")


def _follows_a_gap(data: bytes, at: int) -> bool:
    """Whether a blank line is before this offset, in a text that is not simply double-spaced."""
    lines = data[max(0, at - 4 * KIB) : at].rsplit(b"\n", 5)[-5:-1]
    filled = [bool(line.strip(b",;\t\r")) for line in lines]
    return filled[-1:] == [False] and filled[-3:] != [False, True, False]


def _as_name(cell: str) -> str:
    name = cell.encode(errors="surrogateescape").decode(errors="replace").lstrip("\ufeff").strip()
    return name[1:-1] if cell.startswith('\ufeff"') and name.endswith('"') else name


def _folded(cells: Iterable[str]) -> list[str]:
    return [_as_name(cell).casefold() for cell in cells]


@functools.lru_cache(32)
def _as_cell(name: str, separator: str) -> re.Pattern[bytes]:
    """Finds a cell with this name in lowered text. Starting with the name makes it quick."""
    text, edge = re.escape(name.encode().lower()), re.escape(separator).encode() + rb"\r\n"
    return re.compile(rb'%b(?<![^%b" \xbf]%b)"? *(?![^%b])' % (text, edge, text, edge))
