"""Blocks: serialised pieces, in memory or in a spill file. The loop never looks inside one."""

from __future__ import annotations

import pickle
from array import array
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, SupportsIndex

from amr.common import scratch
from amr.workers import pickling
from amr.workers.job_code import unpicklable
from amr.workers.pickling import Buffer
from amr.workers.remote import Bulky, Remote


class Block(Bulky):
    """Pieces that can be read one by one. An empty piece reads as None."""

    __slots__ = ("__weakref__", "first", "offsets", "store")

    def __init__(self, store: Buffer | str, offsets: array[int], first: int = 0) -> None:
        self.store = store
        """The bytes, or a spill file's path."""
        self.offsets = offsets
        self.first = first

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        store: Any = self.store
        if not isinstance(store, str):
            store = pickle.PickleBuffer(store) if int(protocol) >= 5 else bytes(store)
        return Block, (store, self.offsets, self.first)

    def __len__(self) -> int:
        return self.first + len(self.offsets) - 1

    def __iter__(self) -> Iterator[Any]:
        return map(self.load, range(self.first, len(self)))

    @property
    def size(self) -> int:  # type: ignore[override]
        return self.offsets[-1] - self.offsets[0]

    def piece_size(self, piece: int) -> int:
        return self.offsets[piece - self.first + 1] - self.offsets[piece - self.first]

    def read(self, piece: int) -> Buffer:
        start, size = self.offsets[piece - self.first], self.piece_size(piece)
        if not size:
            return b""
        if isinstance(self.store, str):
            with open(self.store, "rb") as file:
                file.seek(start)
                return file.read(size)
        start -= self.offsets[0]
        return memoryview(self.store)[start : start + size]

    def load(self, piece: int) -> Any:
        data = self.read(piece)
        return pickling.loads(data) if data else None

    def only(self, pieces: range) -> Block:
        """The same block without the bytes of other pieces, which then need not be sent."""
        offsets, store = self.offsets[pieces.start : pieces.stop + 1], self.store
        if not isinstance(store, str):
            store = memoryview(store)[offsets[0] : offsets[-1]]
        return Block(store, offsets, pieces.start)

    def discard(self) -> None:
        if isinstance(self.store, str):
            scratch.remove(self.store)


def write_block(pieces: Iterable[object], allowance: int, folder: str | None) -> Block:
    """A block in memory, if it fits the allowance or there is no folder, and else in a file."""
    offsets = array("q", [0])
    held: list[bytes] = []
    encoded = (_encode(piece, offsets) for piece in pieces)
    for data in encoded:
        held.append(data)
        if folder and offsets[-1] > allowance:
            return Block(_spill(chain(held, encoded), folder), offsets)
    return Block(b"".join(held), offsets)


def _encode(piece: object, offsets: array[int]) -> bytes:
    try:
        data = b"" if piece is None else pickling.dumps(piece)
    except Exception as error:
        raise unpicklable("a record", error) from error
    offsets.append(offsets[-1] + len(data))
    return data


def _spill(data: Iterable[bytes], folder: str) -> str:
    path = scratch.new_path(folder)
    try:
        with scratch.explaining_full_disk(), open(path, "xb", opener=scratch.private) as file:
            file.writelines(data)
    except BaseException:
        scratch.remove(path)
        raise
    return path


BlockOrRemote = Block | Remote
"""What the loop holds of a task's output: on a cluster, only a handle."""
