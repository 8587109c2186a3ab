"""How fast to call a service that says only "too many", as plain decisions on a given clock."""

from __future__ import annotations

import math
from collections import deque
from typing import NamedTuple

from amr.common.retry import backoff

_CUT = 0.8
_CUT_EVERY = 0.5
_FIRST_RATE, _LEAST_RATE, _NO_LIMIT = 10.0, 0.2, 50_000.0
_OFTEN_REFUSED = 6
_RUN = 3  # refusals in a row, which show that the service is closed for now
_RECENT, _OFTEN, _MOSTLY = 50, 0.08, 0.7  # a number of calls, and shares of those
_LONGEST_PAUSE = 5  # as a number of backoffs: 1.6 s
_PATIENCE, _PATIENCE_AT_FIRST = 45, 5  # pauses: past a minute's quota, and past a second's


class Ticket(NamedTuple):
    """One attempt at a call."""

    number: int
    """In the order of sending."""
    refusals: int
    """How often the call was refused before."""
    sent_at: float


class _Peak(NamedTuple):
    """The cut since which the rate has been lower, and the counts of calls at that time."""

    rate: float = 0
    at: float = 0
    sent: int = 0
    served: int = 0


class Pace:
    """Finds the rate that a service accepts, much as TCP does.

    There is no limit until refusals come in a row, or often. Then each refusal cuts the rate by a
    fifth, and the rate grows back, slowly at first. While every call is refused, single calls try
    the service at growing intervals. Refusals that slowing down does not cure are put up with.
    """

    def __init__(self) -> None:
        self.served = 0
        self.ready_at = 0.0
        """When the next call may be sent."""
        self._sent, self._latest_served, self._latest_new = 0, -1, -_RECENT
        self._fewest_refusals = math.inf
        self._last_second: deque[float] = deque()
        self._refused: deque[int] = deque(maxlen=1000)
        self._rate, self._cut_at, self._first_since_cut = math.inf, 0.0, 0
        self._is_searching = False
        self._stray_share = 0.0
        """Refusals up to this share of calls have been found to come at any rate."""
        self._peak = _Peak()
        self._pauses = self._closed_by = self._probe = 0
        self._pauses_unserved = 0
        self._time_to_refuse = 0.0

    def rate(self, now: float) -> float:
        """Calls a second."""
        age = now - self._cut_at
        growth = 6 ** min(age, 20) if self._is_searching else 1 + age / 20 + (age / 7) ** 4
        return rate if (rate := self._rate * growth) < _NO_LIMIT else math.inf

    def send(self, now: float, refusals: int = 0) -> Ticket:
        """Take note of a call that is sent now, and return its ticket."""
        if self._is_closed and self._probe < self._sent:  # the last to try has not been refused
            self._reopen(now)
        if self._is_closed:
            self.ready_at = now + self._pause
        else:
            self._last_second.append(now)
            while self._last_second[0] < now - 1:
                self._last_second.popleft()
            if self._rate < math.inf:
                self.ready_at = next_slot(self.ready_at, now, 1 / self.rate(now))
        ticket, self._sent = Ticket(self._sent, refusals, now), self._sent + 1
        if not refusals:
            self._latest_new = ticket.number
        return ticket

    def serve(self, ticket: Ticket, now: float) -> None:
        """The service has taken a call."""
        self.served += 1
        self._pauses_unserved = 0
        self._latest_served = max(self._latest_served, ticket.number)
        self._fewest_refusals = min(self._fewest_refusals, ticket.refusals)
        if self._pauses and ticket.number > self._closed_by:
            self._reopen(now)
            self.ready_at = now + 1 / self._rate

    def refuse(self, ticket: Ticket, now: float) -> None:
        """The service has refused a call."""
        number = ticket.number
        self._time_to_refuse = max(now - ticket.sent_at, self._time_to_refuse / 2)
        if ticket.refusals > _OFTEN_REFUSED and self.served:
            return  # the service has something against this very call
        if self._pauses and number >= self._probe:
            self._close(now)
        elif not self._is_about_the_call(ticket):
            self._refused.append(number)
            if not self._pauses and number >= self._first_since_cut:
                self._react(number, now)

    def _is_about_the_call(self, ticket: Ticket) -> bool:
        """Whether a refusal says more about that call than about the rate.

        So it does if the call was refused before and newer calls can show the rate, or if the
        service takes no call without refusing it this often.
        """
        if ticket.refusals and self._latest_new > ticket.number - 2 * _RUN:
            return True
        return bool(self.served) and ticket.refusals < self._fewest_refusals

    def _react(self, number: int, now: float) -> None:
        share, run = (
            self._refusals_since(max(number - last + 1, self._first_since_cut)) / last
            for last in (_RECENT, _RUN)
        )
        if share <= self._stray_share:
            return
        if number > self._latest_served and run >= 1:
            self._cut(now)
            self._closed_by = number
            self._close(now)
        elif self.rate(now) == math.inf:
            if share > _OFTEN:
                self._cut(now)
        elif self._is_searching or now - self._cut_at >= _CUT_EVERY:
            self._cut(now)

    @property
    def _is_closed(self) -> bool:
        """Whether calls go one at a time. In the end they all go, and fail, at their own pace."""
        patience = _PATIENCE if self.served else _PATIENCE_AT_FIRST
        return bool(self._pauses) and self._pauses_unserved <= patience

    @property
    def _pause(self) -> float:
        return max(backoff(min(self._pauses, _LONGEST_PAUSE)), min(2 * self._time_to_refuse, 5))

    def _refusals_since(self, first: int) -> int:
        return sum(number >= first for number in self._refused)

    def _close(self, now: float) -> None:
        self._pauses, self._probe = self._pauses + 1, self._sent
        self._pauses_unserved += 1
        if self._is_closed:
            self.ready_at = now + self._pause
        else:
            self._rate = math.inf

    def _reopen(self, now: float) -> None:
        if self._is_searching:  # only now have all the refusals of the first rush come in
            self._rate = min(self._rate, _CUT * max(self._accepted_lately(), _FIRST_RATE))
        self._pauses, self._cut_at, self._first_since_cut = 0, now, self._sent

    def _accepted_lately(self) -> int:
        """How many calls were not refused in the second before the last cut."""
        first = self._first_since_cut - len(self._last_second)
        return len(self._last_second) - self._refusals_since(first)

    def _cut(self, now: float) -> None:
        rate = self.rate(now)
        self._is_searching, self._stray_share = rate == math.inf, 0.0
        self._cut_at, self._first_since_cut = now, self._sent
        least = _FIRST_RATE if self._is_searching else rate * 0.6
        self._rate = max(_CUT * min(rate, max(self._accepted_lately(), least)), _LEAST_RATE)
        peak = self._peak
        calls, served = self._sent - peak.sent, self.served - peak.served
        if self._rate > peak.rate:
            self._peak = _Peak(self._rate, now, self._sent, self.served)
        elif now > peak.at + 2 and served / (now - peak.at) > 1.8 * self._rate:
            # It has served far more than it is sent now, so the rate is not the cause.
            self._stray_share = min(2 * (1 - served / max(calls, served)) + _OFTEN, _MOSTLY)
            self._is_searching, self._peak = True, _Peak()


def next_slot(slot: float, now: float, interval: float) -> float:
    """When the call after this one is due. A timer that fired a little late costs no time."""
    return (slot if now - slot < 0.004 else now) + interval
