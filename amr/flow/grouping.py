"""The format behind `amr count`: JSON or a table in, tallies of counts or sums out."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, product
from typing import Any

from amr.checks import KIB
from amr.engine.keys import column
from amr.engine.parts import Chunk, Origin
from amr.engine.reducers.by_key import add_up
from amr.engine.task import Task
from amr.errors import InputError
from amr.flow.document import Raw
from amr.flow.json_columns import json_columns
from amr.flow.pieces import Text
from amr.flow.reading import Format
from amr.flow.records import detect_table, failing, table_slices
from amr.formats import fields, framing, json_records, worth_numpy
from amr.formats.fields import MISSING
from amr.formats.framing import Layout
from amr.formats.table import Table
from amr.formats.tally import Tally

FOUND = "found:"
"""A counter for each field that was asked for, or that some record has in place of one."""
_SIMPLE = {str, int, type(None), type(MISSING)}
_MOST_LISTED = 60

_SLICE = 256 * KIB


@dataclass(frozen=True)
class Grouping(Format):
    keys: tuple[str, ...]
    summed: str | None = None
    verb = "count"
    preload = ("amr.flow.grouping",)

    @property
    def paths(self) -> tuple[str, ...]:
        return (*self.keys, self.summed) if self.summed else self.keys

    def layout(self, head: bytes, raw: Raw) -> Layout:
        suffix = re.search(r"(?i)\.(jsonl?|ndjson|csv|tsv)(?:\.\w{2,3})?$", raw.name)
        kind = suffix[1].lower() if suffix else ""
        if kind not in ("csv", "tsv") and json_records.goes_on_in_lines(head):
            return framing.Lines()
        if kind in ("csv", "tsv") or not (kind or head.lstrip()[:1] in b"[{"):
            table = detect_table(head, raw, self.paths)
            missing = [path for path in self.paths if table.place_of(path) is None]
            if missing and table.header:
                raise InputError(not_found(missing, table.header))
            return table
        return framing.Lines() if json_records.is_laid_out_in_lines(head) else Layout()

    def parse(self, text: Text, origin: Origin, task: Task) -> Iterator[Chunk]:
        totals, found = _Totals(len(self.keys), bool(self.summed)), set[str]()
        tallies = []
        if not isinstance(text.layout, Table):
            for columns, locate in json_columns(self.paths, text, origin, found, task):
                totals.add(columns, fields.amount, failing(locate, task))
        elif text.layout.header:
            found.update(self.paths)
            tallies = self._add_table(text, text.layout, origin, totals, task)
        task.increments += [(FOUND + path, 1) for path in found]
        task.credit(Chunk((), lambda _: origin))
        for tally in (*tallies, totals.tally()):
            yield Chunk(tally, lambda _: origin)

    def _add_table(
        self, text: Text, table: Table, origin: Origin, totals: _Totals, task: Task
    ) -> list[Tally]:
        """Regular rows go into the tallies that it returns, and others into `totals`."""
        places = [table.place_of(path) or 0 for path in self.paths]
        mark = table.decimal_marks[places[-1]]
        amount_of = functools.partial(fields.amount, delimiter=table.delimiter, decimal_mark=mark)
        bulk = None
        if worth_numpy(len(text.data) // 8):
            from amr.formats.table_totals import TableTotals

            bulk = TableTotals(table, places[: len(self.keys)], places[-1] if self.summed else None)
        for piece in table_slices(text, origin, _SLICE):
            if piece.skip or not (bulk and bulk.add(piece.data)):
                columns, locate = piece.columns(task)
                wanted = [fields.trimmed(columns[place]) for place in places]
                totals.add(wanted, amount_of, failing(locate, task))
        return bulk.tallies() if bulk else []


class _Totals:
    """Sums are in units of 1/UNIT."""

    def __init__(self, keys: int, sums: bool) -> None:
        self._keys, self._sums = keys, sums
        self._whole: Counter[Any] = Counter()
        """Whole numbers, by keys that are not text yet."""
        self._exact: Counter[Any] = Counter()

    def add(
        self,
        columns: list[list[Any]],
        amount_of: Callable[[Any], int],
        on_error: Callable[[int, InputError], None],
    ) -> None:
        """The keys' columns, then any to be summed."""
        if self._add_quickly(columns):
            return
        for index, values in enumerate(zip(*columns, strict=True)):
            try:
                amount = amount_of(values[-1]) if self._sums else 1
                texts = list(map(fields.key_texts, values[: self._keys]))
                fields.refuse_many_combinations(texts)
            except (InputError, RecursionError) as error:
                on_error(index, InputError(str(error)))
                continue
            for key in texts[0] if len(texts) == 1 else product(*texts):
                self._exact[key] += amount

    def tally(self) -> Tally:
        """A key may come more than once."""
        rows = [*self._whole, *self._exact]
        keys = [rows] if self._keys == 1 else [column(rows, n) for n in range(self._keys)]
        scale = fields.UNIT if self._sums else 1
        totals = chain(map(scale.__mul__, self._whole.values()), self._exact.values())
        lines = fields.key_lines(list(map(_as_texts, keys)))
        return Tally.of(zip(lines, totals, strict=True), wide=self._sums)

    def _add_quickly(self, columns: list[list[Any]]) -> bool:
        """For plain keys and whole numbers, which need no look at each record."""
        keys, amounts = columns[: self._keys], columns[-1]
        if not all(set(map(type, values)) <= _SIMPLE for values in keys):
            return False
        if not self._sums:
            self._whole.update(_rows(keys))
            return True
        kinds = set(map(type, amounts))
        if kinds == {str} and all(map(str.isdecimal, amounts)) and max(map(len, amounts)) < 99:
            amounts = list(map(int, amounts))
        elif kinds != {int}:
            return False
        add_up(self._whole, _rows(keys), amounts)
        return True


def not_found(missing: Sequence[str], present: Sequence[str]) -> str:
    listed = ", ".join(present[:_MOST_LISTED]) + ", ..." * (len(present) > _MOST_LISTED)
    return f"no record has {' or '.join(map(repr, missing))}; the fields are: {listed}"


def _rows(columns: list[list[Any]]) -> list[Any]:
    return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))


def _as_texts(values: list[Any]) -> list[str]:
    plain = set(map(type, values)) == {str} and "".join(values).isprintable()
    return values if plain else list(map(fields.key_text, values))
