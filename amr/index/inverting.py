"""The two ends of indexing in the workers: documents to texts, and texts to pages."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any

from isal import isal_zlib

from amr.common.checks import KIB
from amr.engine.task.blocks import Block
from amr.engine.task.chunks import Chunk, Origin, batches
from amr.engine.task.reducer import Reducer
from amr.engine.task.task import Task
from amr.errors import UsageError
from amr.index import store
from amr.readers.unread import Unread
from amr.readers.words import DocumentWords
from amr.text.words import Tokenizer, slices

if TYPE_CHECKING:
    from amr.arrays.base import Array
    from amr.index.pages import Postings

_BUCKET_BITS = 5
_BUCKETS = 1 << _BUCKET_BITS
_LONGEST_TITLE = 500
_PASSAGE = 4 * KIB  # larger ones compress better, and make a snippet slower
_COST = 24  # bytes of memory that it takes to invert a byte of text


class DocumentTexts(DocumentWords):
    """Yields a document's location and title, and then its text in pieces."""

    verb = "build_index"
    preload = ("amr.index.pages", "amr.index.parts", "amr.text.word_ids", "icu4py.breakers")

    def identity(self) -> object:
        return "DocumentTexts", store.FORMAT_VERSION, super().identity()

    def read_document(self, piece: object, origin: Origin, task: Task) -> Iterator[Chunk]:
        assert isinstance(piece, Unread)
        if piece.kind == "html":
            piece = piece._replace(parsed=piece.parse(self.needs_paragraphs, with_title=True))
        title = piece.parsed.page.title[:_LONGEST_TITLE] if piece.parsed else ""
        texts = self.texts(piece, origin, task)
        first = next(texts, None)  # a document that cannot be read is not listed
        heading = str(piece.location), title
        yield Chunk([heading, *([first.data] if first else [])], lambda _: origin)
        for text in texts:
            yield Chunk([text.data], lambda _: origin)

    def read_strings(self, strings: Chunk, task: Task) -> Iterator[Chunk]:
        raise UsageError("build_index takes documents; wrap a string in amr.Document(name, text)")


@dataclass(frozen=True)
class Invert(Reducer):
    """Turns documents' texts into postings.

    A block's pieces are how many documents it starts, their rows and passages, and each bucket.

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
                if isinstance(record, tuple):
                    batch.start(record, (task.settings.branch << 40) + chunk.locate(index)[0])
                    continue
                record = self.tokenizer.without_colours(record)
                passages = slices(record, _PASSAGE, whole_lines=self.tokenizer.name == "ja")
                for text in [record] if self.tokenizer.ngram > 1 else passages:
                    batch.add(text)
                    if batch.size >= most:
                        yield from batch.blocks(task)
                        batch = _Batch(self.tokenizer, batch.last_length)
        yield from batch.blocks(task)

    def finish(self, blocks: Sequence[Block], share: Any, task: Task) -> Iterator[list[Any]]:
        """`store.Documents`, and pages."""
        from amr.index import pages

        firsts = [0]
        for block in blocks:
            if contents := block.load(1):
                rows = [(firsts[-1] + row[0], *row[1:]) for row in contents[0]]
                base = firsts[-1] << store.POSITION_BITS
                passages = [store.passage_row(base + start, *rest) for start, *rest in contents[1]]
                yield [store.Documents(rows, passages)]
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
        self._started: list[tuple[str, int, str]] = []
        self._texts: list[bytes] = []
        self._owners: list[int] = []
        self.size = 0

    def start(self, heading: tuple[str, ...], place: int) -> None:
        location, title = heading
        self._started.append((location, place, title))

    def add(self, text: bytes) -> None:
        self._texts.append(text)
        self._owners.append(len(self._started))
        self.size += len(text)

    def blocks(self, task: Task) -> Iterator[tuple[int, Block]]:
        import numpy as np

        from amr.text.word_ids import Vocabulary

        if not self._started and not self._texts:
            return
        vocabulary = Vocabulary(self._tokenizer)
        numbers, ends = vocabulary.number(self._texts or [b""])
        sizes = np.diff(ends, prepend=0)
        lengths = np.bincount(self._owners or [0], sizes, len(self._started) + 1).astype(np.intp)
        offsets = lengths - lengths.cumsum()
        offsets[0] = self._continues_at
        positions = np.arange(len(numbers)) + offsets.repeat(lengths)
        documents = np.arange(-1, len(self._started), dtype=np.int32).repeat(lengths)
        lengths[0] += self._continues_at
        self.last_length = int(lengths[-1])
        contents = self._rows(lengths.tolist()), self._passages(sizes, documents, positions)
        buckets = self._buckets(vocabulary.words, numbers, documents, positions)
        for partition in range(partitions := task.settings.partitions):
            pieces = [
                len(self._started),
                None if partition else contents,
                *buckets[partition::partitions],
            ]
            yield partition, task.block(pieces, most=256 * KIB)

    def _rows(self, lengths: list[int]) -> list[tuple[int, str, int, int, str]]:
        """For each document: its number, location, place in the input, length and title."""
        each = enumerate(zip([("", 0, ""), *self._started], lengths, strict=True), -1)
        rows = [(n, name, place, length, title) for n, ((name, place, title), length) in each]
        return rows if self._owners and not self._owners[0] else rows[1:]

    def _passages(
        self, sizes: Array, documents: Array, positions: Array
    ) -> list[tuple[int, int, bytes]]:
        """For each text that has words: where it starts, how many it has, and its bytes."""
        firsts = (sizes.cumsum() - sizes).compress(sizes)
        starts = documents.take(firsts).astype("i8") << store.POSITION_BITS
        starts += positions.take(firsts)
        texts = (isal_zlib.compress(text, 1) for text in compress(self._texts, sizes.tolist()))
        return list(zip(starts.tolist(), sizes.compress(sizes).tolist(), texts, strict=True))

    def _buckets(
        self, words: list[str], numbers: Array, documents: Array, positions: Array
    ) -> list[Postings | None]:
        from amr.index import pages, parts

        if not len(numbers):
            return [None] * _BUCKETS
        occurrences = words, numbers, documents, positions
        if parts.are_indexed(self._tokenizer):
            occurrences = parts.with_parts(*occurrences)
        postings = pages.invert(*occurrences)
        bounds = (postings.hashes >> 32 - _BUCKET_BITS).searchsorted(range(_BUCKETS + 1))
        return [part if part.words else None for part in postings.cut(bounds.tolist())]
