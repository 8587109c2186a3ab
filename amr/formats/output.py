"""Records as the bytes of a file."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Awaitable, Generator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from types import SimpleNamespace
from typing import Any

from amr.common.packed import Tally
from amr.common.read_ahead import refuse_table
from amr.common.records import field_names
from amr.errors import UsageError
from amr.report import brief

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?")
_SURROGATES = "backslashreplace"  # half a pair has no UTF-8, and is not just dropped
_ROW_BREAKERS = str.maketrans({"\t": r"\t", "\n": r"\n", "\r": r"\r"})


class Encoder:
    """Turns lists of records into the bytes of one file.

    With `columns`, records are tuples that go by those names.
    """

    def __init__(self, columns: Sequence[str] | None = None) -> None:
        self.columns = columns

    def encode(self, records: Sequence[object]) -> bytes:
        raise NotImplementedError

    def end(self) -> bytes:
        return b""


class Chart(Encoder):
    """An encoder that draws all its rows at the end, over a caption.

    Each row is some text, and then some numbers.
    """

    def __init__(self, columns: Sequence[str]) -> None:
        super().__init__(columns)
        self.rows: list[Any] = []
        self.caption = ""

    def encode(self, records: Sequence[Any]) -> bytes:
        self.rows += records
        return b""


class JsonLines(Encoder):
    """One JSON value a line."""

    def encode(self, records: Sequence[Any]) -> bytes:
        from amr.formats.json_output import encode_lines  # msgspec takes time to import

        if self.columns:
            records = [dict(zip(self.columns, record, strict=True)) for record in records]
        return encode_lines(records)


class JsonArray(JsonLines):
    """One JSON array of all the records."""

    _opened = False

    def encode(self, records: Sequence[object]) -> bytes:
        if not records:
            return b""
        lead, self._opened = b",\n" if self._opened else b"[\n", True
        return lead + super().encode(records)[:-1].replace(b"\n", b",\n")

    def end(self) -> bytes:
        return b"\n]\n" if self._opened else b"[]\n"


class Text(Encoder):
    """One record a line."""

    def encode(self, records: Sequence[object]) -> bytes:
        return "".join(f"{_as_text(record)}\n" for record in records).encode(errors=_SURROGATES)


class PlainTabs(Encoder):
    """Tab-separated rows for `cut`, `sort` and `awk`: no header and no quoting."""

    def encode(self, records: Sequence[Any]) -> bytes:
        if isinstance(records, Tally):  # no word holds a tab
            return records.text.replace(b"%", b"%%").replace(b"\n", b"\t%d\n") % (*records.counts,)
        width = len(self.columns or ())
        line = "\t".join(["%s"] * width) + "\n"
        cells = tuple(chain.from_iterable(records))
        text = line * len(records) % cells
        if text.count("\t") + text.count("\n") != len(cells) or "\r" in text:
            text = line * len(records) % tuple(str(c).translate(_ROW_BREAKERS) for c in cells)
        return text.encode(errors=_SURROGATES)


class Csv(Encoder):
    """CSV, with a header from the first record's field names, if it has any."""

    delimiter = ","
    _started = False

    def encode(self, records: Sequence[object]) -> bytes:
        rows = list(map(self._row, records))
        if not self._started and (rows or self.columns):
            self._started = True
            rows = [self.columns, *rows] if self.columns else rows
        text = io.StringIO()
        # The csv module quotes only the line endings that it writes, so have it write both.
        writer = csv.writer(_LfLines(text), delimiter=self.delimiter, lineterminator="\r\n")
        writer.writerows(map(_cell, row) for row in rows)
        return text.getvalue().encode(errors=_SURROGATES)

    def end(self) -> bytes:
        return self.encode([])

    def _row(self, record: Any) -> Sequence[Any]:
        if type(record) in (tuple, list):
            return record  # type: ignore[no-any-return]
        fields = fields_of(record)
        if fields is None:
            is_array = getattr(record, "ndim", 0) == 1
            return list(record) if is_array or isinstance(record, tuple | list) else [record]
        self.columns = self.columns or list(fields)
        if extra := fields.keys() - self.columns:
            raise UsageError(
                f"{brief(record)} has fields that the header, from the first record, lacks: {extra}"
            )
        return [fields.get(column) for column in self.columns]


class Tsv(Csv):
    """CSV's rules, with tabs."""

    delimiter = "\t"


class _LfLines:
    def __init__(self, text: io.StringIO) -> None:
        self._text = text

    def write(self, line: str) -> None:
        self._text.write(line[:-2] + "\n")


def fields_of(record: Any) -> Mapping[str, Any] | None:
    if isinstance(record, Mapping):
        return record
    if hasattr(record, "model_dump") or hasattr(record, "iloc"):  # pydantic's, or a pandas row
        refuse_table(record, "a record")
        dump = getattr(record, "model_dump", None)
        return dict(dump(mode="json") if dump else record)
    if isinstance(record, SimpleNamespace):
        return vars(record)
    names = field_names(type(record)) or getattr(record, "_fields", None)  # as a database's row has
    return {name: getattr(record, name) for name in names} if names else None


def _cell(value: object) -> Any:
    """A value for a cell. A leading apostrophe keeps a spreadsheet from running it as a formula."""
    if value is None or type(value) in (int, float):
        return value
    if type(value) is not str and (
        isinstance(value, list)
        or bool(getattr(value, "ndim", None))
        or fields_of(value) is not None
    ):
        with suppress(TypeError, ValueError):
            return json.dumps(value, ensure_ascii=False, default=_in_a_cell)
    text = _as_text(value)
    return "'" + text if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def _in_a_cell(value: object) -> Any:
    fields = fields_of(value)
    if fields is not None:
        return dict(fields)
    return value.tolist() if hasattr(value, "tolist") else _as_text(value)


def _as_text(value: object) -> str:
    kind = type(value)
    if kind.__str__ is object.__str__ and (
        kind.__repr__ is object.__repr__ or isinstance(value, Awaitable | Generator)
    ):
        raise UsageError(
            f"a {kind.__name__} has no text to write; map each record to a dict, tuple or string"
        )
    return str(value)


BY_SUFFIX: dict[str, type[Encoder]] = {
    "jsonl": JsonLines,
    "ndjson": JsonLines,
    "json": JsonArray,
    "csv": Csv,
    "tsv": Tsv,
    "txt": Text,
}
