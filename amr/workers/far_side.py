"""The plain functions that a Dask worker runs. Bulky values stay beside a result, not in it."""

from __future__ import annotations

import io
import pickle
from typing import Any, NamedTuple

from amr.errors import JobError
from amr.workers import pickling
from amr.workers.pickling import PackedError
from amr.workers.remote import Bulky


class Ticket(NamedTuple):
    place: int
    among: int


class Result:
    def __init__(self, reply: bytes, kept: list[Any]) -> None:
        self.reply, self.kept = reply, kept

    def __sizeof__(self) -> int:
        """Dask places tasks, and spills, by this."""
        return len(self.reply) + sum(value.size for value in self.kept)


class Keeper(pickling.Pickler):
    """Pickles a value, except for the objects of one class in it."""

    @classmethod
    def dumps(cls, value: object, kind: type) -> tuple[bytes, list[Any]]:
        file = io.BytesIO()
        keeper = cls(file, 5)
        keeper.kind, keeper.kept = kind, []
        keeper.dump(value)
        return file.getvalue(), keeper.kept

    def reducer_override(self, value: object) -> Any:
        if not isinstance(value, self.kind):
            return super().reducer_override(value)
        self.kept.append(value)
        return kept_apart, (len(self.kept) - 1,)


def kept_apart(place: int) -> Any:
    """Only a name in the pickle: `restore` puts its caller's function in this one's place."""
    raise pickle.UnpicklingError("load this with `restore`")


def restore(data: bytes, find: Any) -> Any:
    class Restorer(pickling.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            return (
                find
                if (module, name) == (__name__, "kept_apart")
                else super().find_class(module, name)
            )

    return Restorer(io.BytesIO(data)).load()


def call(function: bytes, data: bytes, tickets: list[Ticket | None], *inputs: Any) -> Result:
    try:
        argument = restore(data, lambda place: bulky(tickets[place], inputs[place]))
        return Result(*Keeper.dumps((pickle.loads(function)(argument, [0, 0]), None), Bulky))
    except BaseException as error:
        return Result(pickling.dumps((None, PackedError.pack(error))), [])


def summary(result: Result) -> tuple[bytes, list[int]]:
    return result.reply, [value.size for value in result.kept]


def bulky(ticket: Ticket | None, result: Any) -> Any:
    if ticket is None:
        return result
    if len(result.kept) != ticket.among:
        raise JobError("a lost worker's task gave other output when it ran again; inputs changed")
    return result.kept[ticket.place]
