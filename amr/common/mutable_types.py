"""Which values are plain data that code can change, and how to read and write their contents.

Anything else, such as a client or a lock, is never looked into or copied.
"""

from __future__ import annotations

import copy
import copyreg
import functools
import operator
import sys
from array import array
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Callable, Iterable
from datetime import date, time, timedelta
from enum import Enum
from inspect import iscoroutinefunction
from numbers import Number
from os import PathLike
from types import SimpleNamespace
from typing import Any, NamedTuple

from amr.common.own_code import is_own_class
from amr.common.records import field_names

ATOMS = frozenset({str, int, float, bool, bytes, type(None)})


class Container(NamedTuple):
    """A type whose values hold other values."""

    read: Callable[[Any], list[Any]]
    write: Callable[[Any, list[Any]], object]


class Buffer(NamedTuple):
    """A type whose values are copied and compared whole, such as an array."""

    copy: Callable[[Any], Any]
    equal: Callable[[Any, Any], bool]
    write: Callable[[Any, Any], object]


Kind = Container | Buffer | None
KindOf = Callable[[object, bool], Kind]
"""From a value, and whether it is a whole record, to how it is read and written."""


@functools.lru_cache(1024)
def mutable_kind(cls: type) -> Kind:
    """How to read and write values of this type; None if it is immutable or not plain data."""
    for base in cls.__mro__:
        if kind := _BUILT_IN.get(base) or _BY_NAME.get(
            (base.__module__.partition(".")[0], base.__name__)
        ):
            return kind
    is_record = field_names(cls) is not None and not issubclass(cls, Enum)
    return _ATTRIBUTES if is_record else None


def kind_among_copies(value: object, is_record: bool) -> Kind:
    """For records that were pickled, so that no instance of the user's classes is a client."""
    cls: type = type(value)
    return mutable_kind(cls) or (_ATTRIBUTES if is_own_class(cls) else None)


def kind_among_clients(value: object, is_record: bool) -> Kind:
    """For the caller's own objects. An instance of the user's class is plain data too, unless it
    holds something that is not, or is part of a record and has coroutine methods."""
    cls: type = type(value)
    if (kind := mutable_kind(cls)) or not is_own_class(cls):
        return kind
    parts: set[type] = set(map(type, _read_attributes(value)))
    is_data = all(map(_is_data, parts)) and (is_record or not _has_coroutines(cls))
    return INSTANCE if is_data else None


@functools.lru_cache(1024)
def _is_data(cls: type) -> bool:
    values = (str, bytes, Number, Enum, date, time, timedelta, PathLike, frozenset, range)
    is_value = cls in (type(None), object) or issubclass(cls, values) or cls.__module__ == "uuid"
    return bool(is_value or mutable_kind(cls) or (is_own_class(cls) and not _has_coroutines(cls)))


@functools.lru_cache(1024)
def _has_coroutines(cls: type) -> bool:
    return any(iscoroutinefunction(value) for base in cls.__mro__ for value in vars(base).values())


def _refill(collection: Any, items: Iterable[Any]) -> None:
    collection.clear()
    (collection.update if isinstance(collection, set) else collection.extend)(items)


def _write_dict(mapping: dict[Any, Any], parts: list[Any]) -> None:
    mapping.clear()
    half = len(parts) // 2
    for key, value in zip(parts[:half], parts[half:], strict=True):
        mapping[key] = value


def _slots(record: object) -> list[str]:
    names: list[str] = copyreg._slotnames(type(record))  # type: ignore[attr-defined]
    return names


_UNSET = object()


def _read_attributes(record: object) -> list[Any]:
    attributes = getattr(record, "__dict__", {})
    slots = (getattr(record, name, _UNSET) for name in _slots(record))
    return [*slots, *attributes, *attributes.values()]


def _write_attributes(record: object, parts: list[Any]) -> None:
    """Set attributes directly, since `__setattr__` may validate or refuse."""
    slots = _slots(record)
    for name, value in zip(slots, parts, strict=False):
        if value is not _UNSET:
            getattr(type(record), name).__set__(record, value)
    _write_dict(getattr(record, "__dict__", {}), parts[len(slots) :])


def _write_element(element: Any, parts: list[Any]) -> None:
    element.tag, element.text, element.tail, element.attrib, *element[:] = parts


def _write_slice(buffer: Any, contents: Any) -> None:
    buffer[:] = contents


def _same_bytes(a: Any, b: Any) -> bool:
    return bool(a.shape == b.shape and a.tobytes() == b.tobytes())


def _same_markup(a: object, b: object) -> bool:
    markup = sys.modules["lxml.etree"].tostring
    return bool(markup(a, with_tail=False) == markup(b, with_tail=False))


def _write_markup(element: Any, contents: Any) -> None:
    element.clear(keep_tail=True)
    element.text, element[:] = contents.text, list(copy.deepcopy(contents))
    element.attrib.update(contents.attrib)


_ATTRIBUTES = Container(_read_attributes, _write_attributes)
INSTANCE = Container(_read_attributes, _write_attributes)
"""The kind of the caller's own instances of ordinary classes."""
_BUILT_IN: dict[type, Container | Buffer] = {
    tuple: Container(list, lambda *_: None),
    dict: Container(lambda mapping: [*mapping, *mapping.values()], _write_dict),
    **dict.fromkeys((list, set, deque), Container(list, _refill)),
    **dict.fromkeys((SimpleNamespace, UserDict, UserList, ChainMap), _ATTRIBUTES),
    **dict.fromkeys((bytearray, array), Buffer(copy.copy, operator.eq, _write_slice)),
    memoryview: Buffer(
        lambda view: memoryview(bytearray(view)).cast(view.format), _same_bytes, _write_slice
    ),
}
_BY_NAME: dict[tuple[str, str], Container | Buffer] = {
    ("xml", "Element"): Container(
        lambda element: [element.tag, element.text, element.tail, element.attrib, *element],
        _write_element,
    ),
    ("lxml", "_Element"): Buffer(copy.deepcopy, _same_markup, _write_markup),
    ("numpy", "ndarray"): Buffer(
        copy.copy, _same_bytes, lambda values, contents: values.__setitem__(..., contents)
    ),
    ("pandas", "NDFrame"): Buffer(
        copy.copy,
        lambda a, b: a.equals(b),
        lambda frame, contents: frame.__setstate__(contents.copy().__getstate__()),
    ),
}
