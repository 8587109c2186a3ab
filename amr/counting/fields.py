"""The reader behind `amr count`: JSON, Parquet or a table in, tallies of counts or sums out."""

from __future__ import annotations

import functools
import io
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, product
from typing import Any, cast

from amr.arrays import worth_numpy
from amr.common import scratch
from amr.common.checks import KIB
from amr.common.packed import Tally
from amr.counting import field_values
from amr.counting.amounts import UNIT, amount, column_mark, currencies_in, packed
from amr.counting.json_columns import json_columns
from amr.counting.parquet_columns import parquet_columns
from amr.engine.task.chunks import Chunk, Origin, add_up, column
from amr.engine.task.order import Span
from amr.engine.task.parts import Part
from amr.engine.task.task import Task
from amr.errors import InputError
from amr.formats import framing, json_records
from amr.formats.framing import Layout
from amr.formats.json_paths import MISSING, not_found
from amr.formats.table import Table
from amr.formats.table_header import TableOptions
from amr.readers import parquet, pieces
from amr.readers.base import Dividing, TextReader
from amr.readers.pieces import Text
from amr.readers.records import detect_table, failing, table_slices
from amr.readers.unread import Unread
from amr.storage.blobs import UNKNOWN, InMemory, LocalFile, StandardInput

FOUND = "found:"
"""A counter for each field that was asked for, or that some record has in place of one."""
CURRENCIES = "currencies of "
"""With a summed field's name after it: the topic of the notes on its currency signs."""
_SIMPLE = {str, int, type(None), type(MISSING)}
_SLICE = 256 * KIB


@dataclass(frozen=True)
class FieldTotals(TextReader):
    """Groups records by the fields in `keys`, and counts them or adds up those in `summed`.

    A key's sums, and with `also_counts` its count, are `packed` into one total.
    """

    keys: tuple[str, ...]
    summed: tuple[str, ...] = ()
    options: TableOptions = field(default_factory=TableOptions)
    decimal_mark: str | None = None
    also_counts: bool = False
    verb = "count"
    preload = ("amr.counting.fields",)

    def identity(self) -> object:
        table = self.options.separator, self.options.header_row, self.decimal_mark
        summed = (self.summed, self.also_counts) if self.width > 1 else "".join(self.summed) or None
        return "FieldTotals", self.keys, summed, *table

    @property
    def width(self) -> int:
        """How many sums a total holds."""
        return len(self.summed) + (self.also_counts and bool(self.summed))

    @property
    def paths(self) -> tuple[str, ...]:
        return *self.keys, *self.summed

    @property
    def reads_again(self) -> bool:
        return bool(self.summed and not self.decimal_mark)

    def divides(self, document: Unread) -> bool:
        return document.likely_kind != "parquet" or parquet.is_divisible(document)

    def divide(self, document: Unread, spans: list[Span], how: Dividing) -> Iterator[Part]:
        if document.likely_kind == "parquet":
            yield from parquet.row_groups(document, spans)
            return
        if self.reads_again and document.blob.size == UNKNOWN:
            document = _rereadable(document, how)
        yield from super().divide(document, spans, how)

    def layout(self, head: bytes, document: Unread) -> Layout:
        suffix = re.search(r"(?i)\.(jsonl?|ndjson|csv|tsv)(?:\.\w{2,3})?$", document.name)
        kind = suffix[1].lower() if suffix else ""
        is_table = kind in ("csv", "tsv") or (not kind and self.options != TableOptions())
        if not is_table and json_records.goes_on_in_lines(head):
            return framing.Lines()
        if is_table or not (kind or head.lstrip()[:1] in b"[{"):
            return detect_table(head, document, self.options)
        return framing.Lines() if json_records.is_laid_out_in_lines(head) else Layout()

    def checked(self, layout: Layout) -> Layout:
        if not isinstance(layout, Table) or not layout.header:
            return layout
        if missing := [path for path in self.paths if layout.place_of(path) is None]:
            message = not_found(missing, layout.header)
            hint = ". If those are not the header's, pass --header-row or --separator"
            raise InputError(message if message.endswith("?") else message + hint)
        return layout

    def read(self, piece: object, origin: Origin, task: Task) -> Iterator[Chunk]:
        is_parquet = isinstance(piece, Unread) and piece.likely_kind == "parquet"
        if not (is_parquet or isinstance(piece, parquet.RowGroups)):
            yield from super().read(piece, origin, task)
            return
        totals, found = _Totals(self), set[str]()
        for columns, locate in parquet_columns(self.paths, piece, origin, found, task):
            totals.add(columns, partial(_json_amount, self.decimal_mark), failing(locate, task))
        _note_findings(found, totals, origin, task)
        yield Chunk(totals.tally(), lambda _: origin)

    def parse(self, text: Text, origin: Origin, task: Task) -> Iterator[Chunk]:
        totals, found = _Totals(self), set[str]()
        tallies = []
        if not isinstance(text.layout, Table):
            amount_of = partial(_json_amount, self.decimal_mark)
            for columns, locate in json_columns(self.paths, text, origin, found, task):
                totals.add(columns, amount_of, failing(locate, task))
        elif text.layout.header:
            found.update(self.paths)
            tallies = self._add_table(text, text.layout, origin, totals, task)
        _note_findings(found, totals, origin, task)
        for tally in (*tallies, totals.tally()):
            yield Chunk(tally, lambda _: origin)

    def _add_table(
        self, text: Text, table: Table, origin: Origin, totals: _Totals, task: Task
    ) -> list[Tally]:
        """Regular rows go into the tallies that it returns, and others into `totals`."""
        places = [table.place_of(path) or 0 for path in self.paths]

        @functools.cache
        def mark(path: str) -> str:
            assert self.decimal_mark or text.document
            return self.decimal_mark or _mark_in(self, path, text.document, table.separator)

        def amount_of(path: str, value: object) -> int:
            return amount(value, partial(mark, path))

        bulk = None
        if worth_numpy(len(text.data) // 8):
            from amr.counting.table_totals import SummedColumn, TableTotals

            marks = (partial(mark, path) for path in self.summed)
            summed = list(map(SummedColumn, places[len(self.keys) :], marks))
            bulk = TableTotals(table, places[: len(self.keys)], summed, self.also_counts)
        for piece in table_slices(text, origin, _SLICE):
            if not (bulk and bulk.add(piece.data)):
                columns, locate = piece.columns(task)
                wanted = [field_values.trimmed(columns[place]) for place in places]
                totals.add(wanted, amount_of, failing(locate, task))
        return bulk.tallies() if bulk else []


def _note_findings(found: set[str], totals: _Totals, origin: Origin, task: Task) -> None:
    task.increments += [(FOUND + path, 1) for path in found]
    task.credit(Chunk((), lambda _: origin))
    for path, sign in totals.currencies:
        task.note(origin, CURRENCIES + path, sign)


def _json_amount(decimal_mark: str | None, path: str, value: object) -> int:
    return amount(value, lambda: decimal_mark or ("" if "," in str(value) else "."))


@functools.lru_cache(64)
def _mark_in(reader: FieldTotals, path: str, document: Unread, separator: str) -> str:
    """The decimal mark of a summed column, from as much of the document as it takes."""
    first_rows: list[str] = []

    def slices() -> Iterator[list[str]]:
        with suppress(InputError):  # whoever reads that far will name the fault
            for text in pieces.texts(document, reader, lambda _: None, lambda: _SLICE):
                if isinstance(table := text.layout, Table) and text.data and table.header:
                    columns, _ = table.columns(text.data, lambda *_: None)
                    if not first_rows:
                        first_rows.extend(cell for cells in columns for cell in cells[:200])
                    yield columns[table.place_of(path) or 0]

    return column_mark(slices(), separator, first_rows)


def _rereadable(document: Unread, how: Dividing) -> Unread:
    """A pipe's contents in a file, unless they are JSON, which is never read again."""
    pipe = cast(io.BufferedReader, document.blob.open())
    if pipe.peek(1).lstrip()[:1] == b"{":
        return document._replace(blob=StandardInput(UNKNOWN, pipe))
    with pipe, scratch.explaining_full_disk():
        if not how.new_path:  # on a cluster, whose workers would not see the file
            return document._replace(blob=InMemory(pipe.read()))
        with open(path := how.new_path(), "xb", opener=scratch.private) as file:
            shutil.copyfileobj(pipe, file)
            return document._replace(blob=LocalFile(path, file.tell()))


class _Totals:
    """Counts or sums by key, for one piece of a document. Sums are in units of 1/UNIT."""

    def __init__(self, grouping: FieldTotals) -> None:
        self.currencies: set[tuple[str, str]] = set()
        """Each summed field with each sign that it holds."""
        self._keys, self._sums = len(grouping.keys), grouping.summed
        self._count = [UNIT] * (grouping.width - len(grouping.summed))
        self._whole: Counter[Any] = Counter()
        """Whole numbers, by keys that are not text yet."""
        self._exact: Counter[Any] = Counter()

    def add(
        self,
        columns: list[list[Any]],
        amount_of: Callable[[str, Any], int],
        on_error: Callable[[int, InputError], None],
    ) -> None:
        """Add records, given as the keys' columns and then any columns to be summed."""
        if self._add_quickly(columns):
            return
        for path, cells in zip(self._sums, columns[self._keys :], strict=True):
            self.currencies.update((path, sign) for sign in currencies_in(cells))
        for index, values in enumerate(zip(*columns, strict=True)):
            try:
                amounts = map(amount_of, self._sums, values[self._keys :])
                units = packed([*amounts, *self._count]) if self._sums else 1
                texts = list(map(field_values.key_texts, values[: self._keys]))
                field_values.refuse_many_combinations(texts)
            except (InputError, RecursionError) as error:
                on_error(index, InputError(str(error)))
                continue
            for key in texts[0] if len(texts) == 1 else product(*texts):
                self._exact[key] += units

    def tally(self) -> Tally:
        """The totals so far. A key may come more than once."""
        rows = [*self._whole, *self._exact]
        keys = [rows] if self._keys == 1 else [column(rows, n) for n in range(self._keys)]
        scale = UNIT if self._sums else 1
        totals = chain(map(scale.__mul__, self._whole.values()), self._exact.values())
        lines = field_values.key_lines(list(map(_as_texts, keys)))
        return Tally.of(zip(lines, totals, strict=True))

    def _add_quickly(self, columns: list[list[Any]]) -> bool:
        """Add in bulk, if keys are plain and numbers whole; otherwise return False."""
        keys, amounts = columns[: self._keys], columns[-1]
        if not all(set(map(type, values)) <= _SIMPLE for values in keys):
            return False
        if not self._sums:
            self._whole.update(_rows(keys))
            return True
        if len(self._sums) > 1 or self._count:
            return False
        kinds = set(map(type, amounts))
        if kinds == {str} and all(map(str.isdecimal, amounts)) and max(map(len, amounts)) < 99:
            amounts = list(map(int, amounts))
        elif kinds != {int}:
            return False
        add_up(self._whole, _rows(keys), amounts)
        return True


def _rows(columns: list[list[Any]]) -> list[Any]:
    return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))


def _as_texts(values: list[Any]) -> list[str]:
    plain = set(map(type, values)) == {str} and "".join(values).isprintable()
    return values if plain else list(map(field_values.key_text, values))
