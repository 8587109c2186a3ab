"""The three plain functions behind a shuffle: combine, merge and finish."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, ClassVar

from amr.engine.blocks import Block
from amr.engine.parts import Chunk, Part, in_lists, regroup
from amr.engine.task import Assignment, Program, Task
from amr.packed import Packed
from amr.workers.pickling import PackedError
from amr.workers.protocol import Cursor

EXPANSION = 10
"""How much larger than their pickle small values are in memory."""


class ReducerError(Exception):
    """A reducing function raised. It is pure, so the job fails without a retry."""

    def __init__(self, key: object, error: PackedError) -> None:
        super().__init__(key, error)


class Reducer:
    """Blocks reach `merge` and `finish` in input order, unless the reducer commutes."""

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
        """Whether they leave less work for each record after the shuffle."""
        return self.merges_in_a_tree

    def condensed(self, records: Sequence[Any]) -> Sequence[Any]:
        """Plain data that `combine` takes in place of one input's records: for a checkpoint."""
        return records

    def partitions(self, workers: int) -> int:
        return 1

    def combine(self, chunks: Iterator[Chunk], task: Task) -> Iterator[tuple[int, Block]]:
        """A batch's records as blocks, each for one partition."""
        raise NotImplementedError

    def merge(self, blocks: Sequence[Block], task: Task) -> Block:
        raise NotImplementedError

    def shares(self, size: int, partition: int, partitions: int, workers: int) -> Sequence[Any]:
        """How the finishing of a partition of this many bytes is divided among tasks."""
        return [None]

    def needed(self, block: Block, share: Any) -> Block:
        """As much of a block as one share reads."""
        return block

    def finish(self, blocks: Sequence[Block], share: Any, task: Task) -> Iterable[Sequence[Any]]:
        """Lists of records for the next stage."""
        raise NotImplementedError

    def name_of(self, record: Any) -> Any:
        """What a failure in the next stage is blamed on."""
        return record


@dataclass(slots=True)
class Reduction(Part):
    """A share of one partition: how a stage reads the one before it."""

    reducer: Reducer
    blocks: Sequence[Any]
    share: Any

    def chunks(self, task: Task) -> Iterator[Chunk]:
        for records in self.reducer.finish(self.blocks, self.share, task):
            yield self._chunk(records)

    def _chunk(self, records: Sequence[Any]) -> Chunk:
        return Chunk(records, lambda index: (int(self.start), self.reducer.name_of(records[index])))


@dataclass(frozen=True)
class Merge:
    """A task that turns some of a partition's blocks into one."""

    program: Program

    def __call__(self, argument: tuple[Sequence[Block], Assignment], cursor: Cursor) -> Block:
        blocks, assignment = argument
        return self.program.sink.merge(blocks, Task(self.program, assignment, cursor))


class Collect(Reducer):
    """Records as they are, on their way to the caller."""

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
