"""Which values can be keys, and a hash that agrees with `==` in every process."""

from __future__ import annotations

import dataclasses
import datetime as dt
import sys
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from itertools import chain
from numbers import Number
from operator import itemgetter, ne
from typing import Any
from zlib import crc32

from amr.engine.parts import Chunk
from amr.engine.task import Task
from amr.errors import InputError
from amr.report import brief

_ALWAYS_KEYS = {str, int, bytes, bool, type(None)}


def stable_hash(key: Any) -> int:
    """`hash` itself is salted for strings and dates, and is an address for None."""
    if isinstance(key, str):
        return crc32(str.encode(key, errors="surrogatepass"))
    if isinstance(key, tuple):
        return hash(tuple(map(stable_hash, key)))
    if isinstance(key, int | Number):
        if key != key:
            raise InputError("NaN cannot be a key, because it does not equal itself")
        return hash(key)
    if key is None:
        return 0
    if isinstance(key, bytes):
        return crc32(key)
    if isinstance(key, frozenset):
        return sum(map(stable_hash, key))
    if isinstance(key, dt.datetime):
        return hash(key - dt.datetime(1970, 1, 1, tzinfo=key.tzinfo and dt.UTC))
    if isinstance(key, dt.date):
        return key.toordinal()
    if isinstance(key, dt.time):
        return key.second + key.microsecond  # the rest depends on the time zone
    if isinstance(key, (dt.timedelta, getattr(sys.modules.get("uuid"), "UUID", ()))):
        return hash(key)
    if isinstance(key, Enum):
        return stable_hash(key.name)
    settings = getattr(type(key), "__dataclass_params__", None)
    if settings and settings.frozen and settings.eq:
        fields = (field.name for field in dataclasses.fields(key) if field.compare)
        return stable_hash(tuple(getattr(key, name) for name in fields))
    raise InputError(
        f"{brief(key)} cannot be a key, because it is a {type(key).__name__}. Keys are None, "
        "numbers, strings, bytes, dates, UUIDs, enums, and tuples, frozensets and frozen "
        "dataclasses of these"
    )


def stable_hashes(keys: Sequence[Any]) -> Iterable[int]:
    """`stable_hash` of each key, without a Python call per key when they are alike."""
    kinds = set(map(type, keys))
    if kinds <= {int, float, bool}:
        return map(hash, keys)
    if kinds == {str}:
        try:
            return list(map(crc32, map(str.encode, keys)))
        except UnicodeEncodeError:
            pass
    elif kinds == {tuple} and len(widths := set(map(len, keys))) == 1 and keys[0]:
        columns = (stable_hashes(column(keys, place)) for place in range(widths.pop()))
        return map(hash, zip(*columns, strict=True))
    return map(stable_hash, keys)


def column(rows: Iterable[Any], place: int) -> list[Any]:
    return list(map(itemgetter(place), rows))


def checked_keys(chunks: Iterator[Chunk], task: Task) -> Iterator[Sequence[Any]]:
    """Records that are keys. Any other is blamed alone."""
    for chunk in chunks:
        if _plainly_keys(chunk.records):
            yield chunk.records
        else:
            yield _without_bad(chunk, stable_hash, task)


def checked_pairs(chunks: Iterator[Chunk], task: Task) -> Iterator[tuple[list[Any], list[Any]]]:
    """The keys and the values of records that are pairs. Any other is blamed alone."""
    for chunk in chunks:
        pairs = chunk.records
        plain = set(map(type, pairs)) <= {tuple, list} and set(map(len, pairs)) <= {2}
        if not plain or not _plainly_keys(keys := column(pairs, 0)):
            pairs = _without_bad(chunk, _check_pair, task)
            keys = column(pairs, 0)
        yield keys, column(pairs, 1)


def _plainly_keys(keys: Sequence[Any]) -> bool:
    kinds = set(map(type, keys))
    if kinds == {tuple}:
        return _plainly_keys(list(chain.from_iterable(keys)))
    return kinds <= _ALWAYS_KEYS or (
        kinds - _ALWAYS_KEYS == {float} and not any(map(ne, keys, keys))
    )


def _check_pair(record: Any) -> None:
    if not isinstance(record, tuple | list) or len(record) != 2:
        raise InputError(f"a by-key step takes (key, value) pairs, not {brief(record)}")
    stable_hash(record[0])


def _without_bad(chunk: Chunk, check: Any, task: Task) -> list[Any]:
    good = []
    for index, record in enumerate(chunk.records):
        try:
            check(record)
        except InputError as error:
            task.fail(chunk.locate(index), error)
        else:
            good.append(record)
    return good
