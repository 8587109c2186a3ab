"""Limits on calls a second: those that a user states, and the one that a service shows."""

from __future__ import annotations

import asyncio
import math
import threading
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack, suppress
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary

from amr.common import checks
from amr.common.limits import FairSemaphore
from amr.common.pace import Pace, Ticket, next_slot

_taking = threading.Lock()  # loops in several threads may share a rate


class Rate:
    """At most `n` calls in `per` seconds, evenly spaced. Whatever holds this object shares it.

    :param cost: from a call's argument to how much of `n` it uses, such as its tokens.

    >>> tokens = amr.Rate(90_000, per=60, cost=len)
    >>> await tokens.acquire(cost=3)
    """

    def __init__(
        self, n: float, per: float = 1.0, cost: Callable[[Any], float] | None = None
    ) -> None:
        self.n, self.per = checks.positive("a rate", n), checks.seconds("per", per)
        if not (cost is None or callable(cost)):
            raise TypeError(f"cost takes a function of the call's argument, not {cost!r}")
        self.cost = cost
        self._ready_at = 0.0
        self._queues: WeakKeyDictionary[object, FairSemaphore] = WeakKeyDictionary()

    def __repr__(self) -> str:
        return f"amr.Rate({self.n!r}, per={self.per!r})"

    async def acquire(self, cost: float = 1) -> None:
        """Wait for a turn, so that your own code shares this limit with amr's steps.

        >>> await amr.Rate(10).acquire()
        """
        charges = [(self, checks.positive("cost", cost, or_zero=True))]
        await _take_turn(charges, None, lambda: True)

    def _queue(self) -> FairSemaphore:
        loop = asyncio.get_running_loop()
        return self._queues.get(loop) or self._queues.setdefault(loop, FairSemaphore(1))


Charge = tuple[Rate, float]
"""A rate, and how much of it one call uses."""


class Throttle:
    """Lets calls to one service go in turn: within their rates, and at the pace that it accepts."""

    def __init__(self) -> None:
        self._pace = Pace()
        self._paused_until = 0.0
        self._queue = FairSemaphore(1)
        self._waking: asyncio.Future[None] | None = None

    @property
    def served(self) -> int:
        return self._pace.served

    @property
    def wait(self) -> float:
        """Seconds until the service takes another call, if above 0."""
        return max(self._paused_until, self._pace.ready_at) - monotonic()

    @property
    def is_idle(self) -> bool:
        """Whether it holds no call back."""
        now = monotonic()
        return self._queue.idle and self._paused_until < now and self._pace.rate(now) == math.inf

    @property
    def is_paused(self) -> bool:
        return self._paused_until > monotonic()

    async def enter(
        self, owner: Hashable = None, refusals: int = 0, charges: Sequence[Charge] = ()
    ) -> Ticket:
        """Wait until a call may be sent, which has been refused so often before."""
        if self._queue.idle and not charges and self.wait <= 0:
            return self._pace.send(monotonic(), refusals)
        await self._queue.acquire(owner)
        try:
            while True:
                while self.wait > 0:
                    await self._sleep(self.wait)
                if await _take_turn(charges, self, lambda: self.wait <= 0):
                    return self._pace.send(monotonic(), refusals)
        finally:
            self._queue.release(owner)

    def serve(self, ticket: Ticket) -> None:
        before = self._pace.ready_at
        self._pace.serve(ticket, monotonic())
        if self._pace.ready_at < before:
            self._wake()

    def refuse(self, ticket: Ticket) -> None:
        self._pace.refuse(ticket, monotonic())

    def pause(self, seconds: float) -> None:
        self._paused_until = max(self._paused_until, monotonic() + seconds)

    async def _sleep(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        self._waking, timer = loop.create_future(), loop.call_later(_tick(seconds), self._wake)
        try:
            await self._waking
        finally:
            timer.cancel()
            self._waking = None

    def _wake(self) -> None:
        if self._waking:
            with suppress(asyncio.InvalidStateError):
                self._waking.set_result(None)


async def _take_turn(
    charges: Sequence[Charge], owner: Hashable, is_wanted: Callable[[], bool]
) -> bool:
    """Wait until every rate allows a call at once, and charge them, if it is still wanted then."""

    def wait() -> float:
        return max((rate._ready_at for rate, _ in charges), default=0) - monotonic()

    if len(charges) > 1 and wait() > 0:  # not in a queue, where it would hold up a quicker rate
        await asyncio.sleep(wait())
    with ExitStack() as held:
        for rate in sorted({rate for rate, _ in charges}, key=id):  # one order, against deadlock
            await (queue := rate._queue()).acquire(owner)
            held.callback(queue.release, owner)
        while is_wanted():
            with _taking:
                if (seconds := wait()) <= 0:
                    for rate, cost in charges:
                        interval = cost * rate.per / rate.n
                        rate._ready_at = next_slot(rate._ready_at, monotonic(), interval)
                    return True
            await asyncio.sleep(_tick(seconds))
    return False


def _tick(seconds: float) -> float:
    """Whole milliseconds. uvloop rounds a shorter wait down to none, and would spin."""
    return math.ceil(seconds * 1000) / 1000
