"""The few NumPy idioms that the bulk readers share."""

from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # multiplying by it spreads any change into the top bits
CELL = 32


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
    """Of integers from 0. Sorting them with their index attached is several times faster."""
    bits = len(values).bit_length()
    if values.max() >> 63 - bits:
        return values.argsort(kind="stable")
    keys: Array = values << bits | np.arange(len(values))
    keys.sort()
    return keys & (1 << bits) - 1


def gather(data: bytes | Array, starts: Array, lengths: Array) -> Array:
    """These ranges of bytes in a row. The data must go on for CELL bytes past each.

    Whole cells are copied, in order, so each overwrites what the one before copied too much.
    """
    ends = lengths.cumsum()
    places, size = ends - lengths, int(ends[-1]) if len(ends) else 0
    if size and lengths.max() > CELL:
        cells = (lengths + (CELL - 1)) // CELL
        offsets = spread(0, cells) * CELL
        starts, places = starts.repeat(cells) + offsets, places.repeat(cells) + offsets
    gathered = np.empty(size + CELL, np.uint8)
    windows(gathered, CELL)[places] = windows(data, CELL)[starts]
    return gathered[:size]
