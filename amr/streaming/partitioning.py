"""Hadoop's partitioners, with Java's hashes."""

from __future__ import annotations

import functools

import numpy as np

from amr.formats.arrays import Array
from amr.streaming.records import Records, gather
from amr.streaming.spec import Ordering, Separator

_INVERSE_OF_31 = pow(31, -1, 1 << 32)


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
    """A line for each."""
    data = np.frombuffer(records.data, np.uint8).copy()
    data[records.starts + records.key_sizes] = 10
    return b"".join(gather(data.tobytes(), records.starts, records.key_sizes + 1))


def _fold(seed: Array | int, units: Array, starts: Array, lengths: Array) -> Array:
    """`h = 31 * h + unit` over each range, from prefix sums: modulo 2**32, 31 has an inverse."""
    powers, inverses = _powers(len(units).bit_length())
    sums = np.zeros(len(units) + 1, np.uint32)
    np.cumsum(units.astype(np.uint32) * inverses[1 : len(units) + 1], out=sums[1:])
    ends = starts + lengths
    hashes: Array = (sums.take(ends) - sums.take(starts)) * powers.take(ends)
    hashes += powers.take(lengths) * seed
    return hashes


@functools.lru_cache(1)
def _powers(bits: int) -> tuple[Array, Array]:
    tables = np.empty((2, 1 << bits), np.uint32)
    tables[:, 0] = 1
    for bit in range(bits):
        for table, base in zip(tables, (31, _INVERSE_OF_31), strict=True):
            table[1 << bit : 2 << bit] = table[: 1 << bit] * np.uint32(pow(base, 1 << bit, 1 << 32))
    return tables[0], tables[1]
