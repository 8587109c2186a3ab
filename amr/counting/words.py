"""The planner's batch-level form of `words()` followed by `frequencies()`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from amr.arrays import worth_numpy
from amr.common.checks import MIB
from amr.common.packed import Tally
from amr.counting.chunk_counts import SCAN, ChunkCounts, partitioned
from amr.counting.reducers import SumTallies
from amr.engine.task.blocks import Block
from amr.engine.task.chunks import Chunk, Origin, batches
from amr.engine.task.reducer import Reducer
from amr.engine.task.task import Task
from amr.readers.pieces import Text
from amr.readers.words import Words, joined
from amr.text.words import Tokenizer, slices


class RawText(Words):
    """Passes text on as it is, where `Words` would cut it up."""

    def identity(self) -> object:
        return "RawText", super().identity()

    def parse(self, text: Text, origin: Origin, task: Task) -> Iterator[Chunk]:
        yield Chunk([self._cleaned(text.data)], lambda _: origin)

    def read_strings(self, strings: Chunk, task: Task) -> Iterator[Chunk]:
        # A checkpoint must know each input's own text.
        for some in (
            [chunk for _, chunk in strings.by_input()]
            if task.settings.separate_inputs
            else [strings]
        ):
            yield Chunk([self._cleaned(joined(some))], some.locate)

    def _cleaned(self, text: bytes) -> bytes:
        return text if self.tokenizer.ngram > 1 else self.tokenizer.without_colours(text)


@dataclass(frozen=True, eq=False, repr=False)
class CountChunks(Reducer):
    """Counts the chunks of text between certain word breaks, and finds their words after merging.

    It yields tallies for `SumTallies`, so it may let go of partial counts at any time.
    """

    tokenizer: Tokenizer
    commutes = True
    merge_at = 16

    def identity(self) -> object:
        return "CountChunks", self.tokenizer.identity()

    def partitions(self, workers: int) -> int:
        return workers

    def condensed(self, records: Sequence[Any]) -> Sequence[Any]:
        if sum(map(len, records)) < MIB:  # a page's counts are no smaller than its text
            return records
        counts = ChunkCounts(self.tokenizer)
        for text in _in_slices(records):
            counts.add_text(text)
        return [counts.as_plain_data()]

    def combine(self, chunks: Iterator[Chunk], task: Task) -> Iterator[tuple[int, Block]]:
        records = _in_slices(record for chunk in chunks for record in chunk.records)
        for counts in self._filled(_add, records, task):
            shares = partitioned(counts.merged(), task.settings.partitions)
            for partition, share in enumerate(shares):
                if any(share):
                    yield partition, task.block([share])

    def merge(self, blocks: Sequence[Block], task: Task) -> Block:
        filled = self._filled(ChunkCounts.add_counts, chain.from_iterable(blocks), task)
        return task.block(counts.merged() for counts in filled)

    def shares(self, size: int, partition: int, partitions: int, workers: int) -> Sequence[Any]:
        among = max(1, min(workers // partitions, size // MIB))
        return [(number, among) for number in range(among)]

    def finish(self, blocks: Sequence[Block], share: Any, task: Task) -> Iterator[Tally]:
        number, among = share

        def add_share(counts: ChunkCounts, piece: Any) -> None:
            counts.add_counts(partitioned(piece, among)[number])

        for counts in self._filled(add_share, chain.from_iterable(blocks), task):
            yield from counts.word_counts()

    def _filled(self, add: Any, values: Iterable[Any], task: Task) -> Iterator[ChunkCounts]:
        counts = ChunkCounts(self.tokenizer)
        for value in values:
            add(counts, value)
            if counts.size > task.memory // 6:
                counts.merged()
                if counts.size > task.memory // 12:
                    yield counts
                    counts = ChunkCounts(self.tokenizer)
        yield counts


def _in_slices(records: Iterable[object]) -> Iterator[Any]:
    """Cut texts into slices for scanning. Counts from a checkpoint pass as they are."""
    for record in records:
        yield from slices(record, SCAN) if isinstance(record, bytes) else [record]


def _add(counts: ChunkCounts, record: Any) -> None:
    (counts.add_text if isinstance(record, bytes) else counts.add_plain_data)(record)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CountNgrams(SumTallies):
    """Counts the n-grams of texts, and sums them as tallies."""

    tokenizer: Tokenizer

    def identity(self) -> object:
        return "CountNgrams", self.tokenizer.identity()

    def combine(self, chunks: Iterator[Chunk], task: Task) -> Iterator[tuple[int, Block]]:
        texts, most = (text for chunk in chunks for text in chunk.records), task.memory // 12
        tallies = (t for some in batches(texts, len, most) for t in self._tallies(some, most))
        return super().combine((Chunk(tally, lambda _: (0, None)) for tally in tallies), task)

    def _tallies(self, texts: list[bytes], most: int) -> Iterable[Tally]:
        if worth_numpy(sum(map(len, texts))):
            from amr.counting.ngrams import ngram_tallies

            return ngram_tallies(self.tokenizer, texts, most)
        return [Tally.of(Counter(chain.from_iterable(self.tokenizer.word_lists(texts))).items())]
