"""Bytes that any worker can open for itself."""

from __future__ import annotations

import io
import os
from typing import BinaryIO, NamedTuple, Protocol

from amr.errors import InputError


class Blob(Protocol):
    def __hash__(self) -> int: ...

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
        try:
            file = open(self.path, "rb")  # noqa: SIM115
        except FileNotFoundError as error:
            if self.size != UNKNOWN:
                error.strerror = (
                    "a worker cannot see this file (it is gone, or not on a shared disk)"
                )
            raise
        if os.fstat(file.fileno()).st_size < self.size:
            file.close()
            raise InputError("the file is shorter than when it was listed")
        return file


class InMemory(NamedTuple):
    data: bytes

    @property
    def size(self) -> int:
        return len(self.data)

    def open(self) -> BinaryIO:
        return io.BytesIO(self.data)


class StandardInput(NamedTuple):
    size: int
    file: io.BufferedReader

    @classmethod
    def take(cls) -> StandardInput:
        # Not sys.stdin: a thread left waiting on that would hold its lock as Python exits.
        return cls(UNKNOWN, open(0, "rb", closefd=False))

    def open(self) -> BinaryIO:
        return self.file
