"""The records and inputs that one task dropped."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from typing import NamedTuple

from amr.common.mutable_types import ATOMS
from amr.engine.task.chunks import Origin
from amr.report import brief
from amr.workers import pickling
from amr.workers.exceptions import PackedError

_PIECE = 1000


class Fault(NamedTuple):
    """A record or input that is dropped. The caller's process knows its name."""

    origin: Origin
    error: PackedError
    attempts: int
    ends_input: bool
    record: object = None
    step: str | None = None


def _copy_of(record: object) -> object:
    """A record that is sure to reach the caller, and that nothing changes meanwhile."""
    try:
        return pickling.loads(pickling.dumps(record))
    except Exception:
        return brief(record)


class Faults:
    """One task's faults, compressed as they come, since every line of a large file may be bad."""

    def __init__(self) -> None:
        self.inputs: set[int] = set()
        self._pieces: list[bytes] = []
        self._latest: list[Fault] = []

    def add(self, fault: Fault) -> None:
        self.inputs.add(fault.origin[0])
        if type(fault.record) not in ATOMS:
            fault = fault._replace(record=_copy_of(fault.record))
        self._latest.append(fault)
        if len(self._latest) == _PIECE:
            rows = [(origin, tuple(error), *rest) for origin, error, *rest in self._latest]
            self._pieces.append(zlib.compress(pickling.dumps(rows), 1))
            self._latest = []

    def __iter__(self) -> Iterator[Fault]:
        for piece in self._pieces:
            for origin, error, *rest in pickling.loads(zlib.decompress(piece)):
                yield Fault(origin, PackedError(*error), *rest)
        yield from self._latest
