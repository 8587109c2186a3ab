"""Counters that count only for attempts that succeed."""

from collections import Counter
from contextvars import ContextVar
from typing import cast

from amr.report import Report

CounterName = str | tuple[str, str] | tuple[str, str, int]
"""A user's counters have strings for names. Those of undecodable bytes have tuples."""
Increments = list[tuple[CounterName, int]]

uncommitted: ContextVar[Increments] = ContextVar("amr_increments")


def increment(name: str, n: int = 1) -> None:
    """Add `n` to `report.counters[name]`, if the calling step succeeds. Outside a job, do nothing.

    >>> def double(n):
    ...     amr.increment("calls")
    ...     return 2 * n
    >>> (await amr.items([1, 2]).map(double)).report.counters
    Counter({'calls': 2})
    """
    if not isinstance(n, int | float):
        raise TypeError(f"increment takes a number, not {n!r}")
    increments = uncommitted.get(None)
    if increments is not None:
        increments.append((name, n))


_UNDECODABLE = "amr:undecodable"


def note_undecodable(name: str, places: int, whole: bool) -> None:
    """Count places that did not decode. Pieces add up; a `whole` document counts only once."""
    key = (_UNDECODABLE, name, places) if whole else (_UNDECODABLE, name)
    uncommitted.get([]).append((key, places))


def add_to_report(counters: Counter[CounterName], report: Report) -> None:
    for key, amount in counters.items():
        if type(key) is not tuple or key[:1] != (_UNDECODABLE,):
            report.counters[cast(str, key)] += amount
        elif len(key) == 3:
            report.undecodable[key[1]] = key[2]
        else:
            report.undecodable[key[1]] = report.undecodable.get(key[1], 0) + amount
