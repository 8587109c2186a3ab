"""The few NumPy idioms that the bulk readers share."""

from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # multiplying by it spreads any change into the top bits
CELL = 32
_CACHED_ROWS = 8192  # each range is read twice, the second time from the CPU's cache
_WINDOW_WIDTHS = np.array([1 << length.bit_length() >> 1 for length in range(CELL + 1)], np.uint8)


def windows(data: bytes | Array, width: int = 8) -> Array:
    """For each offset, the `width` bytes that start there, with no copy."""
    dtype = "<u8" if width == 8 else f"V{width}"
    return np.ndarray((len(data) - width + 1,), dtype, data, strides=(1,))


def spread(starts: Array | int, lengths: Array) -> Array:
    """Every index of every range, in order."""
    ends = lengths.cumsum()
    indexes: Array = (starts - (ends - lengths)).repeat(lengths)
    indexes += np.arange(len(indexes))
    return indexes


def run_starts(changed: Array) -> Array:
    """Where each run begins, given which elements differ from the one before."""
    return np.concatenate(([True], changed)).nonzero()[0]


def stable_order(values: Array) -> Array:
    """A stable argsort of integers from 0. Sorting with the index attached is much faster."""
    bits = len(values).bit_length()
    if values.max() >> 63 - bits:
        return values.argsort(kind="stable")
    keys: Array = values << bits | np.arange(len(values))
    keys.sort()
    return keys & (1 << bits) - 1


def gather(data: bytes | Array, starts: Array, lengths: Array) -> Array:
    """Concatenate these ranges of bytes. The data must go on for CELL bytes past each."""
    ends = lengths.cumsum()
    size = int(ends[-1]) if len(ends) else 0
    gathered, places = np.empty(size + CELL, np.uint8), ends - lengths
    for at in range(0, len(lengths), _CACHED_ROWS):
        some = slice(at, at + _CACHED_ROWS)
        _copy_ranges(data, starts[some], lengths[some], gathered, places[some])
    return gathered[:size]


def _copy_ranges(
    data: bytes | Array, starts: Array, lengths: Array, into: Array, places: Array
) -> None:
    """A range is copied as windows of one width, the last of which ends where the range does.

    Where windows overlap they hold the same bytes, so the order of NumPy's writes does not matter.
    """
    widths = _WINDOW_WIDTHS.take(lengths, mode="clip")
    for width in (np.bincount(widths)[1:].nonzero()[0] + 1).tolist():
        rows = (widths == width).nonzero()[0]
        source, target = windows(data, width), windows(into, width)
        firsts, goals, last = starts.take(rows), places.take(rows), lengths.take(rows) - width
        target[goals + last] = source[firsts + last]
        if width == CELL:
            cells = last // CELL + 1
            offsets = spread(0, cells) * CELL
            firsts, goals = firsts.repeat(cells) + offsets, goals.repeat(cells) + offsets
        target[goals] = source[firsts]
