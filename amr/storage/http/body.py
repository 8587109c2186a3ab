"""A response's bytes: whole and decompressed before any is read, so that a retry is clean."""

from __future__ import annotations

from collections.abc import Callable

import anyio
from isal.isal_zlib import crc32

from amr.common import scratch
from amr.common.checks import MIB, too_large
from amr.errors import TransientError
from amr.storage import compression
from amr.storage.blobs import Blob, InMemory, LocalFile

_IN_MEMORY = 2 * MIB


class Body:
    """One response's bytes. A large one goes to a temporary file, which lasts as long as this."""

    def __init__(self, max_bytes: int, new_path: Callable[[], str]) -> None:
        self.codings: list[str] = []
        self.checksum: int | None = None
        """Set it to 0 to have the CRC-32 of the bytes as they were sent."""
        self._max_bytes, self._new_path = max_bytes, new_path
        self._held: list[bytes] = []
        self._head = b""
        self._size = self._written = 0
        self.path: str | None = None
        self._unpacked: Body | None = None

    async def write(self, data: bytes) -> None:
        if self.checksum is not None:
            self.checksum = crc32(data, self.checksum)
        if self._add(data):
            await anyio.to_thread.run_sync(self._flush)

    async def finish(self) -> Blob:
        if self.path or self.codings or compression.kind_of(self._head):
            return await anyio.to_thread.run_sync(self._unpack)
        return self._blob()

    def discard(self) -> None:
        """Remove its files now, and not only when nothing refers to it."""
        for body in (self, self._unpacked):
            if body and body.path:
                scratch.remove(body.path)

    def _add(self, data: bytes) -> bool:
        """Take these bytes, and say whether it is time to write to the file."""
        if self._size < 16:
            self._head += data[:16]
        self._size += len(data)
        if self._size > self._max_bytes:
            raise too_large(self._max_bytes)
        self._held.append(data)
        return self._size - self._written > _IN_MEMORY

    def _take(self) -> bytes:
        data, self._held, self._written = b"".join(self._held), [], self._size
        return data

    def _own_path(self) -> str:
        if self.path is None:
            self.path = self._new_path()
            scratch.remove_with(self, self.path)
        return self.path

    def _flush(self) -> None:
        with (
            scratch.explaining_full_disk(),
            open(self._own_path(), "ab", opener=scratch.private) as file,
        ):
            file.write(self._take())

    def _blob(self) -> Blob:
        if not self.path:
            return InMemory(b"".join(self._held))
        self._flush()
        return LocalFile(self.path, self._size)

    def _unpack(self) -> Blob:
        blob = self._blob()
        if not self._size or not (self.codings or compression.kind_of(self._head)):
            return blob
        plain = self._unpacked = Body(self._max_bytes, self._new_path)
        with blob.open() as file:
            try:
                for data in compression.decoded(iter(lambda: file.read(MIB), b""), self.codings):
                    anyio.from_thread.check_cancelled()
                    if plain._add(data):
                        plain._flush()
            except compression.DamagedError as error:
                raise TransientError(str(error)) from None  # the connection may have cut it
        self._held = []
        return plain._blob()
