"""Plain data as bytes: pickle protocol 5 with no classes, so that reading it runs no code."""

from __future__ import annotations

import datetime as dt
import io
import pickle
import uuid
from collections import Counter
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any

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
}
_READERS = {name: read for name, _, read in _FORMS.values()}


def value(name: str, form: object) -> Any:
    """The one function that stored data may name."""
    return _READERS[name](form)


def dumps(data: object, canonical: bool = False) -> bytes:
    """Encode plain data. If `canonical`, it does not matter which equal objects are identical."""
    file = io.BytesIO()
    writer = _Writer(file, 5)
    writer.fast = canonical
    writer.dump(data)
    return file.getvalue()


def loads(data: bytes) -> Any:
    return _Reader(io.BytesIO(data)).load()


class _Writer(pickle.Pickler):
    """A pickler that refuses all but plain data."""

    def reducer_override(self, item: Any) -> Any:
        """Not called for the built-in scalars and containers."""
        if item is value:
            return NotImplemented
        zone = getattr(item, "tzinfo", None)
        if type(item) not in _FORMS or not (zone is None or type(zone) is dt.timezone):
            raise UsageError(
                f"a checkpoint holds plain data, which a {type(item).__name__} is not. Before the "
                "first by-key step, use None, numbers, strings, bytes, dates with fixed offsets, "
                "UUIDs, and tuples, lists, sets and dicts of these"
            )
        name, write, _ = _FORMS[type(item)]
        return value, (name, write(item))


class _Reader(pickle.Unpickler):
    """An unpickler that finds no function but `value`."""

    def find_class(self, module: str, name: str) -> object:
        if name != "value":
            raise pickle.UnpicklingError(f"{module}.{name} is not plain data")
        return lambda kind, form: value(kind, form)  # a new one, since pickle can set attributes
