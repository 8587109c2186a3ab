"""Unsigned LEB128 over whole arrays: seven bits a byte, low bits first; a high bit for more."""

import numpy as np

from amr.arrays.base import Array


def encode(values: Array) -> tuple[Array, Array]:
    """The bytes, and where each value's bytes end."""
    lengths = np.ones(len(values), np.uint8)
    for shift in range(7, int(values.max(initial=0)).bit_length(), 7):
        lengths += values >= 1 << shift
    ends = lengths.cumsum(dtype=np.intp)
    data = np.empty(ends[-1] if len(ends) else 0, np.uint8)
    places = ends - lengths
    while len(values):
        more = values > 127
        data[places] = values.astype(np.uint8) | more.view(np.uint8) << 7
        longer = more.nonzero()[0]
        values, places = values.take(longer) >> 7, places.take(longer) + 1
    return data, ends


def decode(encoded: bytes | memoryview) -> Array:
    data = np.frombuffer(encoded, np.uint8)
    lasts = (data < 128).nonzero()[0]
    values = data.take(lasts).astype(np.int64)
    # Backwards from each last byte. Before the very first byte comes, by wrapping, a last one.
    places, longer = lasts, np.arange(len(lasts))
    while len(places):
        more = (data.take(places - 1) > 127).nonzero()[0]
        places, longer = places.take(more) - 1, longer.take(more)
        values[longer] = values.take(longer) << 7 | data.take(places) & 127
    return values


def gaps(values: Array, firsts: Array) -> Array:
    """Differences within each run; a run's first value stays as it is."""
    differences = values.copy()
    differences[1:] -= values[:-1]
    differences[firsts] = values.take(firsts)
    return differences


def sums(differences: Array, lengths: Array) -> Array:
    """Undoes `gaps`, given the length of each run."""
    totals = differences.cumsum()
    before = np.append(0, totals).take(lengths.cumsum() - lengths)
    values: Array = totals - before.repeat(lengths)
    return values
