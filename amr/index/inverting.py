"""The two ends of indexing in the workers: documents to texts, and texts to pages."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from amr.common.checks import KIB, MIB
from amr.engine.task.blocks import Block
from amr.engine.task.chunks import Chunk, Origin, batches
from amr.engine.task.reducer import Reducer
from amr.engine.task.task import Task
from amr.errors import UsageError
from amr.readers.unread import Unread
from amr.readers.words import DocumentWords
from amr.text.words import Tokenizer, slices

if TYPE_CHECKING:
    from amr.index.pages import Postings

_BUCKET_BITS = 5
_BUCKETS = 1 << _BUCKET_BITS
_COST = 24  # bytes of memory that it takes to invert a byte of text


class DocumentTexts(DocumentWords):
    """Yields a document's location, and then its text in pieces."""

    verb = "build_index"
    preload = ("amr.index.pages", "amr.text.word_ids", "icu4py.breakers")

    def identity(self) -> object:
        return "DocumentTexts", super().identity()

    def read_document(self, piece: object, origin: Origin, task: Task) -> Iterator[Chunk]:
        texts = self.texts(piece, origin, task)
        first = next(texts, None)  # a document that cannot be read is not listed
        assert isinstance(piece, Unread)
        yield Chunk([str(piece.location), *([first.data] if first else [])], lambda _: origin)
        for text in texts:
            yield Chunk([text.data], lambda _: origin)

    def read_strings(self, strings: Chunk, task: Task) -> Iterator[Chunk]:
        raise UsageError("build_index takes documents; wrap a string in amr.Document(name, text)")


@dataclass(frozen=True)
class Invert(Reducer):
    """Turns documents' texts into postings.

    A block's pieces are how many documents it starts, their table, then a piece per bucket.

    Documents are numbered by the order of blocks, so every partition gets every block's count.
    """

    tokenizer: Tokenizer
    commutes = wants_long_batches = True

    def identity(self) -> object:
        return "Invert", self.tokenizer.identity()

    def partitions(self, workers: int) -> int:
        return min(workers, _BUCKETS)

    def combine(self, chunks: Iterator[Chunk], task: Task) -> Iterator[tuple[int, Block]]:
        most = max(task.memory // _COST, 16 * KIB)
        batch = _Batch(self.tokenizer, continues_at=0)
        for chunk in chunks:
            for index, record in enumerate(chunk.records):
                if isinstance(record, str):
                    batch.start(record, (task.settings.branch << 40) + chunk.locate(index)[0])
                    continue
                whole = self.tokenizer.ngram > 1 or self.tokenizer.name == "ja"
                record = self.tokenizer.without_colours(record)
                for text in [record] if whole else slices(record, min(most, MIB)):
                    batch.add(text)
                    if batch.size >= most:
                        yield from batch.blocks(task)
                        batch = _Batch(self.tokenizer, batch.last_length)
        yield from batch.blocks(task)

    def finish(self, blocks: Sequence[Block], share: Any, task: Task) -> Iterator[list[Any]]:
        """Rows for the documents table, as lists, and pages."""
        from amr.index import pages

        firsts = [0]
        for block in blocks:
            if table := block.load(1):
                yield [[(firsts[-1] + row[0], *row[1:]) for row in table]]
            firsts.append(firsts[-1] + block.load(0))
        for bucket in range(2, len(blocks[0])):
            # When a bucket does not fit in memory, its words are each spread over several pages.
            for parts in batches(_parts(blocks, firsts, bucket), _size, task.memory // 16):
                yield list(pages.paginate(pages.merge(parts)))


def _parts(blocks: Sequence[Block], firsts: list[int], bucket: int) -> Iterator[Postings]:
    for block, first in zip(blocks, firsts, strict=False):
        if part := block.load(bucket):
            yield part._replace(documents=part.documents + first)


def _size(part: Postings) -> int:
    return len(part.positions) + 12 * len(part.documents) + 20 * len(part.words)


class _Batch:
    """Texts on their way into one block. Document -1 is the previous batch's last, continued."""

    def __init__(self, tokenizer: Tokenizer, continues_at: int) -> None:
        self._tokenizer = tokenizer
        self._continues_at = self.last_length = continues_at
        self._started: list[tuple[str, int]] = []
        self._texts: list[bytes] = []
        self._owners: list[int] = []
        self.size = 0

    def start(self, location: str, place: int) -> None:
        self._started.append((location, place))

    def add(self, text: bytes) -> None:
        self._texts.append(text)
        self._owners.append(len(self._started))
        self.size += len(text)

    def blocks(self, task: Task) -> Iterator[tuple[int, Block]]:
        import numpy as np

        from amr.index import pages
        from amr.text.word_ids import Vocabulary

        if not self._started and not self._texts:
            return
        vocabulary, count = Vocabulary(self._tokenizer), len(self._started) + 1
        numbers, ends = vocabulary.number(self._texts or [b""])
        lengths = np.bincount(self._owners or [0], np.diff(ends, prepend=0), count).astype(np.intp)
        buckets: list[Postings | None] = [None] * _BUCKETS
        if len(numbers):
            offsets = lengths - lengths.cumsum()
            offsets[0] = self._continues_at
            positions = np.arange(len(numbers)) + offsets.repeat(lengths)
            documents = np.arange(-1, count - 1, dtype=np.int32).repeat(lengths)
            postings = pages.invert(vocabulary.words, numbers, documents, positions)
            bounds = (postings.hashes >> 32 - _BUCKET_BITS).searchsorted(range(_BUCKETS + 1))
            buckets = [part if part.words else None for part in postings.cut(bounds.tolist())]
        lengths[0] += self._continues_at
        self.last_length = int(lengths[-1])
        rows = [("", 0), *self._started]
        table = [(n - 1, *rows[n], length) for n, length in enumerate(lengths.tolist())]
        table = table if self._owners and not self._owners[0] else table[1:]
        partitions = task.settings.partitions
        for partition in range(partitions):
            mine = buckets[partition::partitions]
            yield (
                partition,
                task.block([count - 1, None if partition else table, *mine], most=256 * KIB),
            )
