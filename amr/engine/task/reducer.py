"""The three plain functions behind a shuffle: combine, merge and finish."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, ClassVar

from amr.common.packed import Packed
from amr.engine.task.blocks import Block
from amr.engine.task.chunks import Chunk, in_lists, regroup
from amr.engine.task.task import Task
from amr.workers.exceptions import PackedError

EXPANSION = 10
"""How much larger than their pickle small values are in memory."""


class ReducerError(Exception):
    """A reducing function raised. It is pure, so the job fails without a retry."""

    def __init__(self, key: object, error: PackedError) -> None:
        super().__init__(key, error)


class Reducer:
    """An operator across a shuffle, as three plain functions.

    A task combines its batch into blocks, blocks are merged as they pile up, and the next stage
    finishes them. Blocks reach `merge` and `finish` in input order, unless the reducer commutes.
    """

    commutes: ClassVar[bool] = False
    merge_at: ClassVar[int | None] = None
    """How many blocks are worth merging while the job runs."""

    finishes_empty_partitions: ClassVar[bool] = False

    @property
    def builtin(self) -> bool:
        return True

    @property
    def merges_in_a_tree(self) -> bool:
        """Whether merging shrinks blocks. A cluster then merges them whole, without partitions."""
        return self.merge_at is not None

    @property
    def wants_long_batches(self) -> bool:
        """True if larger batches make the shuffle cheaper, and so are worth waiting for."""
        return self.merges_in_a_tree

    def condensed(self, records: Sequence[object]) -> Sequence[Any]:
        """Plain data that `combine` takes in place of one input's records: for a checkpoint."""
        return records

    def partitions(self, workers: int) -> int:
        return 1

    def combine(self, chunks: Iterator[Chunk], task: Task) -> Iterator[tuple[int, Block]]:
        """A batch's records as blocks, each for one partition."""
        raise NotImplementedError

    def merge(self, blocks: Sequence[Block], task: Task) -> Block:
        """One block that stands for these blocks of a partition."""
        raise NotImplementedError

    def shares(self, size: int, partition: int, partitions: int, workers: int) -> Sequence[Any]:
        """How the finishing of a partition of this many bytes is divided among tasks."""
        return [None]

    def needed(self, block: Block, share: Any) -> Block:
        """The part of a block that one share reads."""
        return block

    def finish(self, blocks: Sequence[Block], share: Any, task: Task) -> Iterable[Sequence[Any]]:
        """Lists of records for the next stage."""
        raise NotImplementedError

    def name_of(self, record: Any) -> Any:
        """What to call this output record, if the next stage fails on it."""
        return record


class Collect(Reducer):
    """The last stage's sink: records as they are, on their way to the caller."""

    def identity(self) -> object:
        return "Collect"

    def combine(self, chunks: Iterator[Chunk], task: Task) -> Iterator[tuple[int, Block]]:
        lists = ([rows] if isinstance(rows, Packed) else in_lists(rows) for rows, _ in chunks)
        block = task.block(chain.from_iterable(lists))
        if block.size:
            yield 0, block


class Handoff(Reducer):
    """Records with their origins, on their way to a coroutine on the caller's loop."""

    def combine(self, chunks: Iterator[Chunk], task: Task) -> Iterator[tuple[int, Block]]:
        def pieces() -> Iterator[object]:
            for chunk in regroup(chunks, 1, 16):
                start = 0
                for some in in_lists(chunk.records):
                    yield some, list(map(chunk.locate, range(start, start + len(some))))
                    start += len(some)

        yield 0, task.block(pieces())


def function_identity(function: object) -> object:
    """How a function or type appears in a checkpoint's keys. `version` stands for its code."""
    if isinstance(function, type) or hasattr(function, "__origin__"):
        return repr(function)
    if dataclasses.is_dataclass(function):  # a callable object
        values = (getattr(function, field.name) for field in dataclasses.fields(function))
        return type(function).__name__, *map(function_identity, values)
    if isinstance(function, str | int | tuple | None):
        return function
    return sorted(function) if isinstance(function, frozenset) else type(function).__name__
