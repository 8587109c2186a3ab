"""Some fields of a Parquet file's rows, as columns."""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterator
from typing import Any
from uuid import UUID

from amr.counting.json_columns import rows_with
from amr.engine.task.chunks import Chunk, Origin, as_dicts
from amr.engine.task.task import Task
from amr.errors import InputError
from amr.formats.json_paths import MISSING, not_found, paths_in
from amr.readers import parquet
from amr.readers.records import Locate


def parquet_columns(
    paths: tuple[str, ...], piece: object, origin: Origin, found: set[str], task: Task
) -> Iterator[tuple[list[list[Any]], Locate]]:
    """As `json_columns`. A column is found in any letter case, and a path may lead into one."""
    spelled: dict[str, str] = {}

    def choose(present: list[str]) -> list[str]:
        names = {path: _column_for(path, present) for path in paths}
        if missing := [path for path, name in names.items() if name is None]:
            raise InputError(not_found(missing, present))
        spelled.update({path: name + path[len(name) :] for path, name in names.items() if name})
        return list(dict.fromkeys(filter(None, names.values())))

    for names, count, columns, locate in parquet.batches(piece, origin, choose):
        by_name = dict(zip(names, columns, strict=True))
        if not by_name.keys() >= set(spelled.values()):
            records = as_dicts(names, columns, count)
            rows, locate = rows_with(Chunk(records, locate), tuple(spelled.values()), task)
            by_name = {path: [row[path] for row in rows] for path in spelled.values()}
            found.update(paths_in(records[0]))
        found.update(p for p in paths if any(v is not MISSING for v in by_name[spelled[p]]))
        yield [_with_times_as_text(by_name[spelled[path]]) for path in paths], locate


def _column_for(path: str, present: list[str]) -> str | None:
    for spell in (str, str.lower):
        for name in sorted(present, key=len, reverse=True):
            if f"{spell(path)}.".startswith(f"{spell(name)}."):
                return name
    return None


def _with_times_as_text(values: list[Any]) -> list[Any]:
    first = next((value for value in values if value is not None), None)
    if not isinstance(first, dt.date | dt.time | dt.timedelta | UUID):
        return values
    return [value if value is None else str(value) for value in values]
