"""The words in records: JSON's string values, or one field or column."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import msgspec

from amr.engine.task.chunks import Origin, column
from amr.engine.task.task import Task
from amr.errors import InputError
from amr.formats import framing, json_records
from amr.formats.framing import Layout
from amr.formats.json_paths import MISSING, look_up, not_found, paths_in
from amr.formats.table import Table
from amr.formats.table_header import TableOptions
from amr.readers.base import FIELDS
from amr.readers.lines import by_line, line_locator
from amr.readers.pieces import Text
from amr.readers.records import detect_table, failing, table_slices
from amr.readers.unread import Unread

_ANY = msgspec.json.Decoder()


class _JsonLines(framing.Lines):
    has_fields = True


class _Json(Layout):
    has_fields = True


def layout(head: bytes, document: Unread) -> Layout:
    if document.kind != "json" and head.lstrip()[:1] not in b"[{":
        return detect_table(head, document, TableOptions())
    first = head.strip().partition(b"\n")[0].strip()
    in_lines = first[:1] + first[-1:] == b"{}" or (
        first[:1] != b"[" and json_records.goes_on_in_lines(head)
    )
    return _JsonLines() if in_lines else _Json()


def prose(text: Text, origin: Origin, task: Task) -> bytes:
    """The values as one text, with blank lines between them, which no n-gram crosses."""
    field = text.reading.field
    if isinstance(text.layout, Table):
        strings = _cells(text, text.layout, field or "", origin, task)
    else:
        records = _records(text, origin, task)
        strings = _strings(_picked(records, field, origin, task) if field else records, bool(field))
    return "\n\n".join([*strings, ""]).encode(errors="replace")


def _cells(text: Text, table: Table, field: str, origin: Origin, task: Task) -> Iterable[str]:
    if not table.header:
        return ()
    if (place := table.place_of(field)) is None:
        raise InputError(not_found([field], table.header))
    task.note(origin, FIELDS, field)
    return chain.from_iterable(rows.columns(task)[0][place] for rows in table_slices(text, origin))


def _records(text: Text, origin: Origin, task: Task) -> list[Any]:
    if not text.layout.seekable:
        if (clean := json_records.clean_document(text.data, Any)) is not None:
            return clean if isinstance(clean, list) else [clean]
        on_error = failing(line_locator(text, origin), task)
        return column(json_records.each_value(text.data, on_error), 1)
    records = []
    for data, locate in by_line(text, origin):
        records += json_records.clean_lines(data, _ANY) or column(
            json_records.each_line(data, _ANY, failing(locate, task)), 1
        )
    return records


def _picked(records: list[Any], field: str, origin: Origin, task: Task) -> list[Any]:
    values = [value for record in records if (value := look_up(record, field)) is not MISSING]
    others = {path for record in records[:20] for path in islice(paths_in(record), 200)}
    for path in [field] if values else others:
        task.note(origin, FIELDS, path)
    return values


def _strings(values: list[Any], with_numbers: bool) -> Iterator[str]:
    """The strings at any depth, in order. A field that was asked for by name may be a number."""
    stack = [iter(values)]
    while stack:
        for value in stack[-1]:
            if type(value) is str:
                yield value
            elif type(value) in (dict, list):
                stack.append(iter(value.values() if type(value) is dict else value))
                break
            elif with_numbers and value is not None and type(value) is not bool:
                yield str(value)
        else:
            stack.pop()
