"""How values and exceptions travel between processes."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from types import FunctionType, NoneType
from typing import Any

import cloudpickle

from amr.errors import describe

Buffer = bytes | bytearray | memoryview

in_worker = False
"""Whether classes that arrive by value are copies, which newer copies may update."""


def dumps(value: object, on_buffer: Callable[[pickle.PickleBuffer], object] | None = None) -> bytes:
    file = io.BytesIO()
    pickler = Pickler(file, 5, on_buffer)
    try:
        pickler.dump(value)
    finally:
        pickler.clear_memo()  # or a traceback would keep the value's buffers exported
    return file.getvalue()


def dumps_records(piece: Any) -> bytes:
    """For a list of records, or a tuple of columns. Keeping track of shared objects is most of
    pickle's work, and numbers and short strings do not need it."""
    lists = piece if type(piece) is tuple else (piece,)
    if all(map(_looks_flat, lists)):
        pickler = _FlatPickler(file := io.BytesIO(), 5)
        pickler.fast = True
        with suppress(Exception):
            pickler.dump(piece)
            return file.getvalue()
    return dumps(piece)


def _looks_flat(value: Any, depth: int = 3) -> bool:
    if type(value) is tuple or (type(value) is list and depth == 3):
        sample = value[:: len(value) // 3 + 1]
        return bool(depth) and all(_looks_flat(item, depth - 1) for item in sample)
    return len(value) < 256 if type(value) is str else type(value) in (int, float, bool, NoneType)


class _FlatPickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        raise pickle.PicklingError("not built in")


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        reduced = super().reducer_override(value)
        if isinstance(value, type) and isinstance(reduced, tuple) and len(reduced) == 6:
            from amr.workers.classes import mended

            return mended(value, reduced)
        return reduced


def loads(data: Buffer, buffers: list[Any] | None = None) -> Any:
    if in_worker:
        return pickle.loads(data, buffers=buffers)
    return Unpickler(io.BytesIO(data), buffers=buffers).load()


class Unpickler(pickle.Unpickler):
    """Leaves the caller's classes alone when their instances come home.

    cloudpickle would overwrite their methods with copies, whose globals are copies too.
    """

    def find_class(self, module: str, name: str) -> Any:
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


class RemoteTraceback(Exception):
    """The text of a traceback from another process."""


@dataclass(frozen=True)
class PackedError:
    """An exception in a form that always pickles."""

    forms: tuple[bytes, ...]
    """The exception, then its class and plain attributes, as far as each pickles."""
    name: str
    summary: str
    traceback: str

    @classmethod
    def pack(cls, error: BaseException) -> PackedError:
        import traceback

        plain = {k: v for k, v in vars(error).items() if isinstance(v, str | int | float | None)}
        forms = []
        for form in (error, (type(error), error.args, vars(error)), (type(error), None, plain)):
            with suppress(Exception):
                forms.append(dumps(form))
        text = "".join(traceback.format_exception(error))
        return cls(tuple(forms), type(error).__name__, describe(error), text)

    def unpack(self) -> BaseException:
        error = self._rebuild()
        error.__cause__ = RemoteTraceback(f"in a worker:\n{self.traceback.rstrip()}")
        return error

    def _rebuild(self) -> BaseException:
        message = self.summary.removeprefix(self.name).removeprefix(": ")
        for form in self.forms:
            with suppress(Exception):
                error = loads(form)
                if isinstance(error, tuple):  # its constructor may want other arguments
                    kind, args, attributes = error
                    error = kind.__new__(kind)
                    error.args = (message,) if args is None else args
                    vars(error).update(attributes)
                if isinstance(error, BaseException) and describe(error) == self.summary:
                    return error
        stand_in: BaseException = type(self.name, (Exception,), {"__module__": "builtins"})(message)
        return stand_in
