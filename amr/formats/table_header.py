"""Where a table's header is, and what its separator is.

The header is the first row that is neither blank nor a title. A title is a single cell or one
sentence above a wider table; where a row could be either, the file is refused.
"""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice, pairwise

from amr.common import checks
from amr.errors import LineError
from amr.formats.table_rows import Row, rows_in

SEPARATORS = ",\t;|"
SEPARATOR_HINT = re.compile(r'(?i)"?sep=([ -~\t])"?[,;\t]*[\r\n]')  # Excel's own first line
_SAMPLE_ROWS = 50
_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d\s*")
_PERIOD = re.compile(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])?")
_YEAR = re.compile(r"\s*(?:19|20)\d\d\s*")


@dataclass(frozen=True)
class TableOptions:
    """What a user has said about a table, so that it need not be worked out."""

    separator: str | None = None
    header_row: int | None = None
    """The header's line, from 1; or 0 if there is none."""

    @classmethod
    def of(cls, separator: str | None, header_row: int | None) -> TableOptions:
        separator = "\t" if separator in ("\\t", "tab") else separator
        if separator is not None and not (
            isinstance(separator, str) and re.fullmatch(r'[^"\r\n\w\x80-\U0010ffff]', separator)
        ):
            raise ValueError(
                f"separator must be one ASCII mark such as ';', or 'tab', not {separator!r}"
            )
        if header_row is not None:
            checks.whole_number("header_row", header_row, 0)
        return cls(separator, header_row)


def find_header(text: str, likely: str, options: TableOptions) -> tuple[str, list[Row]]:
    """The separator, and the first rows that are not blank, from the header on."""
    stated = SEPARATOR_HINT.match(text)
    choices = options.separator or (stated[1] if stated else SEPARATORS)
    first_line = options.header_row - 1 if options.header_row else int(bool(stated))
    samples = {choice: _sample(text, choice, first_line) for choice in choices}
    separator = max(samples, key=lambda s: (*_evenness(samples[s]), s == likely))
    rows = samples[separator]
    if options.header_row and not (rows and rows[0].line == first_line):
        raise LineError(f"no header starts on line {options.header_row}", options.header_row)
    if not rows or options.header_row == 0:
        return separator, rows
    place = 0 if options.header_row else _after_titles(rows)
    if len(choices) > 1 and _is_one_column(rows, place, separator, likely):
        return likely, samples[likely]
    if len(rows[0].cells) == 1 and not _is_header_of(rows[place], rows[place + 1 :]):
        place = place if _follows_a_blank(rows, place) else 0
    elif place and has_numbers(rows[place]) and not _follows_a_blank(rows, place):
        raise _ambiguous(rows[place - 1], rows[place], "has one cell, above a row with numbers")
    if rows[place].malformed:
        raise LineError(
            "malformed row: a quoted field is not closed properly", rows[place].line + 1
        )
    return separator, rows[place:]


def refuse_other_header(header: Row, below: list[Row]) -> None:
    """Raise if a row below is as likely as this one to be the header."""
    is_odd = len(header.filled) < header.width or has_numbers(header)
    for place, row in enumerate(below):
        rest = below[place + 1 :]
        if not (_is_header_of(row, rest) and len(row.filled) == row.width):
            continue
        if row.width > header.width or len(row.cells) < header.width:
            if len(rest) >= place:
                raise _ambiguous(
                    header, row, f"has {header.width} fields, and the rows below {row.width}"
                )
        elif is_odd and not place and _has_number_column(row, rest):
            raise _ambiguous(header, row, "has a gap or a number among its names")


def refuse_data_as_header(header: Row, below: list[Row]) -> None:
    """Raise if the header has numbers, and in just the columns where the next row has."""
    places = _number_columns(header)
    numbers = [header.cells[place].strip() for place in places]
    if (
        header.width > 1
        and below
        and places == _number_columns(below[0])
        and not _are_labels(numbers)
    ):
        raise LineError(
            f"line {header.line + 1} looks like data, and not a header. If there is none, pass "
            "--header-row 0 (header_row=), and the columns are named 1, 2 and so on; "
            f"otherwise, --header-row {header.line + 1}"
        )


def _are_labels(numbers: list[str]) -> bool:
    """Whether they are such as name columns: years, months as in 202403, or 1, 2, 3."""
    if all(map(_PERIOD.fullmatch, numbers)):
        return True
    first = int(numbers[0] == "1")
    return len(numbers) > 1 and numbers == list(map(str, range(first, first + len(numbers))))


def _number_columns(row: Row) -> list[int]:
    return [place for place, cell in enumerate(row.cells) if _NUMBER.fullmatch(cell)]


def has_numbers(row: Row) -> bool:
    """Whether a row holds numbers, apart from a run of years, which often name columns."""
    numbers = [cell for cell in row.cells if _NUMBER.fullmatch(cell)]
    return bool(numbers) and not (len(numbers) > 1 and all(map(_YEAR.fullmatch, numbers)))


def _sample(text: str, separator: str, first_line: int) -> list[Row]:
    rows = (row for row in rows_in(text, separator) if row.line >= first_line and row.width)
    sample: list[Row] = []
    wide = 0
    for row in islice(rows, 4 * _SAMPLE_ROWS):  # there may be many titles
        sample.append(row)
        if (wide := wide + (row.width > 1)) == _SAMPLE_ROWS:
            break
    return sample


def _evenness(rows: list[Row]) -> tuple[float, int]:
    """A separator's score: the share of rows that it divides alike, and into how many fields."""
    widths = Counter(len(row.cells) for row in rows[:_SAMPLE_ROWS] if len(row.cells) > 1)
    width, count = widths.most_common(1)[0] if widths else (1, 0)
    return count / max(len(rows[:_SAMPLE_ROWS]), 1), width


def _after_titles(rows: list[Row]) -> int:
    for place, (row, following) in enumerate(pairwise(rows)):
        alone = row.width == 1 or (len(row.filled) == 1 and _follows_a_blank(rows, place + 1))
        if not alone and not (
            _is_sentence(row)
            and not _is_sentence(following)
            and _is_header_of(following, rows[place + 2 :])
            and (row.width != following.width or _has_number_column(following, rows[place + 2 :]))
        ):
            return place
    return len(rows) - 1 if rows[-1].width > 1 else 0


def _is_one_column(rows: list[Row], place: int, separator: str, likely: str) -> bool:
    """Whether a first line without the separator is the header, and not a title."""
    header, below = rows[place], rows[place + 1 :]
    if len(rows[0].cells) > 1:
        return False
    if not place or not _is_header_of(header, below):
        is_table = _follows_a_blank(rows, place) and _fit(header, below) == len(below)
        return not (place and is_table)
    if _follows_a_blank(rows, place) or _has_number_column(header, below):
        return False
    is_phrase = " " in rows[0].cells[0].strip()
    if separator == "|" and not is_phrase:
        return True
    if is_phrase and separator in (likely, "\t") and not _is_sentence(header):
        return False
    raise LineError(
        f"line {rows[0].line + 1} may be a title above columns that {separator!r} separates, or "
        f"the header of one column. If it is a title, pass --header-row {header.line + 1} "
        "(header_row=), and otherwise a --separator (separator=) that the file does not use"
    )


def _is_header_of(row: Row, below: list[Row]) -> bool:
    return row.width > 1 and not has_numbers(row) and 2 * _fit(row, below) > len(below)


def _fit(header: Row, below: list[Row]) -> int:
    return sum(row.width <= header.width <= len(row.cells) for row in below)


def _has_number_column(header: Row, below: list[Row]) -> bool:
    """Whether some column has a name above numbers."""
    return any(
        2 * sum(bool(_NUMBER.fullmatch("".join(row.cells[n : n + 1]))) for row in below)
        > len(below)
        for n in range(header.width)
    )


def _is_sentence(row: Row) -> bool:
    """Whether a space follows each separator, as in prose."""
    return row.width > 1 and all(cell.startswith(" ") for cell in row.cells[1 : row.width])


def _follows_a_blank(rows: list[Row], place: int) -> bool:
    return place > 0 and rows[place].line > rows[place - 1].line + 1


def _ambiguous(upper: Row, lower: Row, reason: str) -> LineError:
    first, second = upper.line + 1, lower.line + 1
    return LineError(
        f"the header may be on line {first} or line {second}: line {first} {reason}. "
        "Say which with --header-row (header_row=)"
    )
