"""CSV and TSV as people and spreadsheets save them."""

from __future__ import annotations

import csv
import functools
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from amr.errors import InputError
from amr.formats.framing import Layout

DELIMITERS = ",\t;|"
_QUOTED = r'"(?:[^"]++|"")*+"'
_SAMPLE_ROWS = 50
_FRACTION = re.compile(r"[-+\d .,\xa0]*\d([.,])(?:\d\d?|\d{4,})\s*")
_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d\s*")


@dataclass(frozen=True)
class Table(Layout):
    delimiter: str
    header: tuple[str, ...]
    skip: int
    """Records before the first row of data: the header, and any title."""
    decimal_marks: tuple[str, ...] = ()
    """For each column, "." or "," where its first rows show which it uses, or else ""."""
    preamble: int = 0

    @classmethod
    def detect(cls, head: bytes, likely: str = ",", wanted: Sequence[str] = ()) -> Table:
        """Knowing some `wanted` columns settles a table that could be read in several ways."""
        text = head.decode(errors="replace")
        stated = re.match(r'(?i)"?sep=(.)"?[,;\t]*[\r\n]', text)  # Excel's own hint
        choices = stated[1] if stated else sorted(DELIMITERS, key=lambda d: d != likely)
        samples = {choice: _sample(text, choice)[bool(stated) :] for choice in choices}
        ranked = sorted(samples, key=lambda d: _regularity(samples[d], d == likely), reverse=True)
        if not any(map(_filled, samples[ranked[0]])):
            return cls(ranked[0], (), len(samples[ranked[0]]) + bool(stated))
        readings = [(ranked[0], _header_place(samples[ranked[0]]))]
        readings += [(choice, place) for choice in ranked for place in range(len(samples[choice]))]
        names = {name.casefold() for name in wanted}
        fitting = (
            r for r in readings if names <= {c.strip().casefold() for c in samples[r[0]][r[1]]}
        )
        delimiter, place = next(fitting, readings[0])
        header, *rows = samples[delimiter][place:]
        header = [cell.strip() for cell in header]
        while not header[-1]:
            header.pop()
        for name, times in Counter(filter(None, header)).items():
            if times > 1 and (not wanted or name.casefold() in names):
                raise InputError(f"the header names {times} columns {name!r}")
        marks = (_decimal_mark(row[n] for row in rows if n < len(row)) for n in range(len(header)))
        skip = place + 1 + bool(stated)
        return cls(delimiter, tuple(header), skip, tuple(marks), _size_of(skip, head, delimiter))

    def place_of(self, name: str) -> int | None:
        """People type headers in any letter case."""
        if name in self.header:
            return self.header.index(name)
        alike = [n for n, title in enumerate(self.header) if title.casefold() == name.casefold()]
        return alike[0] if len(alike) == 1 else None

    def last_cut(self, data: bytes) -> int:
        if b'"' not in data:
            return data.rfind(b"\n") + 1
        match = _whole_records(self.delimiter).match(data)
        return match.end() if match else 0

    def columns(
        self, data: bytes, skip: int, on_error: Callable[[int, InputError], None]
    ) -> tuple[list[list[str]], Callable[[], Sequence[int]]]:
        """Of the rows that hold data, with a way to get the index of each row's first line."""
        text, width = data.decode(errors="replace"), len(self.header)
        columns = None if skip or not width else _regular_columns(text, self.delimiter, width)
        if columns and self.header[-1] not in columns[-1]:
            return columns, lambda: [line for line, _ in _records(text, self.delimiter)]
        rows, lines = [], []
        for line, row in islice(_records(text, self.delimiter), skip, None):
            if row is None:
                on_error(line, InputError("malformed row: a quoted field is not closed properly"))
            elif self._swallows_rows(row):
                on_error(line, InputError("a quote here seems to enclose the following rows"))
            elif len(row) >= width and not _filled(row[width:]):
                # `cat` of several files repeats the header.
                repeats = width > 1 and (row[0].lstrip("\ufeff"), *row[1:width]) == self.header
                if _filled(row) and not repeats:
                    rows.append(row[:width])
                    lines.append(line)
            elif _filled(row):
                on_error(line, InputError(f"{len(row)} fields, where the header has {width}"))
        return [[row[place] for row in rows] for place in range(width)], lambda: lines

    def _swallows_rows(self, row: list[str]) -> bool:
        """In TSV with no quoting, two stray quotes would make one field of the rows between."""
        if self.delimiter != "\t" or len(self.header) < 2:
            return False
        lines = "\t".join(row).split("\n")
        return len(lines) > 1 and {line.count("\t") for line in lines} == {len(self.header) - 1}


def _size_of(records: int, head: bytes, delimiter: str) -> int:
    """The bytes that the first so many records take, at the most."""
    following = islice(_records(head.decode(errors="replace"), delimiter), records, None)
    line, _ = next(following, (len(head), None))
    return sum(len(text) + 1 for text in head.split(b"\n", line)[:line])


def _decimal_mark(cells: Iterable[str]) -> str:
    marks = {match[1] for cell in cells if (match := _FRACTION.fullmatch(cell))}
    return marks.pop() if len(marks) == 1 else ""


def _regular_columns(text: str, delimiter: str, width: int) -> list[list[str]] | None:
    """None unless every row is well-formed, of the right width and not blank."""
    if '"' in text:
        try:
            rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True))
        except csv.Error:
            return None
        if set(map(len, rows)) != {width} or (delimiter == "\t" and len(rows) < text.count("\n")):
            return None
        cells, step = list(chain.from_iterable(rows)), width
    else:  # one split for the whole text, in which each line's end becomes a cell of its own
        text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
        marked = text.removesuffix("\n").replace("\n", f"{delimiter}\n{delimiter}")
        cells, step, count = marked.split(delimiter), width + 1, marked.count("\n")
        if len(cells) != count * step + width or cells[width::step].count("\n") != count:
            return None
    columns = [cells[place::step] for place in range(width)]
    filled = all(map(str.strip, columns[0])) or all(map(_filled, zip(*columns, strict=True)))
    return columns if filled else None


@functools.cache
def _whole_records(delimiter: str) -> re.Pattern[bytes]:
    """Agrees with `_records`. A quote that is still open ends the match, until more is read."""
    edge = re.escape(delimiter) + r"\r\n"
    in_a_field, at_field_start = rf'(?<=[^{edge}])"', rf"(?<![^{edge}])"
    quoted = rf'{at_field_start}(?:{_QUOTED}(?=[{edge}])|(?={_QUOTED}[^{edge}])")'
    return re.compile(rf'(?:(?:[^"\n]++|{quoted}|{in_a_field})*+\n)*+'.encode())


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str] | None]]:
    """Slow, and unlike the csv module it has no size limit and goes on after a malformed row."""
    edge = re.escape(delimiter) + r"\r\n"
    field = re.compile(rf"(?:({_QUOTED})|([^{edge}]*+))(\r\n|[{edge}]|\Z)").match
    at = line = 0
    while at < len(text):
        start, row, ending, stray_quote = at, [], delimiter, False
        while ending == delimiter and (match := field(text, at)):
            quoted, bare, ending = match.groups()
            row.append(quoted[1:-1].replace('""', '"') if quoted else bare)
            stray_quote |= not quoted and bare.startswith('"')
            at = match.end()
        # Much TSV is written with no quoting at all, so there a quote is only a character.
        yield line, None if stray_quote and delimiter != "\t" else row
        line += text.count("\n", start, at) or 1


def _sample(text: str, delimiter: str) -> list[list[str]]:
    rows, filled = [], 0
    for _, row in _records(text, delimiter):
        rows.append(row or [])
        if (filled := filled + bool(_filled(rows[-1]))) == _SAMPLE_ROWS:
            break
    return rows


def _filled(row: Sequence[str]) -> int:
    return sum(1 for cell in row if cell.strip())


def _usual_width(rows: list[list[str]]) -> tuple[int, float]:
    widths = Counter(len(row) for row in rows if _filled(row))
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    return width, widths[width] / max(widths.total(), 1)


def _regularity(rows: list[list[str]], likely: bool) -> tuple[float, int]:
    """The right delimiter divides every row alike, the header too."""
    widths = [len(row) for row in rows if _filled(row)]
    wide = Counter(width for width in widths if width > 1)
    if not wide:
        return 0.2 if likely else 0.0, 1
    width, count = wide.most_common(1)[0]
    return count / len(widths), width


def _header_place(rows: list[list[str]]) -> int:
    """The first row that is not a title. A spreadsheet pads a title to the table's width."""
    width, _ = _usual_width(rows)
    places = [place for place, row in enumerate(rows) if _filled(row)]
    most = max(_filled(rows[place]) for place in places)
    for place in places:
        row = rows[place]
        is_title = _filled(row) <= most // 2 and (len(row) != width or not _filled(row[most - 1 :]))
        if not is_title:
            all_names = not any(map(_NUMBER.fullmatch, row))
            return place if all_names or _filled(rows[places[0]]) == 1 else places[0]
    return places[0]
