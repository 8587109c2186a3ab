"""Many fetches at once: which goes next, and what happens when an attempt fails."""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

import anyio
from anyio.abc import TaskGroup

from amr.common.aio import Signal
from amr.common.limits import FairSemaphore
from amr.common.retry import Attempts
from amr.engine.loop.context import Policy
from amr.engine.loop.failures import log
from amr.errors import InputError, TransientError
from amr.redaction import redact
from amr.report import describe
from amr.storage.http.rules import UnavailableError

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)


@dataclass(slots=True, eq=False, repr=False)
class Fetch(Generic[T]):
    """One input to fetch."""

    number: int
    host: str
    location: str
    attempt: Callable[[Fetch[T]], Awaitable[T]]
    """Takes the fetch, so that a long queue can share one function."""
    attempts: Attempts | None = None
    """The attempts that have failed, if any has."""

    @property
    def refusals(self) -> int:
        return self.attempts.refusals if self.attempts else 0


@dataclass(slots=True, eq=False, repr=False)
class _HostQueue:
    """One host's fetches."""

    fetches: deque[Fetch[Any]] = field(default_factory=deque)
    running: int = 0
    listed: bool = False


class HostScheduler:
    """Orders fetches so that hosts take turns. None gets more than its share, so a slow one
    starves no other."""

    def __init__(self, concurrency: int, per_host: int) -> None:
        self._concurrency, self.per_host = concurrency, per_host
        self._queues: dict[str, _HostQueue] = {}
        self._ready: deque[_HostQueue] = deque()

    def __bool__(self) -> bool:
        return bool(self._ready)

    def add(self, fetch: Fetch[Any]) -> None:
        queue = self._queues.get(fetch.host) or self._queues.setdefault(fetch.host, _HostQueue())
        (queue.fetches.appendleft if fetch.attempts else queue.fetches.append)(fetch)
        self._relist(queue)

    def take(self) -> Fetch[Any]:
        queue = self._ready.popleft()
        queue.running, queue.listed = queue.running + 1, False
        fetch = queue.fetches.popleft()
        self._relist(queue)
        return fetch

    def done(self, fetch: Fetch[Any]) -> None:
        queue = self._queues[fetch.host]
        queue.running -= 1
        if not queue.running and not queue.fetches:
            del self._queues[fetch.host]
        self._relist(queue)

    def _relist(self, queue: _HostQueue) -> None:
        if queue.listed or not queue.fetches or queue.running >= self.per_host:
            return
        if not queue.running or (queue.running + 1) * len(self._queues) <= self._concurrency:
            queue.listed = True
            self._ready.append(queue)


class FetchOutcomes(Protocol[T_contra]):
    """Whoever waits for a `FetchPool`'s fetches."""

    async def fetched(self, number: int, found: T_contra) -> None: ...
    async def failed(self, number: int, error: Exception, attempts: int) -> None: ...
    def retrying(self) -> None: ...


class FetchPool(Generic[T]):
    """Runs fetches in a task group, `policy.concurrency` at a time, and retries those that fail.

    With `places`, it shares that many with the job's other sources and coroutines.
    """

    def __init__(
        self,
        group: TaskGroup,
        policy: Policy,
        per_host: int,
        outcomes: FetchOutcomes[T],
        places: FairSemaphore | None = None,
    ) -> None:
        self._group, self._policy, self._outcomes, self._places = group, policy, outcomes, places
        self._scheduler = HostScheduler(policy.concurrency, per_host)
        self._lanes = self._unfinished = 0
        self._finished = Signal()

    def add(self, fetches: Iterable[Fetch[T]]) -> None:
        for fetch in fetches:
            self._unfinished += 1
            self._scheduler.add(fetch)
        self._dispatch()

    def limit_each_host(self, per_host: int) -> None:
        self._scheduler.per_host = per_host

    async def wait_for_fewer_than(self, count: int) -> None:
        while self._unfinished >= count:
            await self._finished.wait()

    def _dispatch(self) -> None:
        while self._scheduler and self._lanes < self._policy.concurrency:
            self._lanes += 1
            self._group.start_soon(self._lane, self._scheduler.take())

    async def _lane(self, fetch: Fetch[T]) -> None:
        """One task takes fetch after fetch, which is cheaper than a task for each."""
        while True:
            await self._attempt(fetch)
            self._scheduler.done(fetch)
            if not self._scheduler:
                self._lanes -= 1
                return
            fetch = self._scheduler.take()
            self._dispatch()

    async def _attempt(self, fetch: Fetch[T]) -> None:
        if self._places:
            await self._places.acquire(self)
        outcome: T | Exception
        try:
            outcome = await fetch.attempt(fetch)
        except (TransientError, InputError, OSError) as error:
            outcome = error
        finally:
            if self._places:
                self._places.release(self)
        if not isinstance(outcome, Exception):
            await self._outcomes.fetched(fetch.number, outcome)
        else:
            attempts = fetch.attempts = fetch.attempts or Attempts()
            if (delay := _delay(self._policy, attempts, outcome, fetch.location)) is not None:
                self._outcomes.retrying()
                self._group.start_soon(self._come_back, fetch, delay)
                return
            await self._outcomes.failed(fetch.number, outcome, attempts.made)
        self._unfinished -= 1
        self._finished.notify()

    async def _come_back(self, fetch: Fetch[T], delay: float) -> None:
        await anyio.sleep(delay)
        self._scheduler.add(fetch)
        self._dispatch()


async def with_retries(policy: Policy, location: str, attempt: Callable[[int], Awaitable[T]]) -> T:
    """One fetch that is no input, such as robots.txt. `attempt` takes the refusals so far."""
    attempts = Attempts()
    while True:
        try:
            return await attempt(attempts.refusals)
        except (TransientError, InputError, OSError) as error:
            if (delay := _delay(policy, attempts, error, location)) is None:
                raise
        await anyio.sleep(delay)


def _delay(policy: Policy, attempts: Attempts, error: Exception, location: str) -> float | None:
    served = error.served if isinstance(error, UnavailableError) else None
    if (delay := attempts.delay(policy.retry, error, served)) is not None:
        log.info("retrying %r: %r", redact(location), describe(error))
    return delay
