"""The reducer behind a sub-flow that is used twice: it only keeps records, in order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from amr.common.checks import MIB
from amr.engine.task.blocks import Block
from amr.engine.task.reducer import Collect
from amr.engine.task.task import Task


class Keep(Collect):
    """Holds a stage's records for any number of later branches, each of which gets copies."""

    def identity(self) -> object:
        return "Keep"

    def shares(self, size: int, partition: int, partitions: int, workers: int) -> Sequence[Any]:
        among = min(size // MIB + 1, 4 * workers)
        return [(number, among) for number in range(among)]

    def finish(self, blocks: Sequence[Block], share: Any, task: Task) -> Iterator[Sequence[Any]]:
        number, among = share
        return chain.from_iterable(
            blocks[len(blocks) * number // among : len(blocks) * (number + 1) // among]
        )
