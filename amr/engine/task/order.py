"""Input order, as spans on a number line.

Input n owns the span from n to n + 1, and its parts own fractions of that. Two pieces of work are
neighbours when one ends where the other starts, and an input is whole when its span is covered.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from fractions import Fraction
from math import ceil, floor
from typing import Any

Point = int | Fraction
Span = tuple[Point, Point]


def point_between(span: Span, before: int, after: int, share: Fraction) -> Point:
    """Where to cut a span between two records, which came from inputs `before` and `after`."""
    if before != after:
        return after
    start, end = max(span[0], after), min(span[1], after + 1)
    return start + (end - start) * share


class Coverage:
    """How far some spans reach from 0 without a gap."""

    def __init__(self) -> None:
        self.reached: Point = 0
        self._ends: dict[Point, Point] = {}

    def add(self, start: Point, end: Point) -> None:
        self._ends[start] = end
        while self.reached in self._ends:
            self.reached = self._ends.pop(self.reached)


class InputTracker:
    """Which inputs were admitted and which are whole. It lets go of an input once it is whole."""

    def __init__(self) -> None:
        self.admitted = 0
        self._firsts: list[int] = []
        self._inputs: dict[int, Sequence[Any]] = {}
        self._unfinished: dict[int, int] = {}
        self._ends: dict[Point, Point] = {}
        self._starts: dict[Point, Point] = {}

    def admit(self, inputs: Sequence[object]) -> int:
        first = self.admitted
        if inputs:
            self.admitted += len(inputs)
            self._firsts.append(first)
            self._inputs[first], self._unfinished[first] = inputs, len(inputs)
        return first

    def input(self, number: int) -> Any:
        first = self._firsts[bisect_right(self._firsts, number) - 1]
        return self._inputs[first][number - first]

    def cover(self, start: Point, end: Point) -> range:
        """Record a commit, and return the inputs that it made whole."""
        low, high = self._starts.pop(start, start), self._ends.pop(end, end)
        self._ends[low], self._starts[high] = high, low
        whole = range(max(ceil(low), floor(start)), min(floor(high), ceil(end)))
        number = whole.start
        while number < whole.stop:
            place = bisect_right(self._firsts, number) - 1
            first = self._firsts[place]
            stop = min(whole.stop, first + len(self._inputs[first]))
            self._unfinished[first] -= stop - number
            if not self._unfinished[first]:
                del self._firsts[place], self._inputs[first], self._unfinished[first]
            number = stop
        return whole

    def begun(self) -> set[int]:
        """The inputs of which only a part has committed."""
        return {floor(point) for span in self._ends.items() for point in span if point % 1}

    def unfinished(self) -> Iterator[int]:
        number = 0
        for start, end in sorted(self._ends.items()):
            if ceil(start) < floor(end):
                yield from range(number, ceil(start))
                number = floor(end)
        yield from range(number, self.admitted)
