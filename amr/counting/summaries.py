"""What `amr wordcount` can say beside the counts: their totals, and each document's own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from amr.common.packed import Tally
from amr.engine.task.chunks import Chunk, Origin, in_lists
from amr.engine.task.task import Task
from amr.readers.unread import Unread
from amr.readers.words import DocumentWords

TOTALS = "totals"
"""The topic of notes on how many "words" there are, and how many are "distinct"."""


@dataclass(frozen=True, eq=False, repr=False)
class Summarise:
    """A step that notes the totals of all counts, and passes on those of at least `least`."""

    least: int = 1

    builtin = True

    def __call__(self, chunks: Iterator[Chunk], task: Task) -> Iterator[Chunk]:
        for chunk in chunks:
            if not (pairs := chunk.records):
                continue
            counts = pairs.counts if isinstance(pairs, Tally) else [count for _, count in pairs]
            origin = chunk.locate(0)
            task.note(origin, TOTALS, "words", sum(counts))
            task.note(origin, TOTALS, "distinct", len(counts))
            if self.least == 1:
                yield chunk
            elif kept := [pair for pair in pairs if pair[1] >= self.least]:
                yield Chunk(Tally.of(kept) if isinstance(pairs, Tally) else kept, chunk.locate)


@dataclass(frozen=True)
class DocumentCounts(DocumentWords):
    """Yields `(document, word, count)`, most common first, or `(document, words, distinct)`."""

    top: int | None = None
    least: int = 1
    totals_only: bool = False

    def identity(self) -> object:
        return "DocumentCounts", super().identity(), self.top, self.least, self.totals_only

    def read_document(self, piece: object, origin: Origin, task: Task) -> Iterator[Chunk]:
        assert isinstance(piece, Unread)
        texts = (text.data for text in self.texts(piece, origin, task))
        counts = Counter(chain.from_iterable(self.tokenizer.word_lists(texts)))
        task.note(origin, TOTALS, "words", counts.total())
        name = str(piece.location)
        if self.totals_only:
            yield Chunk([(name, counts.total(), len(counts))], lambda _: origin)
            return
        kept = (pair for pair in counts.items() if pair[1] >= self.least)
        ranked = sorted(kept, key=lambda pair: (-pair[1], pair[0]))[: self.top]
        for rows in in_lists((name, *pair) for pair in ranked):
            yield Chunk(rows, lambda _: origin)
