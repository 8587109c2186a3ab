"""Reducers that bring equal keys together by hash, within a memory budget."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, islice, repeat
from operator import attrgetter, mod
from typing import Any, NamedTuple

from amr.common.checks import MIB
from amr.common.sizes import weigh_all, weigh_one
from amr.engine.reducers.keys import checked_pairs, stable_hashes
from amr.engine.task.blocks import Block, write_block
from amr.engine.task.chunks import Chunk, batches, concatenated, in_lists
from amr.engine.task.reducer import EXPANSION, Reducer
from amr.engine.task.task import Task

BUCKETS = 61
# A bucket that is too large is divided again. Remainders by distinct primes are independent.
_DIVISORS = (31, 29, 23, 19)
_SHARE = 4 * MIB

Table = dict[Any, Any]


class Columns(NamedTuple):
    """One bucket's piece of a block."""

    keys: list[Any]
    values: list[Any]
    label: int
    """What `Hashed.label` said of its task."""


class Hashed(Reducer):
    """A by-key reducer. A block has a piece for each bucket, so finishing reads one at a time."""

    def partitions(self, workers: int) -> int:
        return min(workers, BUCKETS)

    def columns(self, chunks: Iterator[Chunk], task: Task) -> Iterator[tuple[list[Any], list[Any]]]:
        """What a batch sends on, in batches that fit in memory. By default, every pair."""
        pieces = (Columns(keys, values, 0) for keys, values in checked_pairs(chunks, task))
        return ((keys, values) for keys, values, _ in _regrouped(pieces, task.memory // 4))

    def label(self, task: Task) -> int:
        """A number that goes with each of a task's pieces: by default, that of its branch."""
        return task.settings.branch

    def absorb(self, table: Table, keys: list[Any], values: list[Any]) -> None:
        """Take one piece into a bucket's table."""
        raise NotImplementedError

    def rows(self, pieces: Iterator[Columns], task: Task) -> Iterable[Any]:
        """One bucket's output."""
        return self.table(pieces, task).items()

    def table(self, pieces: Iterable[Columns], task: Task) -> Table:
        table: Table = {}
        for keys, values, _ in pieces:
            task.timed(self.absorb, table, keys, values)
        return table

    def combine(self, chunks: Iterator[Chunk], task: Task) -> Iterator[tuple[int, Block]]:
        partitions = task.settings.partitions
        for keys, values in self.columns(chunks, task):
            pieces = _scatter(keys, values, self.label(task), BUCKETS)
            for partition in range(partitions):
                first, stop = (BUCKETS * n // partitions for n in (partition, partition + 1))
                if any(mine := pieces[first:stop]):
                    yield partition, task.block(mine + [None] * (_width(partitions) - len(mine)))

    def merge(self, blocks: Sequence[Block], task: Task) -> Block:
        def merged(bucket: int) -> tuple[Any, ...] | None:
            table = self.table(_pieces(blocks, bucket), task)
            return (list(table), list(table.values()), 0) if table else None

        return task.block(map(merged, range(len(blocks[0]))))

    def shares(self, size: int, partition: int, partitions: int, workers: int) -> Sequence[range]:
        width = _width(partitions)
        count = min(width, max(size // _SHARE + 1, min(workers // partitions, size >> 16)))
        return [range(width * n // count, width * (n + 1) // count) for n in range(count)]

    def needed(self, block: Block, share: range) -> Block:
        return block.only(share)

    def finish(self, blocks: Sequence[Block], share: range, task: Task) -> Iterator[list[Any]]:
        for bucket in share:
            yield from self._finish_bucket(blocks, bucket, _DIVISORS, task)

    def name_of(self, record: Any) -> Any:
        return record[0]

    def _finish_bucket(
        self, blocks: Sequence[Block], bucket: int, divisors: Sequence[int], task: Task
    ) -> Iterator[list[Any]]:
        size = sum(block.piece_size(bucket) for block in blocks)
        if size * EXPANSION <= task.memory or not divisors:
            if size:
                yield from in_lists(self.rows(_pieces(blocks, bucket), task))
            return
        divisor, finer = divisors[0], []
        for keys, values, label in _regrouped(_pieces(blocks, bucket), task.memory // 4):
            finer.append(write_block(_scatter(keys, values, label, divisor), 0, task.folder))
        for part in range(divisor):
            # What will not divide is one hot key.
            divides = sum(block.piece_size(part) for block in finer) < 0.8 * size
            yield from self._finish_bucket(finer, part, divisors[1:] if divides else (), task)
        for block in finer:
            block.discard()


def tables(
    absorb: Callable[..., object],
    arguments: Iterable[Sequence[Any]],
    task: Task,
    kind: type[Table] = dict,
) -> Iterator[tuple[list[Any], list[Any]]]:
    """Fill a table, and give it up as columns whenever it outgrows the task's memory."""
    table, look_at = kind(), 0.0
    for columns in arguments:
        task.timed(absorb, table, *columns)
        if table and time.perf_counter() >= look_at:  # it cannot grow much in so short a time
            look_at = time.perf_counter() + 0.005
            sample = [*islice(table.items(), 2), *islice(reversed(table.items()), 2)]
            if len(table) * weigh_one(sample) > task.memory // 2:
                yield list(table), list(table.values())
                table = kind()
    if table:
        yield list(table), list(table.values())


def _width(partitions: int) -> int:
    return -(-BUCKETS // partitions)


def _pieces(blocks: Iterable[Block], bucket: int) -> Iterator[Columns]:
    return (Columns(*piece) for block in blocks if (piece := block.load(bucket)))


def _scatter(keys: list[Any], values: list[Any], label: int, count: int) -> list[Any]:
    homes = list(map(mod, stable_hashes(keys), repeat(count)))
    scattered = []
    for column in (keys, values):
        buckets: list[list[Any]] = [[] for _ in range(count)]
        deque(map(list.append, map(buckets.__getitem__, homes), column), maxlen=0)
        scattered.append(buckets)
    return [(k, v, label) if k else None for k, v in zip(*scattered, strict=True)]


def _regrouped(pieces: Iterable[Columns], most: int) -> Iterator[Columns]:
    def weight_of(piece: Columns) -> int:
        return weigh_all(piece.keys) + weigh_all(piece.values) + 32 * len(piece.keys)

    for label, same in groupby(pieces, attrgetter("label")):
        for some in batches(same, weight_of, most):
            keys, values, _ = zip(*some, strict=True)
            yield Columns(concatenated(keys), concatenated(values), label)
