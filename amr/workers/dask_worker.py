"""The plain functions that a Dask worker runs. Bulky values stay beside a result, not in it."""

from __future__ import annotations

import decimal
import io
import pickle
from typing import Any

from amr.errors import JobError
from amr.workers import pickling
from amr.workers.allocator import keeping_buffers
from amr.workers.exceptions import PackedError
from amr.workers.module_sync import synchronise
from amr.workers.remote import Bulky


class Result:
    """A task's reply, and the bulky values that stay on the worker."""

    def __init__(self, reply: bytes, kept: list[Any]) -> None:
        self.reply, self.kept = reply, kept

    def __sizeof__(self) -> int:
        """Its size in bytes, by which Dask places tasks and spills."""
        return len(self.reply) + sum(value.size for value in self.kept)


class SplittingPickler(pickling.Pickler):
    """Pickles a value, except for the objects of one class in it."""

    @classmethod
    def split(
        cls, value: object, kind: type, met: pickling.Met | None = None
    ) -> tuple[bytes, list[Any]]:
        file = io.BytesIO()
        pickler = cls(file, 5)
        pickler.kind, pickler.kept, pickler.met = kind, [], met
        pickler.dump(value)
        return file.getvalue(), pickler.kept

    def reducer_override(self, value: object) -> Any:
        if not isinstance(value, self.kind):
            return super().reducer_override(value)
        self.kept.append(value)
        return kept_apart, (len(self.kept) - 1,)


def kept_apart(place: int) -> Any:
    """Stands for a bulky value in a pickle. `restore` puts its caller's function in its place."""
    raise pickle.UnpicklingError("load this with `restore`")


def restore(data: bytes, find: object) -> Any:
    class Restorer(pickling.Unpickler):
        def find_class(self, module: str, name: str) -> object:
            return (
                find
                if (module, name) == (__name__, "kept_apart")
                else super().find_class(module, name)
            )

    return Restorer(io.BytesIO(data)).load()


def call(function: bytes, data: bytes, tickets: bytes, *inputs: Result) -> Result:
    try:
        states, decimal_context, pickled = pickle.loads(function)
        for state in states:
            synchronise(pickle.loads(state))
        argument = restore(data, collect(tickets, *inputs).kept.__getitem__)
        with (
            keeping_buffers(),
            decimal.localcontext(decimal_context and pickle.loads(decimal_context)),
        ):
            value = pickle.loads(pickled)(argument, [0, 0, 0])
        return Result(*SplittingPickler.split((value, None), Bulky))
    except BaseException as error:
        return Result(pickling.dumps((None, PackedError.pack(error))), [])


def summary(result: Result) -> tuple[bytes, list[int]]:
    return result.reply, [value.size for value in result.kept]


def collect(tickets: bytes, *inputs: Result) -> Result:
    return Result(b"", [kept(inputs[n], index, among) for n, index, among in pickle.loads(tickets)])


def some_of(result: Result, start: int, stop: int) -> Result:
    return Result(b"", result.kept[start:stop])


def kept(result: Result, index: int, among: int) -> Any:
    if len(result.kept) != among:
        raise JobError("a lost worker's task gave other output when it ran again; inputs changed")
    return result.kept[index]
