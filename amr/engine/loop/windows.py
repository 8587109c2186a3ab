"""Which window a record belongs to, and when a window closes."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from numbers import Real
from typing import Any, NamedTuple

from amr.errors import InputError
from amr.report import brief


class Window(NamedTuple):
    """The times, or positions, from `start` up to but not including `end`.

    >>> await amr.items(["a", "b", "c"]).per_window(lambda letters: letters, count=2)
    [(Window(start=0, end=2), ['a', 'b']), (Window(start=2, end=3), ['c'])]
    """

    start: Any
    end: Any


class Windowing(NamedTuple):
    """The options of `per_window`, checked."""

    seconds: float | None
    records: int | None
    time: Callable[[Any], Any] | None
    late: float


@dataclass(slots=True, eq=False, repr=False)
class OpenWindow:
    """A window that has records."""

    window: Window
    records: list[Any]
    first: int
    """The input that its first record came from."""
    zone: tzinfo | None = None


OnError = Callable[[int, Exception], None]


class Windows:
    """The open windows of one stream. Each is known by its number, counted from time 0."""

    def __init__(self, windowing: Windowing) -> None:
        self._seconds, self._count, self._time, self._late = windowing
        self._open: dict[int, OpenWindow] = {}
        self._numbers: list[int] = []
        """A heap of those that are open."""
        self._closed: list[OpenWindow] = []
        self._seen = 0
        self._latest: Any = None

    @property
    def earliest_input(self) -> int | None:
        """The first input that has a record in an open window."""
        return min((window.first for window in self._open.values()), default=None)

    @property
    def next_close(self) -> float:
        """When the clock closes a window."""
        is_timed = self._numbers and self._seconds and not self._time
        return self._open[self._numbers[0]].window.end if is_timed else math.inf

    def add(
        self, records: Sequence[Any], input_of: Callable[[int], int], now: float, fail: OnError
    ) -> None:
        if self._count:
            self._add_by_count(records, input_of, self._count)
        elif self._time:
            self._add_by_time(records, input_of, fail)
        elif records and self._seconds:
            self._latest = now = max(now, self._latest or now)  # the clock may be set back
            number = int(now // self._seconds)
            self._window(number, input_of(0), self._bounds(number, now)).records += records

    def take_closed(self, now: float, has_ended: bool = False) -> list[OpenWindow]:
        while self._numbers and (has_ended or self.next_close <= now):
            self._latest = self._latest if self._time else max(now, self._latest or now)
            self._close_first()
        closed, self._closed = self._closed, []
        return closed

    def _add_by_count(
        self, records: Sequence[Any], input_of: Callable[[int], int], size: int
    ) -> None:
        at = 0
        while at < len(records):
            number, held = divmod(self._seen, size)
            some = records[at : at + size - held]
            window = self._window(number, input_of(at), Window(number * size, 0))
            at, self._seen = at + len(some), self._seen + len(some)
            window.records += some
            window.window = Window(number * size, self._seen)
            if not self._seen % size:
                self._close_first()

    def _add_by_time(
        self, records: Sequence[Any], input_of: Callable[[int], int], fail: OnError
    ) -> None:
        assert self._time
        time_of, current = self._time, list[Any]()
        start = end = closes_after = None
        for index, record in enumerate(records):
            try:
                time = time_of(record)
                if start is None or not start <= time < end or time > closes_after:
                    window = self._window_at(time, input_of(index))
                    current, (start, end) = window.records, window.window
                    closes_after = self._closes_after(self._open[self._numbers[0]].window)
                elif time > self._latest:
                    self._latest = _comparable(time) if isinstance(time, datetime) else time
                current.append(record)
            except Exception as error:
                fail(index, error)

    def _window_at(self, time: Any, first: int) -> OpenWindow:
        """The open window for a time, which may close others. It raises if that one has closed."""
        assert self._seconds
        if isinstance(time, datetime):
            number = (time - _epoch(time)) // timedelta(seconds=self._seconds)
        elif _is_a_number(time):
            number = int(time // self._seconds)
            number += (number + 1) * self._seconds <= time  # as floats round
            number -= number * self._seconds > time
        else:
            raise InputError(f"its time must be a number or a datetime, not {brief(time)}")
        bounds, zone, time = (
            self._bounds(number, time),
            getattr(time, "tzinfo", None),
            _comparable(time),
        )
        self._latest = time if self._latest is None else max(self._latest, time)
        if self._latest > self._closes_after(bounds):
            raise InputError(
                f"it is late: its window, {bounds.start} to {bounds.end}, has closed; "
                "`late` keeps windows open for longer"
            )
        while self._numbers and self._latest > self._closes_after(
            self._open[self._numbers[0]].window
        ):
            self._close_first()
        window = self._window(number, first, bounds)
        window.zone = window.zone or zone
        return window

    def _bounds(self, number: int, time: Any) -> Window:
        assert self._seconds
        if not isinstance(time, datetime):
            return Window(number * self._seconds, (number + 1) * self._seconds)
        length = timedelta(seconds=self._seconds)
        return Window(start := _epoch(time) + number * length, start + length)

    def _closes_after(self, window: Window) -> Any:
        end = window.end
        return end + (timedelta(seconds=self._late) if isinstance(end, datetime) else self._late)

    def _window(self, number: int, first: int, bounds: Window) -> OpenWindow:
        if number not in self._open:
            self._open[number] = OpenWindow(bounds, [], first)
            heapq.heappush(self._numbers, number)
        return self._open[number]

    def _close_first(self) -> None:
        self._closed.append(closed := self._open.pop(heapq.heappop(self._numbers)))
        if closed.zone:
            closed.window = Window(*(time.astimezone(closed.zone) for time in closed.window))


def _is_a_number(time: object) -> bool:
    return isinstance(time, Real) and not isinstance(time, bool) and math.isfinite(time)


def _comparable(time: Any) -> Any:
    """Two times in one zone compare by the wall clock, which goes back in autumn."""
    return time.astimezone(UTC) if getattr(time, "tzinfo", None) else time


def _epoch(time: datetime) -> datetime:
    return datetime(1970, 1, 1, tzinfo=time.tzinfo and UTC)
