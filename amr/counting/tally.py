"""Summing and ranking tallies: in plain Python when they are small, otherwise in NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from operator import itemgetter

from amr.arrays import worth_numpy
from amr.common.packed import Tally
from amr.engine.task.chunks import add_up


def by_key(tallies: Sequence[Tally]) -> Tally:
    """Each key once, with its total, in the order of `str`."""
    if _are_large(tallies):
        from amr.counting import tally_arrays

        return tally_arrays.by_key(tallies)
    totals: dict[str, int] = {}
    for tally in tallies:
        add_up(totals, tally.texts(), tally.totals())
    return Tally.of(sorted(totals.items()))


def by_count(tallies: Sequence[Tally]) -> Tally:
    """The tally sorted most common first. Ties keep their order."""
    if _are_large(tallies):
        from amr.counting import tally_arrays

        return tally_arrays.by_count(tallies)
    pairs = sorted(chain.from_iterable(tallies), key=itemgetter(1), reverse=True)
    return Tally.of(pairs)


def _are_large(tallies: Sequence[Tally]) -> bool:
    return any(tallies) and worth_numpy(sum(map(len, tallies)))
