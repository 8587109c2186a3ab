"""The format behind `amr count`: JSON or a table in, (key, count or sum) pairs out."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product
from math import prod
from operator import attrgetter
from typing import Any

import msgspec

from amr.engine.keys import column
from amr.engine.parts import Chunk, Origin
from amr.engine.reducers.by_key import add_up
from amr.engine.task import Task
from amr.errors import InputError
from amr.flow.document import Raw
from amr.flow.pieces import Text
from amr.flow.reading import Format, by_line, line_locator
from amr.flow.records import Locate, detect_table, failing, numbered, table_columns
from amr.formats import fields, framing, json_records
from amr.formats.fields import MISSING
from amr.formats.framing import Layout
from amr.formats.table import Table
from amr.report import brief

FOUND = "found:"
"""A counter for each field that was asked for, or that some record has in place of one."""
_SIMPLE = {str, int, type(None), type(MISSING)}
_MOST_LISTED = 60
_MOST_COMBINATIONS = 100_000

Columns = tuple[list[list[Any]], Locate]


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
        if kind in ("csv", "tsv") or not (kind or head.lstrip()[:1] in b"[{"):
            table = detect_table(head, raw, self.paths)
            missing = [path for path in self.paths if _place_in(table.header, path) is None]
            if missing and table.header:
                raise InputError(not_found(missing, table.header))
            return table
        return framing.Lines() if json_records.is_laid_out_in_lines(head) else Layout()

    def parse(self, text: Text, origin: Origin, task: Task) -> Iterator[Chunk]:
        found: set[str] = set()
        read, amount_of = self._json_columns, functools.partial(fields.amount)
        if isinstance(table := text.layout, Table):
            place = _place_in(table.header, self.paths[-1])
            mark = "" if place is None else table.decimal_marks[place]
            read = self._table_columns
            amount_of = functools.partial(
                fields.amount, delimiter=table.delimiter, decimal_mark=mark
            )
        totals: Counter[Any] = Counter()
        exact: Counter[Any] = Counter()
        for columns, locate in read(text, origin, found, task):
            for path, values in zip(self.paths, columns, strict=True):
                if path not in found and any(value is not MISSING for value in values):
                    found.add(path)
            if not self._add_quickly(columns, totals):
                self._add_each(columns, amount_of, exact, failing(locate, task))
        task.increments += [(FOUND + path, 1) for path in found]
        task.credit(Chunk((), lambda _: origin))
        scale = fields.UNIT if self.summed else 1
        pairs = zip(self._as_text(list(totals)), map(scale.__mul__, totals.values()), strict=True)
        yield Chunk([*pairs, *exact.items()], lambda _: origin)

    def _add_quickly(self, columns: list[list[Any]], totals: Counter[Any]) -> bool:
        """For plain keys and whole numbers, which need no look at each record."""
        key_columns = columns[: len(self.keys)]
        if not all(set(map(type, values)) <= _SIMPLE for values in key_columns):
            return False
        keys = key_columns[0] if len(key_columns) == 1 else zip(*key_columns, strict=True)
        if not self.summed:
            totals.update(keys)
            return True
        amounts = columns[-1]
        kinds = set(map(type, amounts))
        if kinds == {str} and all(map(str.isdecimal, amounts)) and max(map(len, amounts)) < 99:
            amounts = list(map(int, amounts))
        elif kinds != {int}:
            return False
        add_up(totals, keys if isinstance(keys, list) else list(keys), amounts)
        return True

    def _add_each(
        self,
        columns: list[list[Any]],
        amount_of: Callable[[Any], int],
        totals: Counter[Any],
        on_error: Callable[[int, InputError], None],
    ) -> None:
        for index, values in enumerate(zip(*columns, strict=True)):
            try:
                amount = amount_of(values[-1]) if self.summed else 1
                texts = list(map(fields.key_texts, values[: len(self.keys)]))
                if len(texts) > 1 and prod(map(len, texts)) > _MOST_COMBINATIONS:
                    raise InputError(f"its lists make over {_MOST_COMBINATIONS:,} keys")
            except (InputError, RecursionError) as error:
                on_error(index, InputError(str(error)))
                continue
            for key in texts[0] if len(texts) == 1 else product(*texts):
                totals[key] += amount

    def _as_text(self, keys: list[Any]) -> Sequence[Any]:
        def texts(values: list[Any]) -> list[str]:
            plain = set(map(type, values)) == {str} and "".join(values).isprintable()
            return values if plain else list(map(fields.key_text, values))

        if len(self.keys) == 1:
            return texts(keys)
        return list(zip(*(texts(column(keys, n)) for n in range(len(self.keys))), strict=True))

    def _table_columns(
        self, text: Text, origin: Origin, found: set[str], task: Task
    ) -> Iterator[Columns]:
        assert isinstance(text.layout, Table)
        header = text.layout.header
        if header:
            places = [_place_in(header, path) or 0 for path in self.paths]
            found.update(self.paths)
            for columns, locate in table_columns(text, origin, task):
                yield [fields.trimmed(columns[place]) for place in places], locate

    def _json_columns(
        self, text: Text, origin: Origin, found: set[str], task: Task
    ) -> Iterator[Columns]:
        in_lines = text.layout.seekable
        whole = [(text.data, line_locator(text, origin))]
        for data, locate in by_line(text, origin) if in_lines else whole:

            def read_each(data: bytes = data, locate: Locate = locate) -> Chunk:
                on_error = failing(locate, task)
                if in_lines:
                    return numbered(json_records.each_line(data, _ANY, on_error), locate)
                return numbered(json_records.each_value(data, on_error), locate)

            columns = self._project(data, in_lines)
            if columns is None:
                records, locate = _objects(read_each(), task)
                columns = [[fields.look_up(r, path) for r in records] for path in self.paths]
            elif not in_lines:
                locate = functools.partial(_locate_in, functools.cache(read_each))
            yield columns, locate
            if not found.issuperset(self.paths) and len(found) < 200:
                sample = json_records.each_value(data[:65536], lambda *_: None)
                found.update(path for _, r in islice(sample, 20) for path in fields.paths_in(r))

    def _project(self, data: bytes, in_lines: bool) -> list[list[Any]] | None:
        """Decode only the fields asked for. None if the records are not that regular."""
        if not (projection := _projection(self.paths)):
            return None
        decoder, getters = projection
        if in_lines:
            records = json_records.clean_lines(data, decoder)
        else:
            records = json_records.clean_document(data, list[decoder.type])  # type: ignore[name-defined]
        if records is None:
            return None
        columns = [list(map(get, records)) for get in getters]
        for path, values in zip(self.paths, columns, strict=True):
            if (
                "." in path
                and type(MISSING) in set(map(type, values))
                and f'{path[path.rindex(".") :]}"'.encode() in data
            ):
                return None  # the dot may be part of a name
        return columns


_ANY = msgspec.json.Decoder()


@functools.lru_cache(8)
def _projection(paths: tuple[str, ...]) -> tuple[msgspec.json.Decoder[Any], list[Any]] | None:
    found = fields.projection(paths)
    return found and (msgspec.json.Decoder(found[0]), list(map(attrgetter, found[1])))


def not_found(missing: Sequence[str], present: Sequence[str]) -> str:
    listed = ", ".join(present[:_MOST_LISTED]) + ", ..." * (len(present) > _MOST_LISTED)
    return f"no record has {' or '.join(map(repr, missing))}; the fields are: {listed}"


def _locate_in(chunk: Callable[[], Chunk], index: int) -> Origin:
    return chunk().locate(index)


def _objects(chunk: Chunk, task: Task) -> Chunk:
    kept = []
    for index, record in enumerate(chunk.records):
        if isinstance(record, dict):
            kept.append(index)
        else:
            task.fail(chunk.locate(index), InputError(f"{brief(record)} is not a JSON object"))
    return chunk.select(kept)


def _place_in(header: Sequence[str], name: str) -> int | None:
    """People type headers in any letter case."""
    if name in header:
        return header.index(name)
    alike = [n for n, title in enumerate(header) if title.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else None
