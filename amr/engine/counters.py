"""Counters that count only for attempts that succeed."""

from contextvars import ContextVar

Increments = list[tuple[str, int]]

uncommitted: ContextVar[Increments] = ContextVar("amr_increments")


def increment(name: str, n: int = 1) -> None:
    """Add to `report.counters[name]`, if the calling step succeeds. Outside a job, do nothing."""
    if not isinstance(n, int | float):
        raise TypeError(f"increment takes a number, not {n!r}")
    increments = uncommitted.get(None)
    if increments is not None:
        increments.append((name, n))
