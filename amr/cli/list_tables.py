"""Finds the column of inputs in a `-i` list that is a table."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice

import click

from amr.storage.http.rules import origin_of

COLUMN_TITLE = re.compile(r"(?i)(?:url|uri|link|address|input|path|file(?:name)?|page)s?:?")
_SAMPLE = 50

Row = list[str]


def column_of_inputs(text: str, path: str) -> list[str] | None:
    """None unless it is a table with a column of URLs, or one with a name such as `path`."""
    try:
        if not (separator := _separator_in(text, path)):
            return None
        rows = list(_rows(text, separator))
    except csv.Error as error:
        raise click.UsageError(f"cannot read {path} as a table: {error}") from None
    first = next((at for at, row in enumerate(rows) if any(map(origin_of, row))), None)
    headers = [row for row in rows[:first][:_SAMPLE] if _is_wide(row)]
    header = next((row for row in headers if any(map(COLUMN_TITLE.fullmatch, row))), None)
    header = header or (headers[0] if headers else [])
    places = sorted({at for row in rows for at, cell in enumerate(row) if origin_of(cell)})
    if len(places) != 1:
        titled = [at for at, name in enumerate(header) if COLUMN_TITLE.fullmatch(name)]
        titled = [at for at in titled if at in places or not places]
        if places and len(titled) != 1:
            raise click.UsageError(f"{path} has URLs in several columns; call only one of them url")
        places = titled
    if len(places) != 1:
        return None
    body = rows[rows.index(header) + 1 if header else first :]
    cells = (row[places[0]] for row in body if len(row) > places[0] and row != header)
    return list(filter(None, cells))


def _rows(text: str, separator: str) -> Iterator[Row]:
    for row in csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True
    ):
        if any(cells := [cell.strip() for cell in row]) and not cells[0].startswith("# "):
            yield cells


def _separator_in(text: str, path: str) -> str | None:
    """What divides the lines into cells. In a bare list, a comma is part of a URL."""
    is_named_a_table = bool(re.search(r"(?i)\.[ct]sv(?:\.\w+)?$", path))
    for separator in "\t;,|":
        rows = list(islice(_rows(text[:1_000_000], separator), _SAMPLE))
        wide = list(filter(_is_wide, rows))
        if not wide or sum(len(row) > 1 for row in rows) <= len(rows) / 2:
            continue
        has_header = not any("://" in cell for cell in wide[0])
        if (has_header or is_named_a_table) and len(set(map(len, wide[1:]))) <= 1 + has_header:
            return separator
    return None


def _is_wide(row: Row) -> bool:
    return sum(map(bool, row)) > 1
