"""Postings in bulk, and the pages that an index file stores them in. See docs/formats.md."""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, count, pairwise
from typing import NamedTuple
from zlib import crc32

import numpy as np
from isal import isal_zlib

from amr.arrays.base import CELL, Array, gather, run_starts, spread
from amr.common.checks import KIB
from amr.index import varints

_PAGE = 48 * KIB
_HEADER = struct.Struct("<5I")


class Postings(NamedTuple):
    """Words in order of hash. Each has entries: one for each document, or piece of one."""

    words: list[str]
    hashes: Array
    entries: Array
    """For each word, how many."""
    documents: Array
    counts: Array
    sizes: Array
    """For each entry, the bytes of its positions."""
    positions: Array

    def cut(self, bounds: Sequence[int]) -> Iterator[Postings]:
        """The words between each two bounds."""
        entry_bounds = np.append(0, self.entries.cumsum()).take(bounds)
        byte_bounds = np.append(0, self.sizes.cumsum()).take(entry_bounds)
        spans = (map(slice, b[:-1], b[1:]) for b in (bounds, entry_bounds, byte_bounds))
        for w, e, b in zip(*spans, strict=True):
            entries = self.documents[e], self.counts[e], self.sizes[e]
            yield Postings(
                self.words[w], self.hashes[w], self.entries[w], *entries, self.positions[b]
            )


class Page(NamedTuple):
    """One stored page of postings, with the range of its words' hashes."""

    low: int
    high: int
    data: bytes


class Occurrences(NamedTuple):
    """Where one word occurs. A document that was indexed in pieces comes more than once."""

    documents: Array
    counts: Array
    positions: Array


def hash_of(word: str) -> int:
    return crc32(word.encode())


def invert(words: list[str], numbers: Array, documents: Array, positions: Array) -> Postings:
    """Postings from a word number, a document and a position for each word of some texts."""
    hashes = np.fromiter(map(crc32, map(str.encode, words)), np.uint32, len(words))
    by_hash, order, ranks = _by_hash(hashes, numbers)
    documents, positions = documents.take(order), positions.take(order)
    firsts = run_starts((ranks[1:] != ranks[:-1]) | (documents[1:] != documents[:-1]))
    data, ends = varints.encode(varints.gaps(positions, firsts))
    counts = np.diff(firsts, append=len(order))
    sizes = np.diff(ends.take(firsts + counts - 1), prepend=0)
    entries = np.bincount(ranks.take(firsts), minlength=len(words))
    used = by_hash.compress(entries)
    return Postings(
        list(map(words.__getitem__, used.tolist())),
        hashes.take(used),
        entries.compress(entries).astype(np.int32),
        documents.take(firsts),
        counts.astype(np.int32),
        sizes.astype(np.int32),
        data,
    )


def merge(parts: Sequence[Postings]) -> Postings:
    """Join postings whose parts come in order of their documents."""
    known: defaultdict[str, int] = defaultdict(count().__next__)
    numbers = np.concatenate(
        [np.fromiter(map(known.__getitem__, p.words), np.int32) for p in parts]
    )
    columns = zip(*(part[1:] for part in parts), strict=True)
    their_hashes, entries, documents, counts, sizes, positions = map(np.concatenate, columns)
    words, hashes = list(known), np.empty(len(known), np.uint32)
    hashes[numbers] = their_hashes
    by_hash, order, ranks = _by_hash(hashes, numbers)
    first_entries = entries.cumsum() - entries
    bytes_before = np.append(0, sizes.cumsum())
    first_bytes = bytes_before.take(first_entries)
    lengths = bytes_before.take(first_entries + entries) - first_bytes
    moved = spread(first_entries.take(order), entries.take(order))
    return Postings(
        list(map(words.__getitem__, by_hash.tolist())),
        hashes.take(by_hash),
        np.bincount(ranks, entries.take(order)).astype(np.int64),
        documents.take(moved),
        counts.take(moved),
        sizes.take(moved),
        gather(positions.tobytes() + bytes(CELL), first_bytes.take(order), lengths.take(order)),
    )


def _by_hash(hashes: Array, numbers: Array) -> tuple[Array, Array, Array]:
    """The words in order of hash; a stable order of the numbers by that; their sorted ranks."""
    by_hash = hashes.argsort(kind="stable")
    rank = np.empty(len(hashes), np.int64)
    rank[by_hash] = np.arange(len(hashes)) << 32
    keys = rank.take(numbers)
    keys |= np.arange(len(keys))
    keys.sort()
    return by_hash, keys & 0xFFFFFFFF, keys >> 32


def paginate(postings: Postings) -> Iterator[Page]:
    first_entries = postings.entries.cumsum() - postings.entries
    lengths = np.add.reduceat(postings.sizes, first_entries, dtype=np.int64)
    weights = lengths + 2 * postings.entries + 8
    # A common word gets a page to itself, so that its neighbours stay quick to read.
    large = weights > _PAGE // 2
    page_of = (weights * ~large).cumsum() // _PAGE
    starts = run_starts((page_of[1:] != page_of[:-1]) | large[1:] | large[:-1])
    bounds = [*starts.tolist(), len(weights)]
    for part, (a, b) in zip(postings.cut(bounds), pairwise(bounds), strict=True):
        numbers = (
            part.entries,
            lengths[a:b],
            varints.gaps(part.documents, first_entries[a:b] - first_entries[a]),
            part.counts,
        )
        sections = [
            "\n".join(part.words).encode(),
            *(varints.encode(n)[0].tobytes() for n in numbers),
        ]
        packed = b"".join([_HEADER.pack(*map(len, sections)), *sections, part.positions.tobytes()])
        yield Page(int(part.hashes[0]), int(part.hashes[-1]), isal_zlib.compress(packed, 1))


def look_up(word: str, page: bytes, is_prefix: bool) -> Occurrences | None:
    """Where a word occurs, or one after another, the words that begin so."""
    words, *numbers, positions = _sections(page)
    sought = f"\n{word}" if is_prefix else f"\n{word}\n"
    if not (before := (b"\n%b\n" % bytes(words)).split(sought.encode())[:-1]):
        return None
    places = np.cumsum([some.count(b"\n") + 1 for some in before]) - 1
    entries, lengths, documents, counts = map(varints.decode, numbers)
    stops = lengths.cumsum().take(places)
    spans = map(slice, (stops - lengths.take(places)).tolist(), stops.tolist())
    gaps = varints.decode(b"".join(map(positions.__getitem__, spans)))
    mine = spread((entries.cumsum() - entries).take(places), entries := entries.take(places))
    counts = counts.take(mine)
    return Occurrences(
        varints.sums(documents.take(mine), entries), counts, varints.sums(gaps, counts)
    )


def words_in(page: bytes) -> bytes:
    """With a newline before each."""
    return b"\n%b" % bytes(_sections(page)[0])


def _sections(page: bytes) -> list[memoryview]:
    packed = memoryview(isal_zlib.decompress(page))
    bounds = accumulate(_HEADER.unpack_from(packed), initial=_HEADER.size)
    return [packed[a:b] for a, b in pairwise([*bounds, len(packed)])]
