"""The rows of CSV and TSV text, for any separator."""

from __future__ import annotations

import csv
import functools
import io
import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from amr.common.checks import MIB

LONGEST_ROW = 16 * MIB
"""A quote that is still open after so many bytes is taken for a stray one."""

_QUOTED = r'"(?:[^"]++|"")*+"'
_SPACED = r' ++"(?:[^"\r\n]++|"")*+" *+'  # as people type it after a comma


class Row(NamedTuple):
    """One row of a table, and where it lies in the text."""

    line: int
    """The index of its first line."""
    end: int
    cells: list[str]
    malformed: bool = False

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]

    @property
    def width(self) -> int:
        """The number of cells, without the empty ones at the end."""
        return next((n for n in range(len(self.cells), 0, -1) if self.cells[n - 1].strip()), 0)


def rows_in(text: str, separator: str) -> Iterator[Row]:
    """Each row, slowly. Unlike the csv module, it goes on after a malformed row."""
    edge = re.escape(separator) + r"\r\n"
    quoted_forms = _QUOTED if separator in " \t" else f"{_QUOTED}|{_SPACED}"
    field = re.compile(rf"(?:({quoted_forms})|([^{edge}]*+))(\r\n|[{edge}]|\Z)").match
    at = line = 0
    while at < len(text):
        start, cells, ending, stray_quote = at, [], separator, False
        while ending == separator and (match := field(text, at)):
            quoted, bare, ending = match.groups()
            cells.append(quoted.strip(" ")[1:-1].replace('""', '"') if quoted else bare)
            stray_quote |= not quoted and bare.startswith('"')
            at = match.end()
        # Much TSV is written with no quoting at all, so there a quote is only a character.
        yield Row(line, at, cells, stray_quote and separator != "\t")
        line += text.count("\n", start, at) or 1


def end_of_whole_rows(data: bytes, separator: str) -> int:
    """Where the last row ends that no later bytes can change, or 0."""
    if b'"' not in data:
        return data.rfind(b"\n") + 1
    match = _whole_rows(separator).match(data)
    end = match.end() if match else 0
    if len(data) - end > LONGEST_ROW:
        return data.find(b"\n", end) + 1 or end
    return end


@functools.cache
def _whole_rows(separator: str) -> re.Pattern[bytes]:
    """A pattern for whole rows, as `rows_in` reads them. An open quote ends the match."""
    edge = re.escape(separator) + r"\r\n"
    in_a_field, at_field_start = rf'(?<=[^{edge}])"', rf"(?<![^{edge}])"
    quoted = rf'{at_field_start}(?:{_QUOTED}(?=[{edge}])|(?={_QUOTED}[^{edge}])")'
    if separator in " \t":
        return re.compile(rf'(?:(?:[^"\n]++|{quoted}|{in_a_field})*+\n)*+'.encode())
    spaced = rf"{at_field_start}{_SPACED}(?=[{edge}])"
    plain = rf'(?:[^"\n ]++|(?<=[^{edge}]) )++'
    return re.compile(rf"(?:(?:{plain}|{quoted}|{in_a_field}|{spaced}| )*+\n)*+".encode())


def regular_columns(text: str, separator: str, width: int) -> list[list[str]] | None:
    """The columns, read quickly; None unless every row is well-formed, this wide and not blank."""
    if '"' in text:
        if ' "' in text and re.search(rf'(?<![^{re.escape(separator)}\r\n]) +"', text):
            return None
        try:
            rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=True))
        except csv.Error:
            return None
        if set(map(len, rows)) != {width} or (separator == "\t" and len(rows) < text.count("\n")):
            return None
        cells, step = list(chain.from_iterable(rows)), width
    else:  # one split for the whole text, in which each line's end becomes a cell of its own
        text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
        marked = text.removesuffix("\n").replace("\n", f"{separator}\n{separator}")
        cells, step, count = marked.split(separator), width + 1, marked.count("\n")
        if len(cells) != count * step + width or cells[width::step].count("\n") != count:
            return None
    columns = [cells[place::step] for place in range(width)]
    filled = all(map(str.strip, columns[0])) or all(
        map(str.strip, map("".join, zip(*columns, strict=True)))
    )
    return columns if filled else None
