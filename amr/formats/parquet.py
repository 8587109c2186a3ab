"""Parquet files, by pyarrow."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import date, datetime, time
from enum import Enum
from importlib.util import find_spec
from typing import Any, BinaryIO
from uuid import UUID

from amr.errors import InputError, UsageError, missing_extra
from amr.formats.output import fields_of

MAGIC = b"PAR1"
_CONVERTED = re.compile(r"(?:^|: )(?:date|time|binary)")  # also inside lists and structs
_ROWS_AT_ONCE = 2048
_GROUP_BYTES, _GROUP_ROWS = 32 << 20, 128 * 1024


def check_installed() -> None:
    if not find_spec("pyarrow"):
        raise missing_extra("Parquet", "parquet")


@contextmanager
def opened(file: BinaryIO) -> Iterator[Any]:
    """pyarrow's reader for a file. Damage, then or later in the block, raises `InputError`."""
    check_installed()
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        yield ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    except (pyarrow.ArrowException, OSError, UnicodeError, OverflowError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise InputError(f"damaged Parquet file ({str(error).strip()})") from None


def columns_of(
    reader: Any, group: int, names: Sequence[str]
) -> Iterator[tuple[int, list[list[Any]]]]:
    """A row group's values, a few rows at a time: how many rows, and a list for each name."""
    for batch in reader.iter_batches(_ROWS_AT_ONCE, [group], list(names), use_threads=False):
        yield batch.num_rows, [_values(batch.column(name), name) for name in names]


def _values(column: Any, name: str) -> list[Any]:
    import pyarrow

    if pyarrow.types.is_timestamp(column.type) and column.type.unit == "ns":
        with suppress(pyarrow.ArrowInvalid):  # or else pyarrow gives pandas' finer datetimes
            column = column.cast(pyarrow.timestamp("us", column.type.tz))
    try:
        return list(column.to_pylist())
    except ValueError as error:
        if not str(error).startswith("Nanosecond"):
            raise
        raise InputError(
            f"column {name!r} has nanoseconds, which Python's times cannot hold; install pandas, "
            "whose times can, or leave the column out with `columns`"
        ) from None


class Writer:
    """Writes records whose columns and types are known only at the end, as when the first are null.

    Until then, they wait in a temporary file. Everything here blocks.
    """

    def __init__(self) -> None:
        self._spool = tempfile.TemporaryFile(prefix="amr-")  # noqa: SIM115
        self._sizes: list[int] = []
        self._schema: Any = None

    def add(self, records: Sequence[object]) -> None:
        import pyarrow

        if not records:
            return
        rows = records if set(map(type, records)) == {dict} else list(map(_as_row, records))
        with _explaining():
            try:
                array = pyarrow.array(rows)
            except (pyarrow.ArrowInvalid, pyarrow.ArrowNotImplementedError):
                array = pyarrow.array(list(map(_as_plain_data, rows)))
            table = pyarrow.Table.from_struct_array(array)
            schemas = [self._schema or table.schema, table.schema]
            _refuse_changed_values(table, rows, schemas[0])
            self._schema = pyarrow.unify_schemas(schemas, promote_options="permissive")
        start = self._spool.tell()
        with pyarrow.ipc.new_stream(self._spool, table.schema) as stream:
            stream.write_table(table)
        self._sizes.append(self._spool.tell() - start)

    def finish(self, path: str) -> None:
        import pyarrow
        from pyarrow.parquet import ParquetWriter

        schema, held = self._schema or pyarrow.schema([]), list[Any]()
        self._spool.seek(0)
        with (
            _explaining(),
            open(path, "wb") as file,
            ParquetWriter(file, schema, compression="zstd") as writer,
        ):
            rows = size = 0
            for place, length in enumerate(self._sizes, 1):
                table = pyarrow.ipc.open_stream(self._spool.read(length)).read_all()
                held.append(_conformed(table, schema))
                rows, size = rows + table.num_rows, size + length
                if rows >= _GROUP_ROWS or size >= _GROUP_BYTES or place == len(self._sizes):
                    writer.write_table(pyarrow.concat_tables(held))
                    held, rows, size = [], 0, 0

    def close(self) -> None:
        self._spool.close()


def _refuse_changed_values(table: Any, rows: Sequence[Any], earlier: Any) -> None:
    """pyarrow would silently make a date of a datetime, drop a zone, or make bytes of text."""
    for field in table.schema:
        kind = str(field.type)
        before = str(earlier.field(field.name).type) if field.name in earlier.names else kind
        if (
            kind != before
            and kind.replace("binary", "string") == before.replace("binary", "string")
        ) or (
            _CONVERTED.search(kind)
            and not all(
                map(_is_kept, (row.get(field.name) for row in rows), table[field.name].to_pylist())
            )
        ):
            raise UsageError(
                f"these records cannot be written as Parquet: {field.name!r} would change as "
                f"{kind}; give a column one type, and its times either all a zone or none"
            )


def _is_kept(value: Any, stored: Any) -> bool:
    value = _as_plain_data(value)
    if isinstance(value, dict):
        return all(_is_kept(inner, stored.get(name)) for name, inner in value.items())
    if isinstance(value, list):
        return all(map(_is_kept, value, stored))
    if isinstance(value, datetime) and isinstance(stored, datetime):
        return (value.tzinfo is None) == (stored.tzinfo is None)
    return not isinstance(stored, bytes | date | time) or bool(value == stored)


def _conformed(table: Any, schema: Any) -> Any:
    import pyarrow

    if table.schema == schema:
        return table
    columns = [
        table[field.name].cast(field.type)
        if field.name in table.column_names
        else pyarrow.nulls(table.num_rows, field.type)
        for field in schema
    ]
    return pyarrow.table(columns, schema=schema)


@contextmanager
def _explaining() -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, OverflowError) as error:
        if isinstance(error, OSError):
            raise
        raise UsageError(f"these records cannot be written as Parquet: {error}") from None


def _as_row(record: Any) -> dict[str, Any]:
    """A tuple's columns are named by their places, and a single value's is `value`."""
    if (fields := _named_fields(record)) is not None:
        return dict(fields)
    if isinstance(record, tuple | list):
        return {f"column_{place}": value for place, value in enumerate(record)}
    return {"value": record}


def _named_fields(value: Any) -> Mapping[str, Any] | None:
    return value.model_dump() if hasattr(value, "model_dump") else fields_of(value)


def _as_plain_data(value: Any) -> Any:
    if (fields := _named_fields(value)) is not None:
        return {name: _as_plain_data(inner) for name, inner in fields.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return list(map(_as_plain_data, value))
    if isinstance(value, UUID):
        return str(value)
    return value.value if isinstance(value, Enum) else value
