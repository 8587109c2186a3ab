"""`.jsonl()` and `.csv()`."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from amr.common.checks import KIB
from amr.engine.task.chunks import Chunk, Origin, as_dicts
from amr.engine.task.reducer import function_identity
from amr.engine.task.task import Task
from amr.errors import InputError
from amr.formats import json_records
from amr.formats.framing import Layout, recut
from amr.formats.table import Table
from amr.formats.table_header import TableOptions
from amr.readers.base import TextReader
from amr.readers.lines import by_line
from amr.readers.pieces import Text
from amr.readers.unread import Unread

Locate = Callable[[int], Origin]

_TABLE_SLICE = 24 * KIB


@dataclass(frozen=True)
class JsonLines(TextReader):
    """Yields a value of this `kind` for each line."""

    kind: Any = Any
    verb = "jsonl"
    preload = ("amr.readers.records",)

    def identity(self) -> object:
        return "JsonLines", function_identity(self.kind)

    @classmethod
    def of(cls, kind: object) -> JsonLines:
        json_records.decoder_for(kind or Any)  # raises now if it cannot decode to this type
        return cls(kind or Any)

    @property
    def builtin(self) -> bool:  # type: ignore[override]
        return self.kind is Any  # a class may run code of its own

    def parse(self, text: Text, origin: Origin, task: Task) -> Iterator[Chunk]:
        decoder = json_records.decoder_for(self.kind)
        for data, locate in by_line(text, origin):
            values = json_records.clean_lines(data, decoder)
            if values is not None:
                yield Chunk(values, locate)
            else:
                yield numbered(json_records.each_line(data, decoder, failing(locate, task)), locate)


def detect_table(head: bytes, document: Unread, options: TableOptions) -> Table:
    tabs = ".tsv" in document.name.lower() or "tab-separated" in document.content_type
    return Table.detect(head, "\t" if tabs else ",", options)


@dataclass(frozen=True)
class Csv(TextReader):
    """Yields a dict for each row."""

    options: TableOptions = field(default_factory=TableOptions)
    verb = "csv"
    preload = ("amr.readers.records",)

    def identity(self) -> object:
        return "Csv", self.options.separator, self.options.header_row

    def layout(self, head: bytes, document: Unread) -> Layout:
        if not document.location and head.strip() and b"\n" not in head and b"\r" not in head:
            raise InputError("csv() takes whole tables, not lines or names: use files(...).csv()")
        if self.options == TableOptions() and re.match(rb'\s*(?:\[\s*)?\{\s*"[^"]*"\s*:', head):
            raise InputError("this is JSON, not a table; for JSON Lines, use .jsonl()")
        return detect_table(head, document, self.options)

    def checked(self, layout: Layout) -> Layout:
        assert isinstance(layout, Table)
        for name, times in Counter(layout.header).items():
            if times > 1:
                layout.place_of(name)  # which refuses it
        return layout

    def parse(self, text: Text, origin: Origin, task: Task) -> Iterator[Chunk]:
        assert isinstance(text.layout, Table)
        for piece in table_slices(text, origin):
            columns, locate = piece.columns(task)
            rows = len(columns[0]) if columns else 0
            yield Chunk(as_dicts(text.layout.header, columns, rows), locate)


class TableSlice(NamedTuple):
    """Some whole rows of a table."""

    table: Table
    data: bytes
    locate_line: Locate

    def columns(self, task: Task) -> tuple[list[list[str]], Locate]:
        locate = self.locate_line
        columns, lines = self.table.columns(self.data, failing(locate, task))
        return columns, functools.partial(_locate_row, locate, functools.cache(lines))


def table_slices(text: Text, origin: Origin, size: int = _TABLE_SLICE) -> Iterator[TableSlice]:
    table, data = text.layout, text.data
    assert isinstance(table, Table)
    blocks = (data[at : at + size] for at in range(0, len(data), size))
    for rows, locate in by_line(text, origin, recut(blocks, table.last_cut)):
        yield TableSlice(table, rows, locate)


def _locate_row(locate: Locate, lines: Callable[[], Sequence[int]], index: int) -> Origin:
    return locate(lines()[index])


def failing(locate: Locate, task: Task) -> Callable[[int, InputError], None]:
    """A function that fails the record on the line with a given index."""
    return lambda index, error: task.fail(locate(index), error)


def numbered(values: Iterable[tuple[int, Any]], locate: Locate) -> Chunk:
    """A chunk of values that come with the index of their line."""
    pairs = list(values)
    return Chunk([value for _, value in pairs], lambda index: locate(pairs[index][0]))
