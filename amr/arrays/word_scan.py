"""Cuts UTF-8 text into chunks at certain word breaks, and counts them as packed integers.

A chunk of ASCII is exactly one segment. Any other chunk still needs the tokenizer, which then
runs once per distinct chunk and not once per occurrence.
"""

import functools
from collections.abc import Iterator
from string import ascii_letters, digits
from typing import NamedTuple

import numpy as np

from amr.arrays.base import GOLDEN, Array, run_starts, windows

WIDTHS = (8, 16, 32, 64)
PADDING = b" " * WIDTHS[-1]
_HIGH_BITS = np.uint64(0x8080808080808080)
_FIRST_BYTES = {
    width: (np.tri(width + 1, width, -1, np.uint8) * 255).view(np.uint64) for width in WIDTHS
}


def _table(between_letters: bytes, between_digits: bytes) -> Array:
    return np.array([(b in between_letters) | (b in between_digits) << 1 for b in range(256)], "u1")


_LETTERS, _DIGITS, _OTHER = ascii_letters.encode(), digits.encode(), bytes(range(128, 256))
_BEFORE, _AFTER = _table(_LETTERS + _OTHER, _DIGITS + _OTHER), _table(_LETTERS, _DIGITS)
_JOINS = _table(b".':", b".',;")


class Rows(NamedTuple):
    """Chunks of one width, zero-padded, a row each. Rarely, equal rows are left unmerged."""

    rows: Array
    counts: Array


def chunk_spans(text: bytes, unicode: bool) -> tuple[Array, Array]:
    """Each chunk's start and length, in a text that begins with a space and ends with PADDING."""
    data = np.frombuffer(text, np.uint8)
    solid = (data != 32) & (data - 9 > 4)
    inside = _in_word(data, solid) if unicode else solid & (data - 28 > 3)
    edges = (inside[1:] != inside[:-1]).nonzero()[0]
    starts = edges[0::2]
    return starts + 1, edges[1::2] - starts


def _in_word(data: Array, solid: Array) -> Array:
    """UAX #29 for ASCII. Punctuation that touches other text stays in the chunk, for ICU."""
    other = data > 127
    inside: Array = ((data | 32) - 97 < 26) | (data - 48 < 10) | (data == ord("_")) | other
    marks = solid & ~inside
    between = (marks[1:-1] & inside[:-2] & inside[2:]).nonzero()[0]
    around = _BEFORE.take(data.take(between)) & _AFTER.take(data[2:].take(between))
    inside[1:][between] = around & _JOINS.take(data[1:].take(between))
    if other.any():
        inside[:-1] |= marks[:-1] & other[1:]
        inside[1:] |= other[:-1] & (data[1:] == ord("'"))
    return inside


def pack(text: bytes, starts: Array, lengths: Array, width: int) -> Array:
    """A row for each chunk, cut off at `width` bytes."""
    rows: Array = windows(text, width)[starts].view(np.uint64).reshape(-1, width // 8)
    rows &= _FIRST_BYTES[width].take(lengths, axis=0, mode="clip")
    return rows


def by_width(lengths: Array) -> Iterator[tuple[int, Array]]:
    """The indexes of the chunks that need each width, then (as width 0) of those too long."""
    longer = (lengths > WIDTHS[0]).nonzero()[0]
    yield WIDTHS[0], (lengths <= WIDTHS[0]).nonzero()[0]
    for width in WIDTHS[1:]:
        fits = lengths.take(longer) <= width
        yield width, longer.compress(fits)
        longer = longer.compress(~fits)
    yield 0, longer


def cut_out(text: bytes, starts: Array, lengths: Array) -> Iterator[bytes]:
    return map(text.__getitem__, map(slice, starts.tolist(), (starts + lengths).tolist()))


def row_hashes(rows: Array) -> Array:
    hashes: Array = rows[:, 0] * GOLDEN
    for column in range(1, rows.shape[1]):
        hashes ^= hashes >> np.uint64(29)
        hashes += rows[:, column]
        hashes *= GOLDEN
    return hashes


def group_rows(rows: Array) -> tuple[Array, Array, Array]:
    """An order that brings equal rows together, where each run starts in it, and its row."""
    # Sorting hashes with the index in their low bits is several times faster than argsort.
    index_bits = np.uint64((1 << len(rows).bit_length()) - 1)
    keys = row_hashes(rows) & ~index_bits
    keys |= np.arange(len(rows), dtype=np.uint64)
    keys.sort()
    order = (keys & index_bits).view(np.int64)
    ordered = rows.take(order, axis=0)
    changed = ordered[1:, 0] != ordered[:-1, 0]
    for column in range(1, rows.shape[1]):
        changed |= ordered[1:, column] != ordered[:-1, column]
    firsts = run_starts(changed)
    return order, firsts, ordered.take(firsts, axis=0)


def count_rows(pieces: list[Array]) -> Rows:
    rows = np.concatenate(pieces)
    if rows.shape[1] == 1:
        flat = rows.ravel()
        flat.sort()
        firsts = run_starts(flat[1:] != flat[:-1])
        distinct = rows.take(firsts, axis=0)
    else:
        _, firsts, distinct = group_rows(rows)
    return Rows(distinct, np.diff(firsts, append=len(rows)))


def merge(pieces: list[Rows]) -> Rows:
    order, firsts, distinct = group_rows(np.concatenate([counted.rows for counted in pieces]))
    counts = np.concatenate([counted.counts for counted in pieces]).take(order, axis=0)
    return Rows(distinct, np.add.reduceat(counts, firsts))


def select(counted: Rows, chosen: Array) -> Rows:
    return Rows(counted.rows.compress(chosen, axis=0), counted.counts.compress(chosen))


def either(rows: Array) -> Array:
    """Each row's columns, or-ed together. NumPy is slow to reduce along so short an axis."""
    combined: Array = functools.reduce(np.bitwise_or, rows.T)
    return combined


def is_ascii(rows: Array) -> Array:
    ascii_only: Array = either(rows) & _HIGH_BITS == 0
    return ascii_only


def lower_ascii(rows: Array) -> Array:
    data = rows.view(np.uint8)
    lowered: Array = (data | (data - 65 < 26).view(np.uint8) << 5).view(np.uint64)
    return lowered


def unpack(rows: Array) -> list[bytes]:
    chunks: list[bytes] = rows.view(f"S{rows.shape[1] * 8}").ravel().tolist()
    return chunks
