"""Bytes that any worker can open for itself."""

from __future__ import annotations

import io
import os
import pickle
import zlib
from typing import Any, BinaryIO, NamedTuple, Protocol, SupportsIndex

from amr.common.checks import KIB, MIB
from amr.errors import InputError


class Blob(Protocol):
    """Bytes in a file, an object store or memory."""

    def __hash__(self) -> int: ...

    @property
    def size(self) -> int: ...

    def open(self) -> BinaryIO:
        """A file that reads from the start. It is seekable, unless `size` is UNKNOWN."""


UNKNOWN = -1


class _Stamp(NamedTuple):
    """Enough of a file's state to tell that it has changed, other than by growing."""

    status: tuple[int, int, int, int]
    """Its inode, size, mtime and ctime."""
    sample: int | None
    """A checksum of both ends of its bytes."""

    def still_holds(self, descriptor: int) -> bool:
        if (now := _status(descriptor)) == self.status:
            return True
        inode, size, modified, _ = self.status
        grown = now[1] > size or now[1:3] == (size, modified)
        return now[0] == inode and grown and self.sample in (None, _sample(descriptor, size))


def _status(descriptor: int) -> tuple[int, int, int, int]:
    status = os.fstat(descriptor)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _sample(descriptor: int, size: int) -> int:
    count = min(size, 4 * KIB)
    return zlib.crc32(os.pread(descriptor, count, 0) + os.pread(descriptor, count, size - count))


def _changed() -> InputError:
    return InputError("it changed while the job was reading it")


class _OneVersion(io.FileIO):
    """A file that gives no bytes of any other version. It may grow, as a log does."""

    def __init__(self, path: str, stamp: _Stamp | None, sampled: bool) -> None:
        super().__init__(path)
        if stamp is None:
            status = _status(self.fileno())
            sampled = sampled or status[1] > MIB  # a smaller one is read at once
            stamp = _Stamp(status, _sample(self.fileno(), status[1]) if sampled else None)
        self.stamp = stamp

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        while size and 0 < len(data) < size and len(data) != self.stamp.status[1]:
            if not (more := super().read(size - len(data))):  # some file systems give less at once
                break
            data += more
        if not self.stamp.still_holds(self.fileno()):
            raise _changed()
        return data


class LocalFile(NamedTuple):
    """A file on a disk that the workers see too."""

    path: str
    size: int
    version: str = ""
    stamp: _Stamp | None = None
    inode: tuple[int, int] | None = None

    @classmethod
    def of(cls, path: str, status: os.stat_result) -> LocalFile:
        """The file with its version. ctime shows new content even where mtime was set back."""
        version = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
        return cls(path, status.st_size, version, None, (status.st_dev, status.st_ino))

    def pinned(self, as_listed: bool = False) -> LocalFile:
        """The file as it is now, for reading in parts: each fails unless it finds this version."""
        if self.size == UNKNOWN or self.stamp:
            return self
        with _OneVersion(self.path, None, sampled=True) as file:
            now = LocalFile.of(self.path, os.fstat(file.fileno()))
            if as_listed and self.version not in ("", now.version):
                raise _changed()
            return now._replace(size=file.stamp.status[1], stamp=file.stamp)

    def open(self) -> BinaryIO:
        if self.size == UNKNOWN:
            return open(self.path, "rb")
        try:
            return _OneVersion(self.path, self.stamp, sampled=False)
        except FileNotFoundError as error:
            error.strerror = "a worker cannot see this file (it is gone, or not on a shared disk)"
            raise


class InMemory(NamedTuple):
    """Bytes that travel to the worker with their part."""

    data: bytes

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        """Pickle the bytes as a buffer, which can be sent without a copy."""
        return _in_memory, (pickle.PickleBuffer(self.data) if int(protocol) >= 5 else self.data,)

    @property
    def size(self) -> int:
        return len(self.data)

    def open(self) -> BinaryIO:
        return io.BytesIO(self.data)


def _in_memory(data: bytes | memoryview) -> InMemory:
    return InMemory(bytes(data))


class StandardInput(NamedTuple):
    """The caller's standard input, which can be read once."""

    size: int
    file: io.BufferedReader

    @classmethod
    def take(cls) -> StandardInput:
        # Not sys.stdin: a thread left waiting on that would hold its lock as Python exits.
        return cls(UNKNOWN, open(0, "rb", closefd=False))

    def open(self) -> BinaryIO:
        return self.file
