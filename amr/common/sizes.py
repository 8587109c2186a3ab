"""Estimates of the memory that values take."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from sys import getsizeof

from amr.common.mutable_types import Container, mutable_kind
from amr.common.packed import Packed


def weigh(value: object, depth: int = 4) -> int:
    """Roughly the memory that a value takes, from a sample of what it holds."""
    size = getsizeof(value, 64)
    if not depth or isinstance(value, str | bytes | int | float):
        return size
    if isinstance(value, list | tuple):
        if len(value) <= 4:
            return size + sum(weigh(item, depth - 1) for item in value)
        return size + len(value) * weigh_one(value, depth - 1)
    if isinstance(value, dict | set | frozenset):
        sample = list(islice(value.values() if isinstance(value, dict) else value, 32))
        keys = weigh(next(iter(value)), depth - 1) if sample and isinstance(value, dict) else 0
        return size + len(value) * (keys + weigh_one(sample, depth - 1, len(sample) + 1))
    if isinstance(attributes := getattr(value, "__dict__", None), dict):
        return size + weigh(attributes, depth - 1)
    if isinstance(kind := mutable_kind(type(value)), Container):  # type: ignore[arg-type]
        return size + weigh(kind.read(value), depth - 1)
    return size


def weigh_one(values: Sequence[object], depth: int = 4, samples: int = 3) -> int:
    """The weight of a typical one of these values. The sample includes the last of them."""
    if isinstance(values, Packed):
        return values.weight // max(len(values), 1)
    sample = values[:: -(len(values) // samples + 1)]
    return sum(weigh(value, depth) for value in sample) // len(sample) if sample else 0


def weigh_all(values: Sequence[object]) -> int:
    return len(values) * weigh_one(values)
