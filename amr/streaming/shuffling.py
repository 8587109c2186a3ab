"""The partition-and-sort node: map output by reducer, and each reducer's input in order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from amr.common.checks import KIB
from amr.engine.task.blocks import Block, write_block
from amr.engine.task.chunks import Chunk
from amr.engine.task.reducer import Reducer
from amr.engine.task.task import Task
from amr.report import Location
from amr.streaming.spec import Ordering

if TYPE_CHECKING:
    from amr.streaming.records import Records

_ROW_COST = 130  # bytes of arrays for each row being sorted
_PAGES_IN_MEMORY = 128


class Partition(NamedTuple):
    """One reducer's share of the map output."""

    number: int
    blocks: Sequence[Block]


@dataclass(frozen=True)
class PartitionAndSort(Reducer):
    """The shuffle. Map tasks make their own blocks, since a combiner's failure is theirs."""

    count: int
    finishes_empty_partitions = True

    def partitions(self, workers: int) -> int:
        return self.count

    def combine(self, chunks: Iterator[Chunk], task: Task) -> Iterator[tuple[int, Block]]:
        return (block for chunk in chunks for blocks in chunk.records for block in blocks)

    def shares(self, size: int, partition: int, partitions: int, workers: int) -> Sequence[int]:
        return [partition]

    def finish(self, blocks: Sequence[Block], share: int, task: Task) -> Iterator[list[Any]]:
        yield [Partition(share, blocks)]

    def name_of(self, record: Partition) -> Location:
        return Location(f"reduce task {record.number}")


def in_order(partition: Partition, ordering: Ordering, task: Task) -> Iterator[Records]:
    """A partition's records, sorted at once if they fit in memory, and else as runs on disk."""
    from amr.streaming.ordering import sort

    most = max(task.memory // 2, 64 * KIB)
    runs: list[_Run] = []
    try:
        for records, is_last in _batches((p for block in partition.blocks for p in block), most):
            records = records.take(sort(records, ordering)[0])
            if is_last and not runs:
                yield records
                return
            runs.append(_write_run([records], most, task))
            del records
        while len(runs) > _PAGES_IN_MEMORY // 2:
            groups = [runs[at : at + 32] for at in range(0, len(runs), 32)]
            runs = [_write_run(_merge(group, ordering), most, task) for group in groups]
            for run in (run for group in groups for run in group):
                run.pages.discard()
        yield from _merge(runs, ordering) if runs else ()
    finally:
        for run in runs:
            run.pages.discard()


class _Run(NamedTuple):
    """One sorted run, in pages on disk."""

    pages: Block
    fences: list[Records]
    """Each page's first line."""


def _cost(records: Records) -> int:
    return 3 * int(records.sizes.sum()) + _ROW_COST * len(records.sizes)


def _batches(pieces: Iterable[Records], most: int) -> Iterator[tuple[Records, bool]]:
    from amr.streaming.records import Records

    held: list[Records] = []
    cost = 0
    for piece in pieces:
        if held and cost + _cost(piece) > most:
            whole, held, cost = Records.concatenate(held), [], 0
            yield whole, False
            del whole
        held.append(piece)
        cost += _cost(piece)
    if held:
        whole, held = Records.concatenate(held), []
        yield whole, True


def _write_run(slabs: Iterable[Records], most: int, task: Task) -> _Run:
    fences = []

    def pages() -> Iterator[Records]:
        for records in slabs:
            count = max(
                1, len(records.sizes) * (most // _PAGES_IN_MEMORY) // max(_cost(records), 1)
            )
            for start in range(0, len(records.sizes), count):
                fences.append(records.take(slice(start, start + 1)).compact())
                yield records.take(slice(start, start + count)).compact()

    return _Run(write_block(pages(), 0, task.folder), fences)


def _merge(runs: list[_Run], ordering: Ordering) -> Iterator[Records]:
    """Merge sorted runs.

    Pages are read in the order of their first lines. Whatever sorts before the next page's
    first line is final; the rest, at most a page from each run, is carried over.
    """
    import numpy as np

    from amr.streaming.ordering import sort
    from amr.streaming.records import Records

    pages = [(run, page) for run in runs for page in range(len(run.fences))]
    fences = Records.concatenate([fence for run in runs for fence in run.fences])
    queue = sort(fences, ordering)[0].tolist()
    carried, carried_from = fences.take(slice(0, 0)).compact(), np.empty(0, np.intp)
    step = _PAGES_IN_MEMORY // 2
    for at in range(0, len(queue), step):
        numbers = queue[at : at + step + 1]
        parts = [pages[n][0].pages.load(pages[n][1]) for n in numbers[:step]]
        parts += [pages[n][0].fences[pages[n][1]] for n in numbers[step:]]
        sources = np.append(carried_from, np.repeat(numbers, [len(p.sizes) for p in parts]))
        records = Records.concatenate([carried, *parts])
        order = sources.argsort(kind="stable")  # pages are numbered in input order
        order = order.take(sort(records.take(order), ordering)[0])
        stop = int(order.argmax()) if len(numbers) > step else len(order)  # at the last row added
        yield records.take(order[:stop])
        carried, carried_from = (
            records.take(order[stop + 1 :]).compact(),
            sources.take(order[stop + 1 :]),
        )
