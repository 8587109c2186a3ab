"""Many plain decimals at once, such as -12.5."""

from __future__ import annotations

import numpy as np

from amr.arrays.base import Array

MOST_DIGITS = 18


def decimals(
    data: bytes, starts: Array, lengths: Array, mark: str = "."
) -> tuple[Array, Array] | None:
    """Parse cells as decimal numbers.

    Their digits as integers, and how many of those follow the mark. None if any is written
    otherwise. An empty one is 0. The data must go on for MOST_DIGITS bytes past each.
    """
    if lengths.max(initial=0) > MOST_DIGITS:
        return None
    source = np.frombuffer(data, np.uint8)
    negative = (source.take(starts) == ord("-")) & (lengths > 1)
    starts, lengths = starts + negative, (lengths - negative).astype(np.uint8)
    values, places = np.zeros(len(starts), np.int64), np.zeros(len(starts), np.uint8)
    for column in range(lengths.max(initial=0)):
        chars, inside = source[column:].take(starts), column < lengths
        is_digit = (inside & (chars - 48 < 10)).view(np.uint8)
        values *= is_digit * 9 + 1
        values += is_digit * (chars - 48)
        if len(others := (inside != is_digit).nonzero()[0]):
            following = lengths.take(others) - (column + 1)
            marks = (chars.take(others) == ord(mark)) & (places.take(others) == 0) & (following > 0)
            if not column or not marks.all():
                return None
            places[others] = following
    return np.where(negative, -values, values), places.astype(np.int64)
