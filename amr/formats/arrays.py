"""The few NumPy idioms that the bulk readers share."""

from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # multiplying by it spreads any change into the top bits


def windows(data: bytes | Array, width: int = 8) -> Array:
    """For each offset, the `width` bytes that start there, with no copy."""
    dtype = "<u8" if width == 8 else f"V{width}"
    return np.ndarray((len(data) - width + 1,), dtype, data, strides=(1,))


def spread(starts: Array, lengths: Array) -> Array:
    """Every index of every range, in order."""
    ends = lengths.cumsum()
    indexes: Array = (starts - (ends - lengths)).repeat(lengths)
    indexes += np.arange(len(indexes))
    return indexes


def run_starts(changed: Array) -> Array:
    """Where each run begins, given which elements differ from the one before."""
    return np.concatenate(([True], changed)).nonzero()[0]
