"""Hadoop's partitioners, with Java's hashes."""

from __future__ import annotations

import numpy as np

from amr.arrays.base import Array, spread
from amr.streaming.records import Records, copied
from amr.streaming.spec import Ordering, Separator


def partitions_of(records: Records, ordering: Ordering, count: int) -> Array:
    if ordering.partitioner == "bytes":
        units = np.frombuffer(records.data, np.int8)
        hashes = _fold(1, units, records.starts, records.key_sizes)
    elif ordering.partitioner == "number":
        hashes = np.array(list(map(int, _keys(records).split())), np.int64)
    elif ordering.partition_by:
        hashes = _hash_of_fields(records, ordering)
    else:
        units = np.frombuffer(_keys(records).decode(errors="replace").encode("utf-16-le"), "<u2")
        ends = (units == 10).nonzero()[0]
        starts = np.append(0, ends + 1)[:-1]
        hashes = _fold(0, units, starts, ends - starts)
    partitions: Array = (hashes & 0x7FFFFFFF) % count
    return partitions


def _hash_of_fields(records: Records, ordering: Ordering) -> Array:
    if not records.data.isascii():  # Hadoop hashes a key that it has decoded and encoded again
        keys = _keys(records).decode(errors="replace").encode()
        records = Records.parse(keys, Separator(b"\n"), b"")
    units, hashes = np.frombuffer(records.data, np.int8), np.zeros(len(records.starts), np.uint32)
    for wanted in ordering.partition_by:
        starts, lengths = records.key_range(wanted, ordering.field_separator)
        hashes = _fold(hashes, units, starts, np.maximum(lengths, 0))
    return hashes


def _keys(records: Records) -> bytes:
    """The records' keys, a line each."""
    data = np.frombuffer(records.data, np.uint8).copy()
    data[records.starts + records.key_sizes] = 10
    return b"".join(copied(data.tobytes(), records.starts, records.key_sizes + 1))


def _fold(seed: Array | int, units: Array, starts: Array, lengths: Array) -> Array:
    """`h = 31 * h + unit` over each range, as the sum of its units times powers of 31."""
    powers = np.full(lengths.max(initial=0) + 1, 31, np.uint32)
    powers[0] = 1
    powers = powers.cumprod(dtype=np.uint32)
    places = spread(starts, lengths)
    terms = units.take(places).astype(np.uint32)
    terms *= powers.take((starts + lengths - 1).repeat(lengths) - places)
    sums = np.append(np.uint32(0), terms.cumsum(dtype=np.uint32))
    hashes: Array = np.diff(sums.take(lengths.cumsum()), prepend=np.uint32(0))
    hashes += powers.take(lengths) * seed
    return hashes
