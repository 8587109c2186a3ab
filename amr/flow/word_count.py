"""The planner's batch-level form of `words()` followed by `frequencies()`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from amr.checks import MIB
from amr.engine.blocks import Block
from amr.engine.parts import Chunk, Origin, helpings
from amr.engine.reducers.base import Reducer
from amr.engine.task import Task
from amr.flow.pieces import Text
from amr.flow.reading import Words, joined
from amr.flow.tallies import SumTallies
from amr.formats import worth_numpy
from amr.formats.tally import Tally
from amr.formats.word_count import SCAN, ChunkCounts, partitioned
from amr.formats.words import Tokenizer, slices


class Texts(Words):
    """Passes text on as it is, where `Words` would cut it up."""

    def parse(self, text: Text, origin: Origin, task: Task) -> Iterator[Chunk]:
        yield Chunk([text.data], lambda _: origin)

    def parse_strings(self, strings: Chunk, task: Task) -> Iterator[Chunk]:
        # A checkpoint must know each input's own text.
        for some in [chunk for _, chunk in strings.by_input()] if task.program.tapes else [strings]:
            yield Chunk([joined(some)], some.locate)


@dataclass(frozen=True)
class CountChunks(Reducer):
    """Yields tallies for `SumTallies`, so it may let go of partial counts at any time."""

    tokenizer: Tokenizer
    commutes = True
    merge_at = 16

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
            shares = partitioned(counts.merged(), task.program.partitions)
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


def _in_slices(records: Iterable[Any]) -> Iterator[Any]:
    """Records are texts, or counts from a checkpoint."""
    for record in records:
        yield from slices(record, SCAN) if isinstance(record, bytes) else [record]


def _add(counts: ChunkCounts, record: Any) -> None:
    (counts.add_text if isinstance(record, bytes) else counts.add_plain_data)(record)


@dataclass(frozen=True, kw_only=True)
class CountNgrams(SumTallies):
    tokenizer: Tokenizer

    def combine(self, chunks: Iterator[Chunk], task: Task) -> Iterator[tuple[int, Block]]:
        texts, most = (text for chunk in chunks for text in chunk.records), task.memory // 12
        tallies = (t for some in helpings(texts, len, most) for t in self._tallies(some, most))
        return super().combine((Chunk(tally, lambda _: (0, None)) for tally in tallies), task)

    def _tallies(self, texts: list[bytes], most: int) -> Iterable[Tally]:
        if worth_numpy(sum(map(len, texts))):
            from amr.formats.ngrams import ngram_tallies

            return ngram_tallies(self.tokenizer, texts, most)
        return [Tally.of(Counter(chain.from_iterable(self.tokenizer.word_lists(texts))).items())]
