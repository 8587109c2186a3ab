"""Counters that count only for attempts that succeed."""

from collections import Counter
from contextvars import ContextVar
from typing import Any

from amr.report import Report, add_skip

CounterName = str | tuple[str | int, ...]
"""A user's counters have strings for names. amr's own have tuples."""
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


_UNDECODABLE, SKIP, NOTE = "amr:undecodable", "amr:skip", "amr:note"


def note_undecodable(name: str, places: int, whole: bool) -> None:
    """Count places that did not decode. Pieces add up; a `whole` document counts only once."""
    key = (_UNDECODABLE, name, places) if whole else (_UNDECODABLE, name)
    uncommitted.get([]).append((key, places))


def add_to_report(counters: Counter[CounterName], report: Report) -> None:
    key: Any
    for key, amount in counters.items():
        kind = key[0] if type(key) is tuple and key else None
        if kind == SKIP:
            add_skip(report, key[1], key[2], amount)
        elif kind == NOTE:
            report._notes[key[1:]] += amount
        elif kind != _UNDECODABLE:
            report.counters[key] += amount
        elif len(key) == 3:
            report.undecodable[key[1]] = key[2]
        else:
            report.undecodable[key[1]] = report.undecodable.get(key[1], 0) + amount
