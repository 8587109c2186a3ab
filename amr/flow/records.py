"""`.jsonl()` and `.csv()`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, repeat
from typing import Any, NamedTuple

import msgspec

from amr.checks import KIB
from amr.engine.parts import Chunk, Origin
from amr.engine.task import Task
from amr.errors import InputError
from amr.flow.document import Raw
from amr.flow.pieces import Text
from amr.flow.reading import Format, by_line
from amr.formats import json_records
from amr.formats.framing import Layout, recut
from amr.formats.table import Table

Locate = Callable[[int], Origin]

_TABLE_SLICE = 64 * KIB  # no less than the head in which the header was found


@dataclass(frozen=True)
class JsonLines(Format):
    kind: Any = Any
    verb = "jsonl"
    preload = ("amr.flow.records",)

    @classmethod
    def of(cls, kind: Any) -> JsonLines:
        msgspec.json.Decoder(kind or Any)  # raises now if it cannot decode to this type
        return cls(kind or Any)

    @property
    def builtin(self) -> bool:  # type: ignore[override]
        return self.kind is Any  # a class may run code of its own

    def parse(self, text: Text, origin: Origin, task: Task) -> Iterator[Chunk]:
        decoder = msgspec.json.Decoder(self.kind)
        for data, locate in by_line(text, origin):
            values = json_records.clean_lines(data, decoder)
            if values is not None:
                yield Chunk(values, locate)
            else:
                yield numbered(json_records.each_line(data, decoder, failing(locate, task)), locate)


def detect_table(head: bytes, raw: Raw, wanted: Sequence[str] = ()) -> Table:
    tabs = ".tsv" in raw.name.lower() or "tab-separated" in raw.content_type
    return Table.detect(head, "\t" if tabs else ",", wanted)


class Csv(Format):
    verb = "csv"
    preload = ("amr.flow.records",)

    def layout(self, head: bytes, raw: Raw) -> Layout:
        if not raw.location and head.strip() and b"\n" not in head and b"\r" not in head:
            raise InputError("csv() takes whole tables, not lines or names: use files(...).csv()")
        return detect_table(head, raw)

    def parse(self, text: Text, origin: Origin, task: Task) -> Iterator[Chunk]:
        assert isinstance(text.layout, Table)
        for piece in table_slices(text, origin):
            columns, locate = piece.columns(task)
            rows = zip(*columns, strict=True)
            yield Chunk(list(map(dict, map(zip, repeat(text.layout.header), rows))), locate)


class TableSlice(NamedTuple):
    table: Table
    data: bytes
    skip: int
    locate_line: Locate

    def columns(self, task: Task) -> tuple[list[list[str]], Locate]:
        locate = self.locate_line
        columns, lines = self.table.columns(self.data, self.skip, failing(locate, task))
        return columns, functools.partial(_locate_row, locate, functools.cache(lines))


def table_slices(text: Text, origin: Origin, size: int = _TABLE_SLICE) -> Iterator[TableSlice]:
    table, data = text.layout, text.data
    assert isinstance(table, Table)
    bounds = pairwise([0, *range(_TABLE_SLICE, len(data), size), len(data)])
    skip = table.skip * text.at_start
    for rows, locate in by_line(
        text, origin, recut((data[a:b] for a, b in bounds), table.last_cut)
    ):
        yield TableSlice(table, rows, skip, locate)
        skip = 0


def _locate_row(locate: Locate, lines: Callable[[], Sequence[int]], index: int) -> Origin:
    return locate(lines()[index])


def failing(locate: Locate, task: Task) -> Callable[[int, InputError], None]:
    return lambda index, error: task.fail(locate(index), error)


def numbered(values: Iterable[tuple[int, Any]], locate: Locate) -> Chunk:
    """From values that come with the index of their line."""
    pairs = list(values)
    return Chunk([value for _, value in pairs], lambda index: locate(pairs[index][0]))
