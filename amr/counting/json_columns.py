"""Some fields of JSON records, as columns."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from itertools import islice, pairwise, repeat
from operator import attrgetter
from typing import Any

import msgspec

from amr.common.checks import KIB
from amr.counting import field_values
from amr.engine.task.chunks import Chunk, Origin
from amr.engine.task.task import Task
from amr.errors import InputError
from amr.formats import json_records
from amr.formats.json_paths import MISSING, look_up, paths_in
from amr.readers.lines import by_line, line_locator
from amr.readers.pieces import Text
from amr.readers.records import Locate, failing, numbered
from amr.report import brief
from amr.text.words import slices

_SLICE = 128 * KIB
_ANY = msgspec.json.Decoder(float_hook=json_records.exact_number)


def json_columns(
    paths: tuple[str, ...], text: Text, origin: Origin, found: set[str], task: Task
) -> Iterator[tuple[list[list[Any]], Locate]]:
    """A column for each path. `found` gains those that a record has, and some others to suggest."""
    in_lines = text.layout.seekable
    whole = [(text.data, line_locator(text, origin))]
    cut = slices(text.data, _SLICE, whole_lines=True)
    for data, locate in by_line(text, origin, cut) if in_lines else whole:

        def read_each(data: bytes = data, locate: Locate = locate) -> Chunk:
            on_error = failing(locate, task)
            if in_lines:
                return numbered(json_records.each_line(data, _ANY, on_error), locate)
            return numbered(json_records.each_value(data, on_error), locate)

        columns = _project(paths, data, in_lines)
        if columns is None:
            rows, locate = rows_with(read_each(), paths, task)
            columns = [[row[path] for row in rows] for path in paths]
        elif not in_lines:
            locate = functools.partial(_locate_in, functools.cache(read_each))
        for path, values in zip(paths, columns, strict=True):
            if path not in found and any(value is not MISSING for value in values):
                found.add(path)
        yield columns, locate
        if not found.issuperset(paths) and len(found) < 200:
            sample = json_records.each_value(data[:65536], lambda *_: None)
            found.update(path for _, r in islice(sample, 20) for path in paths_in(r))


def _project(paths: tuple[str, ...], data: bytes, in_lines: bool) -> list[list[Any]] | None:
    """Decode only the fields asked for. None if the records are not that regular."""
    if not (projection := _projection(paths)):
        return None
    decoder, getters = projection
    if in_lines:
        records = json_records.clean_lines(data, decoder)
    else:
        records = json_records.clean_document(data, list[decoder.type])  # type: ignore[name-defined]
    if records is None:
        return None
    columns = [list(map(get, records)) for get in getters]
    for path, values in zip(paths, columns, strict=True):
        joined = (".".join(names).encode() for names in pairwise(path.split(".")))
        if "." in path and MISSING in values and any(j in data for j in joined):
            return None  # a dot may be part of a name
    return columns


@functools.lru_cache(8)
def _projection(paths: tuple[str, ...]) -> tuple[msgspec.json.Decoder[Any], list[Any]] | None:
    found = field_values.projection(paths)
    if not found:
        return None
    decoder: msgspec.json.Decoder[Any]
    decoder = msgspec.json.Decoder(found[0], float_hook=json_records.exact_number)
    return decoder, list(map(attrgetter, found[1]))


def _locate_in(chunk: Callable[[], Chunk], index: int) -> Origin:
    return chunk().locate(index)


def rows_with(records: Chunk, paths: tuple[str, ...], task: Task) -> Chunk:
    rows: list[tuple[int, Any]] = []
    apart = len({path.partition(".")[0] for path in paths}) == len(paths)
    for index, record in enumerate(records.records):
        try:
            if not isinstance(record, dict):
                raise InputError(f"{brief(record)} is not a JSON object")
            if apart:
                rows.append((index, {path: look_up(record, path) for path in paths}))
            else:
                rows += zip(
                    repeat(index), field_values.fields_in(record, list(dict.fromkeys(paths)))
                )
        except (InputError, RecursionError) as error:
            task.fail(records.locate(index), InputError(str(error)))
    return numbered(rows, records.locate)
