"""The planner's batch-level form of `words()` followed by `frequencies()`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from amr.engine.blocks import Block
from amr.engine.parts import Chunk, Origin
from amr.engine.reducers.base import Reducer
from amr.engine.task import Task
from amr.flow.pieces import Text
from amr.flow.reading import Words, joined
from amr.formats.word_count import ChunkCounts
from amr.formats.words import Tokenizer


class Texts(Words):
    """Passes text on as it is, where `Words` would cut it up."""

    def parse(self, text: Text, origin: Origin, task: Task) -> Iterator[Chunk]:
        yield Chunk([text.data], lambda _: origin)

    def parse_strings(self, strings: Chunk, task: Task) -> Iterator[Chunk]:
        yield Chunk([joined(strings)], strings.locate)


@dataclass(frozen=True)
class CountChunks(Reducer):
    """Yields (word, count) pairs for `Sum`, so it may let go of partial counts at any time."""

    tokenizer: Tokenizer
    commutes = True
    merge_at = 16

    def partitions(self, workers: int) -> int:
        return workers

    def combine(self, chunks: Iterator[Chunk], task: Task) -> Iterator[tuple[int, Block]]:
        texts = (text for chunk in chunks for text in chunk.records)
        for counts in self._filled(ChunkCounts.add_text, texts, task):
            for partition, share in enumerate(counts.partitioned(task.program.partitions)):
                if any(share):
                    yield partition, task.block([share])

    def merge(self, blocks: Sequence[Block], task: Task) -> Block:
        return task.block(counts.merged() for counts in self._loaded(blocks, task))

    def finish(self, blocks: Sequence[Block], share: Any, task: Task) -> Iterator[list[Any]]:
        for counts in self._loaded(blocks, task):
            yield from counts.word_counts()

    def _loaded(self, blocks: Sequence[Block], task: Task) -> Iterator[ChunkCounts]:
        return self._filled(ChunkCounts.add_counts, (p for block in blocks for p in block), task)

    def _filled(self, add: Any, values: Iterable[Any], task: Task) -> Iterator[ChunkCounts]:
        counts = ChunkCounts(self.tokenizer)
        for value in values:
            add(counts, value)
            if counts.size > task.memory // 4:
                counts.merged()
                if counts.size > task.memory // 8:
                    yield counts
                    counts = ChunkCounts(self.tokenizer)
        yield counts
