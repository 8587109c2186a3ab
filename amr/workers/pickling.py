"""How values and functions travel between processes."""

from __future__ import annotations

import functools
import gc
import io
import pickle
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

import cloudpickle

from amr.workers.classes import corrected

Buffer = bytes | bytearray | memoryview
Met = list[tuple[Any, bool]]
"""The functions and classes in a pickle, each with whether it went by name and not by value."""
_CMP_KEY: type = type(functools.cmp_to_key(min))
CACHED: Any = type(functools.cache(len))

in_worker = False
"""Whether classes that arrive by value are copies, which newer copies may update."""


def dumps(
    value: object,
    on_buffer: Callable[[pickle.PickleBuffer], object] | None = None,
    met: Met | None = None,
) -> bytes:
    return Pickler.dumps(value, on_buffer, met)


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle, corrected for some classes and for cached functions."""

    met: Met | None = None
    keeps_caches = True

    @classmethod
    def dumps(cls, value: object, on_buffer: object = None, met: Met | None = None) -> bytes:
        pickler = cls(file := io.BytesIO(), 5, on_buffer)
        pickler.met = met
        try:
            pickler.dump(value)
        finally:
            pickler.clear_memo()  # or a traceback would keep the value's buffers exported
        return file.getvalue()

    def reducer_override(self, value: Any) -> Any:
        if type(value).__module__.startswith("amr."):  # a batch has many, and all are plain
            return value.__reduce_ex__(5)
        if isinstance(value, type) and value.__module__.startswith("amr."):
            return NotImplemented  # so by name
        if type(value) is CACHED and not is_importable(value):
            function = value.__wrapped__
            digest = digest_of(function) if self.keeps_caches else b""
            return _cached, (function, value.cache_parameters(), digest)
        if type(value) is _CMP_KEY:
            held = gc.get_referents(value)
            return _cmp_key, tuple(part for part in held if part is not _CMP_KEY)
        reduced = super().reducer_override(value)
        if self.met is not None and isinstance(value, FunctionType | type | CACHED):
            self.met.append((value, reduced is NotImplemented))
        if isinstance(value, type) and isinstance(reduced, tuple) and len(reduced) == 6:
            return corrected(value, reduced)
        return reduced


class _DigestPickler(Pickler):
    """The pickler behind `digest_of`."""

    keeps_caches = False  # a cached function may call itself


def digest_of(function: object) -> bytes:
    """A digest that changes with the function's code, and with anything copied along with it."""
    import hashlib  # it loads OpenSSL

    return hashlib.blake2b(_DigestPickler.dumps(function)).digest()


def is_importable(value: Any) -> bool:
    """Whether another process finds this function or class by its module and name."""
    found: Any = sys.modules.get(value.__module__) if value.__module__ != "__main__" else None
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value


def _cmp_key(compare: Callable[[Any, Any], int], *value: object) -> object:
    """A key function from `functools.cmp_to_key`, or one of its keys. Neither pickles itself."""
    key = functools.cmp_to_key(compare)
    return key(*value) if value else key


_caches: dict[tuple[str, str], tuple[bytes, Any]] = {}


def _cached(function: Any, parameters: dict[str, Any], digest: bytes) -> Any:
    """A `functools.cache` function from a script. Its cache outlives the job, as in a module."""
    name = function.__module__, function.__qualname__
    if name not in _caches or _caches[name][0] != digest:
        _caches[name] = digest, functools.lru_cache(**parameters)(function)
    return _caches[name][1]


def loads(data: Buffer, buffers: list[Any] | None = None) -> Any:
    if in_worker:
        return pickle.loads(data, buffers=buffers)
    return Unpickler(io.BytesIO(data), buffers=buffers).load()


def copy_or(value: object, describe: Callable[[object], str]) -> object:
    """A copy that is sure to reach the caller, and that nothing changes meanwhile; or else text."""
    try:
        return loads(dumps(value))
    except Exception:
        return describe(value)


class Unpickler(pickle.Unpickler):
    """An unpickler that leaves the caller's classes alone when their instances come back.

    cloudpickle would overwrite their methods with copies, whose globals are copies too.
    """

    def find_class(self, module: str, name: str) -> object:
        found = super().find_class(module, name)
        if in_worker or (module, name) != ("cloudpickle.cloudpickle", "_class_setstate"):
            return found

        def fill_if_new(cls: type, state: tuple[dict[str, object], object]) -> type:
            missing = state[0].keys() - vars(cls).keys() - {"_abc_impl", "__slotnames__"}
            missing |= {name for name, value in vars(cls).items() if _stands_in(value)}
            return found(cls, state) if missing else cls

        return fill_if_new


def _stands_in(method: object) -> bool:
    return type(method) is FunctionType and method.__module__ == "amr.workers.classes"
