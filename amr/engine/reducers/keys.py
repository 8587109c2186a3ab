"""Which values can be keys, and a hash that agrees with `==` in every process."""

from __future__ import annotations

import dataclasses
import datetime as dt
import functools
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from itertools import chain
from numbers import Number
from operator import ne
from typing import Any, SupportsComplex, SupportsFloat
from zlib import crc32

from amr.engine.task.chunks import Chunk, column
from amr.engine.task.task import Task
from amr.errors import InputError
from amr.report import brief

_ALWAYS_KEYS = {str, int, bytes, bool, type(None)}


def stable_hash(key: object) -> int:
    """A hash that is equal for equal keys in every process. Other keys raise `InputError`.

    `hash` itself is salted for strings and dates, and is an address for None.
    """
    if key is None:
        return 0
    base, hash_of = _form_of(type(key))  # type: ignore[arg-type]
    if base is None:
        raise InputError(
            f"{brief(key)} cannot be a key, because it is a {type(key).__name__}. Keys are None, "
            "numbers, strings, bytes, dates, UUIDs, enums, and tuples, frozensets and frozen "
            "dataclasses of these"
        )
    value = hash_of(key)
    if type(key) is not base and not _compares_as(key, base):
        raise InputError(
            f"{brief(key)} cannot be a key, because {type(key).__name__} has its own `__eq__`, "
            "which other processes cannot hash alike. Use what it compares as the key"
        )
    return value


def _hash_number(key: object) -> int:
    if is_nan(key):
        raise InputError("NaN cannot be a key, because it does not equal itself")
    return hash(key)


def _hash_datetime(key: dt.datetime) -> int:
    """A hash that ignores `fold`, as `==` does within one zone."""
    if is_nan(key):
        raise InputError("NaT cannot be a key, because it does not equal itself")
    offset, other = (key.replace(fold=fold).utcoffset() for fold in (0, 1))
    if offset != other and not _keeps_identity(key.tzinfo):
        raise InputError(
            f"{key} cannot be a key: clocks change in that hour, and there a copy of its "
            f"{type(key.tzinfo).__name__} zone makes it unequal. Use zoneinfo.ZoneInfo, or UTC"
        )
    clock = dt.timedelta(key.toordinal(), key.second, key.microsecond, 0, key.minute, key.hour)
    return hash(clock - (offset or dt.timedelta()))


def _keeps_identity(value: object) -> bool:
    try:
        return pickle.loads(pickle.dumps(value)) is value
    except Exception:
        return False


def _fields_of(key: Any) -> tuple[Any, ...]:
    hashed = (f for f in dataclasses.fields(key) if f.compare and f.hash is not False)
    return tuple(getattr(key, field.name) for field in hashed)


class _Dataclass:
    """Stands for every frozen dataclass, in `_form_of`."""


_FORMS: dict[type, Callable[[Any], int]] = {
    str: lambda key: crc32(str.encode(key, errors="surrogatepass")),
    bytes: crc32,
    tuple: lambda key: hash(tuple(map(stable_hash, key))),
    frozenset: lambda key: sum(map(stable_hash, key)),
    **dict.fromkeys((int, float, complex, Decimal, Fraction, Number), _hash_number),
    dt.datetime: _hash_datetime,
    dt.date: dt.date.toordinal,
    dt.time: lambda key: key.microsecond,  # the rest depends on the time zone
    dt.timedelta: hash,
    Enum: lambda key: stable_hash(key.name),
}


@functools.lru_cache(256)
def _form_of(cls: type) -> tuple[type | None, Callable[[Any], int]]:
    """The type whose `==` this one should have, and how to hash it."""
    for base, hash_of in _FORMS.items():
        if issubclass(cls, base):
            return base, hash_of
    if (uuid := sys.modules.get("uuid")) and issubclass(cls, uuid.UUID):
        return uuid.UUID, lambda key: hash(key.int)
    settings = getattr(cls, "__dataclass_params__", None)
    if settings and settings.frozen and settings.eq:
        return _Dataclass, lambda key: stable_hash(_fields_of(key))
    return None, hash


def _compares_as(key: Any, base: type) -> bool:
    """Whether a key's class keeps the `==` of its base, and for a number its hash too."""
    cls = type(key)
    if cls.__hash__ is None:
        return False
    if cls.__module__.partition(".")[0] in ("numpy", "pandas", "builtins"):
        return True
    if base is _Dataclass:
        code = getattr(cls.__eq__, "__code__", None)
        return code is not None and "__create_fn__" in code.co_qualname  # so it was generated
    if base is Number:
        return isinstance(key, SupportsComplex | SupportsFloat) and hash(key) == hash(complex(key))
    inherits_hash = cls.__hash__ is base.__hash__ or not issubclass(base, Number | dt.timedelta)
    return cls.__eq__ is base.__eq__ and inherits_hash


def is_nan(value: object) -> bool:
    try:
        return bool(value != value)
    except ArithmeticError:  # a signalling Decimal
        return True
    except (TypeError, ValueError):  # an array
        return False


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


def as_pair(record: Any, taker: str) -> Any:
    if not isinstance(record, tuple | list) or len(record) != 2:
        raise InputError(f"{taker} takes (key, value) pairs, not {brief(record)}")
    return record


def _check_pair(record: object) -> None:
    stable_hash(as_pair(record, "a by-key step")[0])


def _without_bad(chunk: Chunk, check: Callable[[Any], object], task: Task) -> list[Any]:
    good = []
    for index, record in enumerate(chunk.records):
        try:
            check(record)
        except InputError as error:
            task.fail(chunk.locate(index), error)
        else:
            good.append(record)
    return good


def without_nan(chunks: Iterator[Chunk], keyed: bool, task: Task) -> Iterator[Chunk]:
    """Rows that can be put in order. One NaN would leave the rows around it unsorted too."""

    def check(row: object) -> None:
        while isinstance(row, tuple | list) and row:
            row = row[0]
        if is_nan(row):
            raise InputError(
                "its sort key is NaN, which has no place in any order; filter such records out, "
                "or give them a key such as math.inf"
            )

    for chunk in chunks:
        leading = column(chunk.records, 0) if keyed else chunk.records
        while (kinds := set(map(type, leading))) == {tuple} and all(leading):
            leading = column(leading, 0)
        if kinds <= _ALWAYS_KEYS or (kinds <= {int, float} and not any(map(ne, leading, leading))):
            yield chunk
        else:
            yield chunk._replace(records=_without_bad(chunk, check, task))
