"""Plain data as bytes: pickle protocol 5 with no classes, so that reading it runs no code."""

from __future__ import annotations

import datetime as dt
import io
import pickle
import re
import uuid
from collections import Counter, OrderedDict
from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from pathlib import PosixPath
from types import SimpleNamespace
from typing import Any
from zoneinfo import ZoneInfo

from amr.common.mutable_types import ATOMS
from amr.common.records import field_names
from amr.engine.checkpoints import instances
from amr.engine.checkpoints.instances import Classes, ClassName
from amr.errors import UsageError

# The only other values, each as a name and built-in values.
_FORMS: dict[type, tuple[str, Callable[[Any], Any], Callable[[Any], Any]]] = {
    dt.date: ("date", dt.date.isoformat, dt.date.fromisoformat),
    dt.datetime: ("datetime", dt.datetime.isoformat, dt.datetime.fromisoformat),
    dt.time: ("time", dt.time.isoformat, dt.time.fromisoformat),
    dt.timedelta: (
        "timedelta",
        lambda d: (d.days, d.seconds, d.microseconds),
        lambda d: dt.timedelta(*d),
    ),
    uuid.UUID: ("uuid", str, uuid.UUID),
    Decimal: ("decimal", str, Decimal),
    Fraction: ("fraction", Fraction.as_integer_ratio, lambda pair: Fraction(*pair)),
    complex: ("complex", repr, complex),
    range: ("range", lambda r: (r.start, r.stop, r.step), lambda numbers: range(*numbers)),
    Counter: ("counter", dict, Counter),
    OrderedDict: ("ordered", lambda d: list(d.items()), OrderedDict),
    PosixPath: ("path", str, PosixPath),
    ZoneInfo: ("zone", str, ZoneInfo),
}
_READERS = {name: read for name, _, read in _FORMS.values()}
_READERS["zoned"] = lambda form: form[0].replace(tzinfo=form[1], fold=form[2])
_SETS = re.compile(b"[%b]" % (pickle.EMPTY_SET + pickle.FROZENSET))


class UnstorableError(UsageError):
    """A value that is not plain data."""


def value(name: str, form: object) -> Any:
    """The one function that stored data may name."""
    return _READERS[name](form)


def dumps(data: object, canonical: bool = False, classes: set[ClassName] | None = None) -> bytes:
    """Encode plain data. If `canonical`, it does not matter which equal objects are identical.

    `classes` gains the names of those that reading it will need.
    """
    writer = _Writer(file := io.BytesIO(), 5)
    writer.fast = writer.is_key = canonical
    writer.classes = classes
    writer.dump(data)
    return file.getvalue()


def loads(data: bytes, classes: Classes | None = None) -> Any:
    return loads_each([data], classes)[0]


def loads_each(encoded: Sequence[bytes], classes: Classes | None) -> list[Any]:
    """Decode one value, or several that an `Encoder` wrote."""
    reader = _Reader(io.BufferedReader(io.BytesIO(b"".join(encoded))))
    reader.classes = classes or Classes()
    return [reader.load() for _ in encoded]


class Encoder:
    """Encodes many small values, each on its own. For `keys`, equal values give equal bytes."""

    def __init__(self, keys: bool) -> None:
        self._keys = keys
        self._start()

    def _start(self) -> None:
        self._pieces: list[bytes] = []
        self._writer = _Writer(SimpleNamespace(write=self._pieces.append), 5)
        self._writer.fast, self._writer.is_key = True, self._keys

    def encode(self, data: object) -> bytes:
        pieces = self._pieces
        try:
            self._writer.dump(data)
        except BaseException as error:
            self._start()
            if isinstance(error, ValueError | RecursionError):
                raise UnstorableError(
                    "a checkpoint cannot hold a value that holds itself"
                ) from None
            raise
        encoded = pieces.pop() if len(pieces) == 1 else b"".join(pieces)
        pieces.clear()
        if self._keys and type(data) not in ATOMS and _SETS.search(encoded):
            return _with_sorted_sets(data)
        return encoded


def _with_sorted_sets(data: object) -> bytes:
    writer = _SortingWriter(file := io.BytesIO(), 5)
    writer.fast = writer.is_key = True
    writer.dump(data)
    return file.getvalue()


class _Writer(pickle.Pickler):
    """A pickler that refuses all but plain data."""

    is_key = False
    classes: set[ClassName] | None = None

    def reducer_override(self, item: Any) -> Any:
        """Not called for the built-in scalars and containers."""
        return NotImplemented if item is value else (value, self._form(item))

    def _form(self, item: Any) -> tuple[str, object]:
        kind: type = type(item)
        if kind in _FORMS:
            zone = getattr(item, "tzinfo", None)
            if type(zone) is ZoneInfo:
                return "zoned", (item.replace(tzinfo=None), zone, item.fold)
            if zone is None or type(zone) is dt.timezone:
                return _FORMS[kind][0], _FORMS[kind][1](item)
        elif field_names(kind) is not None:
            if self.classes is not None:
                self.classes.add(instances.name_of(kind))
            name = kind.__name__ if self.is_key else instances.name_of(kind)
            return "instance", (name, instances.state_of(item, self.is_key))
        elif kind.__module__ == "numpy" and hasattr(item, "shape") and not item.dtype.hasobject:
            return "array", _array_form(item)
        elif self.is_key and hasattr(kind, "_as_key"):
            return "key", item._as_key()
        raise UnstorableError(
            f"a checkpoint holds plain data, which a {kind.__name__} is not. Use None, numbers, "
            "strings, bytes, dates, UUIDs, enums, arrays, dataclasses or pydantic models, and "
            "tuples, lists, sets and dicts of these"
        )


class _SortingWriter(_Writer):
    """For keys: the order of a set differs from process to process."""

    def persistent_id(self, item: Any) -> object:
        return sorted(map(_with_sorted_sets, item)) if type(item) in (set, frozenset) else None


def _array_form(array: Any) -> tuple[bool, bytes]:
    import numpy as np

    np.save(file := io.BytesIO(), array, allow_pickle=False)
    return isinstance(array, np.generic), file.getvalue()


def _array(form: tuple[bool, bytes]) -> Any:
    import numpy as np  # amr's own dependency, and not a module that the checkpoint names

    array = np.load(io.BytesIO(form[1]), allow_pickle=False)
    return array[()] if form[0] else array


_READERS["array"] = _array


class _Reader(pickle.Unpickler):
    """An unpickler that finds no function but `value`."""

    classes: Classes

    def find_class(self, module: str, name: str) -> object:
        if name != "value":
            raise pickle.UnpicklingError(f"{module}.{name} is not plain data")
        classes = self.classes

        def read(kind: str, form: Any) -> object:  # a new one, since pickle can set attributes
            if kind == "instance":
                return instances.rebuilt(classes[form[0]], form[1])
            return value(kind, form)

        return read
