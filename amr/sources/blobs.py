"""Bytes that any worker can open for itself."""

from __future__ import annotations

import io
from typing import BinaryIO, NamedTuple, Protocol


class Blob(Protocol):
    @property
    def size(self) -> int: ...

    def open(self) -> BinaryIO:
        """From the start. Seekable, unless `size` is UNKNOWN."""


UNKNOWN = -1


class LocalFile(NamedTuple):
    path: str
    size: int
    version: str = ""

    def open(self) -> BinaryIO:
        return open(self.path, "rb")


class InMemory(NamedTuple):
    data: bytes

    @property
    def size(self) -> int:
        return len(self.data)

    def open(self) -> BinaryIO:
        return io.BytesIO(self.data)


class StandardInput(NamedTuple):
    size: int = UNKNOWN

    def open(self) -> BinaryIO:
        # Not sys.stdin: a thread left waiting on that would hold its lock as Python exits.
        return open(0, "rb", closefd=False)
