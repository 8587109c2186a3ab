"""Map coroutines that fetch: which URL goes next, and what happens when an attempt fails."""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

import anyio
from anyio.abc import TaskGroup

from amr.backoff import backoff
from amr.engine.context import log
from amr.engine.inbox import Signal
from amr.engine.intake import Intake
from amr.errors import InputError, TransientError, describe


@dataclass(slots=True)
class Errand:
    number: int
    host: str
    fetch: Callable[[int, Any], Awaitable[Any]]
    """One attempt. It is given the number and the target."""
    target: Any
    attempts: int = 0


@dataclass(slots=True)
class _Line:
    """One host's errands."""

    errands: deque[Errand] = field(default_factory=deque)
    running: int = 0
    listed: bool = False


class Rota:
    """Hosts take turns, and none gets more than its share, so a slow one starves no other."""

    def __init__(self, concurrency: int, per_host: int) -> None:
        self._concurrency, self._per_host = concurrency, per_host
        self._lines: dict[str, _Line] = {}
        self._ready: deque[_Line] = deque()

    def __bool__(self) -> bool:
        return bool(self._ready)

    def add(self, errand: Errand) -> None:
        line = self._lines.get(errand.host) or self._lines.setdefault(errand.host, _Line())
        (line.errands.appendleft if errand.attempts else line.errands.append)(errand)
        self._relist(line)

    def take(self) -> Errand:
        line = self._ready.popleft()
        line.running, line.listed = line.running + 1, False
        errand = line.errands.popleft()
        self._relist(line)
        return errand

    def done(self, errand: Errand) -> None:
        line = self._lines[errand.host]
        line.running -= 1
        if not line.running and not line.errands:
            del self._lines[errand.host]
        self._relist(line)

    def _relist(self, line: _Line) -> None:
        if line.listed or not line.errands or line.running >= self._per_host:
            return
        if not line.running or (line.running + 1) * len(self._lines) <= self._concurrency:
            line.listed = True
            self._ready.append(line)


class Fetching:
    """`deliver` gets each errand's number and what it fetched."""

    def __init__(
        self,
        intake: Intake,
        group: TaskGroup,
        per_host: int,
        deliver: Callable[[int, Any], Awaitable[None]],
    ) -> None:
        self._intake, self._group, self._deliver = intake, group, deliver
        self._policy = intake.context.policy
        self._rota = Rota(self._policy.concurrency, per_host)
        self._lanes = self._unfinished = 0
        self._finished = Signal()

    def add(self, errands: list[Errand]) -> None:
        self._unfinished += len(errands)
        for errand in errands:
            self._rota.add(errand)
        self._dispatch()

    async def wait_for_fewer_than(self, count: int) -> None:
        while self._unfinished >= count:
            await self._finished.wait()

    def _dispatch(self) -> None:
        while self._rota and self._lanes < self._policy.concurrency:
            self._lanes += 1
            self._group.start_soon(self._lane, self._rota.take())

    async def _lane(self, errand: Errand) -> None:
        while True:
            errand.attempts += 1
            await self._attempt(errand)
            self._rota.done(errand)
            if not self._rota:
                self._lanes -= 1
                return
            errand = self._rota.take()
            self._dispatch()

    async def _attempt(self, errand: Errand) -> None:
        context = self._intake.context
        if shared := context.sharers > 1:
            await context.places.acquire(self)
        failure = None
        try:
            fetched = await errand.fetch(errand.number, errand.target)
        except (TransientError, InputError, OSError) as error:
            failure = error
        finally:
            if shared:
                context.places.release(self)
        if failure is None:
            await self._deliver(errand.number, fetched)
        elif isinstance(failure, InputError) or errand.attempts > self._policy.retries:
            await self._intake.drop(errand.number, failure, errand.attempts)
        else:
            name = self._intake.ledger.input(errand.number)
            log.info("retrying %r: %r", str(name), describe(failure))
            context.report.retries += 1
            self._group.start_soon(self._come_back, errand)
            return
        self._unfinished -= 1
        self._finished.notify()

    async def _come_back(self, errand: Errand) -> None:
        await anyio.sleep(backoff(errand.attempts))
        self._rota.add(errand)
        self._dispatch()
