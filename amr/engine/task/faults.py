"""The records and inputs that one task dropped."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

from amr.common.mutable_types import ATOMS
from amr.engine.task.chunks import Origin
from amr.report import brief
from amr.workers import pickling
from amr.workers.exceptions import PackedError

_PIECE = 1000


class Fault(NamedTuple):
    """A record or, with `ends_input`, a whole input that has failed."""

    origin: Origin
    error: BaseException
    attempts: int
    ends_input: bool
    record: object = None
    step: str | None = None


class Faults:
    """One task's faults, compressed as they come, since every line of a large file may be bad."""

    def __init__(self) -> None:
        self.inputs: set[int] = set()
        self._pieces: list[bytes] = []
        self._latest: list[tuple[Any, ...]] = []
        """Faults whose errors are packed."""

    def add(self, fault: Fault) -> None:
        origin, error, attempts, ends_input, record, step = fault
        self.inputs.add(origin[0])
        packed = tuple(PackedError.pack(error))
        if type(record) not in ATOMS:
            record = pickling.copy_or(record, brief)
        self._latest.append((origin, packed, attempts, ends_input, record, step))
        if len(self._latest) == _PIECE:
            self._pieces.append(zlib.compress(pickling.dumps(self._latest), 1))
            self._latest = []

    def __iter__(self) -> Iterator[Fault]:
        earlier = (row for piece in self._pieces for row in pickling.loads(zlib.decompress(piece)))
        for origin, error, *rest in chain(earlier, self._latest):
            yield Fault(origin, PackedError(*error).unpack(), *rest)
