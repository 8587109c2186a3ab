"""What the two ends of a worker agree on. Nothing here may import asyncio: workers start fast."""

from __future__ import annotations

import pickle
import struct
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from amr.workers import pickling
from amr.workers.pickling import Buffer


class Cursor(Protocol):
    """Integers that outlive a worker: which call it is in, a sign of life, and the milliseconds
    that its step allows a call, if the step has a timeout of its own."""

    def __getitem__(self, slot: int, /) -> int: ...
    def __setitem__(self, slot: int, value: int, /) -> None: ...


CALL, PULSE, TIMEOUT = 0, 1, 2
CURSOR_BYTES = 24
# In the CALL slot, numbers from 0 name a call of a user's function. Otherwise:
UNSTARTED = -1
UNTIMED = -2  # in amr's own code
TIMED = -3  # in a user's code, which no single record answers for
UNTRACKED = -4  # in one of many quick calls, which have no timeout

Function = Callable[[Any, Cursor], Any]


class Surroundings(NamedTuple):
    """What a function would find in the caller's process."""

    folder: str
    path: list[str]
    environment: dict[str, str]
    decimal_context: bytes | None
    """Pickled; None if the caller does not use `decimal`."""


class Request(NamedTuple):
    """What precedes an argument. A worker is sent each job's and function's parts only once."""

    job: int
    surroundings: Surroundings | None
    module_states: list[bytes]
    function: int
    pickled: bytes | None
    ended_jobs: list[int]


LENGTH = struct.Struct("<Q")
_COPY_BELOW = 4 * 1024


def encode(message: object, met: pickling.Met | None = None) -> list[Buffer]:
    """A message: a length, that many bytes of pickle, then large buffers, which are not copied."""
    large: list[memoryview] = []

    def keep_inside(buffer: pickle.PickleBuffer) -> bool:
        if (raw := buffer.raw()).nbytes < _COPY_BELOW:
            return True
        # Python 3.11 crashes if it collects a memoryview that has exported its buffer, as
        # one has to `raw`. A view of a view needs no export.
        large.append(memoryview(raw.obj) if isinstance(raw.obj, memoryview) else raw)
        return False

    body = pickling.dumps(message, keep_inside, met)
    head = pickle.dumps([len(body), *(buffer.nbytes for buffer in large)])
    start = LENGTH.pack(len(head)) + head
    return [start + body, *large] if len(body) < 16 * _COPY_BELOW else [start, body, *large]
