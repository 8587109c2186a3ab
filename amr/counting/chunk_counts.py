"""Counting words in bulk: count chunks first, and find their words after merging."""

from __future__ import annotations

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

from amr.arrays import worth_numpy
from amr.common.checks import KIB, MIB
from amr.common.packed import Tally
from amr.engine.task.chunks import add_up
from amr.text.words import Tokenizer

if TYPE_CHECKING:
    from amr.arrays.base import Array
    from amr.arrays.word_scan import Rows

    Counts = tuple[dict[int, Rows], dict[bytes, int]]

SCAN = 256 * KIB  # the masks of one scan fit in the CPU's cache
_SORT = 4 * MIB
_WORDS_AT_ONCE = 20_000


class ChunkCounts:
    """How often each chunk of text occurred. `word_scan` says what a chunk is."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._unscanned: list[bytes] = []
        self._unscanned_size = 0
        self._unsorted: defaultdict[int, list[Array]] = defaultdict(list)
        self._scanned = self._sorted = 0
        self.packed: defaultdict[int, list[Rows]] = defaultdict(list)
        self.loose: Counter[bytes] = Counter()
        self._loose_size = self._packed_size = 0

    def add_text(self, text: bytes) -> None:
        """Count a text's chunks. Slices of about SCAN bytes are fastest."""
        self._unscanned.append(text)
        self._unscanned_size += len(text)
        if self._unscanned_size >= SCAN:
            self._scan()

    def add_counts(self, counts: Counts) -> None:
        packed, loose = counts
        for width, found in packed.items():
            self._add_packed(width, found)
        add_up(self.loose, loose, loose.values())
        self._loose_size += sum(map(len, loose))

    def as_plain_data(self) -> tuple[dict[int, tuple[bytes, bytes]], dict[bytes, int]]:
        packed, loose = self.merged()
        plain = {w: (r.rows.tobytes(), r.counts.astype("<i8").tobytes()) for w, r in packed.items()}
        return plain, loose

    def add_plain_data(self, data: tuple[dict[int, tuple[bytes, bytes]], dict[bytes, int]]) -> None:
        from numpy import frombuffer

        from amr.arrays.word_scan import Rows

        packed = {
            width: Rows(frombuffer(rows, "u8").reshape(-1, width // 8), frombuffer(counts, "<i8"))
            for width, (rows, counts) in data[0].items()
        }
        self.add_counts((packed, data[1]))

    @property
    def size(self) -> int:
        """Roughly the bytes held."""
        return self._packed_size + 100 * len(self.loose) + self._loose_size

    def merged(self) -> Counts:
        """All counts so far, in the form that `add_counts` takes."""
        self._scan()
        self._sort()
        for width, pieces in self.packed.items():
            if len(pieces) > 1:
                from amr.arrays import word_scan

                self.packed[width] = [word_scan.merge(pieces)]
        self._loose_size = sum(map(len, self.loose))
        self._packed_size = sum(len(r.counts) * (w + 8) for w, (r,) in self.packed.items())
        return {width: pieces[0] for width, pieces in self.packed.items()}, dict(self.loose)

    def word_counts(self) -> Iterator[Tally]:
        """Words with counts. A word that several chunks hold may come more than once."""
        packed, loose = self.merged()
        for found in packed.values():
            from amr.arrays import word_scan

            plain = word_scan.is_ascii(found.rows)
            if plain.any():
                yield from self._ascii_words(word_scan.select(found, plain))
            rest = word_scan.select(found, ~plain)
            for chunk, count in zip(word_scan.unpack(rest.rows), rest.counts.tolist(), strict=True):
                loose[chunk] = loose.get(chunk, 0) + count
        chunks = iter(loose.items())
        while some := dict(islice(chunks, _WORDS_AT_ONCE)):
            yield Tally.of(self._tokenizer.count_words(some))

    def _ascii_words(self, found: Rows) -> Iterator[Tally]:
        from amr.arrays import word_scan
        from amr.counting import tally_arrays

        tokenizer = self._tokenizer
        if not tokenizer.keep_case:
            found = found._replace(rows=word_scan.lower_ascii(found.rows))
        if tokenizer.name == "unicode":
            letters = found.rows.view("u1")
            alphanumeric = ((letters != ord("_")) & (letters != 0)).view("u8")
            found = word_scan.select(found, word_scan.either(alphanumeric) != 0)
        for start in range(0, len(found.rows), _WORDS_AT_ONCE):
            rows, counts = (column[start : start + _WORDS_AT_ONCE] for column in found)
            if tokenizer.filters:
                kept = list(map(tokenizer.keeps, map(bytes.decode, word_scan.unpack(rows))))
                rows, counts = rows.compress(kept, axis=0), counts.compress(kept)
            yield tally_arrays.from_rows(rows, counts)

    def _scan(self) -> None:
        pieces, size = self._unscanned, self._unscanned_size
        self._unscanned, self._unscanned_size = [], 0
        few = not size or not worth_numpy(self._scanned + size)
        if few or not self._tokenizer.can_scan(pieces):
            self._add_loose(b" ".join(pieces).split())
            return
        from amr.arrays import word_scan

        text = b" ".join([b"", *pieces, word_scan.PADDING])
        starts, lengths = word_scan.chunk_spans(text, self._tokenizer.name == "unicode")
        for width, chosen in word_scan.by_width(lengths):
            spans = starts.take(chosen), lengths.take(chosen)
            if not width:
                self._add_loose(list(word_scan.cut_out(text, *spans)))
            elif len(chosen):
                self._unsorted[width].append(word_scan.pack(text, *spans, width))
        self._scanned += size
        if self._scanned - self._sorted >= _SORT:
            self._sort()

    def _add_packed(self, width: int, rows: Rows) -> None:
        self.packed[width].append(rows)
        self._packed_size += len(rows.counts) * (width + 8)

    def _add_loose(self, chunks: list[bytes]) -> None:
        self.loose.update(chunks)
        self._loose_size += sum(map(len, chunks))

    def _sort(self) -> None:
        self._sorted = self._scanned
        while self._unsorted:
            from amr.arrays import word_scan

            width, pieces = self._unsorted.popitem()
            self._add_packed(width, word_scan.count_rows(pieces))


def partitioned(counts: Counts, count: int) -> list[Counts]:
    packed, loose = counts
    if count == 1:
        return [counts]
    shares: list[Counts] = [({}, {}) for _ in range(count)]
    for chunk, times in loose.items():
        shares[zlib.crc32(chunk) % count][1][chunk] = times
    for width, found in packed.items():
        from amr.arrays import word_scan

        homes = (word_scan.row_hashes(found.rows) >> 40) * count >> 24
        for home, (share, _) in enumerate(shares):
            if (mine := homes == home).any():
                share[width] = word_scan.select(found, mine)
    return shares
