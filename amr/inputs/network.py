"""What a runtime's fetches share."""

from __future__ import annotations

from collections.abc import AsyncIterator, Hashable, Iterable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from amr.common.aio import load
from amr.common.limits import FairSemaphore
from amr.engine.loop.context import Context
from amr.formats.links import canonical
from amr.storage.http.rules import Request, origin_of

if TYPE_CHECKING:
    from amr.storage.http.client import Client
    from amr.storage.http.hosts import Hosts


PER_HOST = 20
_PER_CRAWLED_HOST = 8


class Network:
    """A runtime's connections. aiohttp is imported only by a job that fetches."""

    def __init__(
        self, per_host: int | None, allow_private: bool, rate: float | None = None
    ) -> None:
        self.per_host = per_host or PER_HOST
        self.per_crawled_host = per_host or _PER_CRAWLED_HOST
        """Requests in flight from one crawl to a public host."""
        self.rate = rate
        self.allow_private = allow_private
        self._hosts: Hosts | None = None
        self._shares: HostShares | None = None

    async def client(self, request: Request, job: Context | None) -> Client:
        await load("amr.storage.http.client")
        from amr.storage.http.client import Client
        from amr.storage.http.hosts import Hosts

        self._hosts = self._hosts or Hosts(self.per_host, self.rate)
        return Client(self._hosts, request, job, job.report.busy_hosts if job else [])

    def counts(self) -> tuple[int, int]:
        """Open connections, at the most, and requests in flight."""
        return self._hosts.counts() if self._hosts else (0, 0)

    def shares_among(self, slots: int) -> HostShares:
        self._shares = self._shares or HostShares(self.per_host, slots)
        return self._shares

    async def close(self) -> None:
        if self._hosts:
            await self._hosts.close()


class HostShares:
    """The per-host limit across a cluster: a task holds a share of each host it will ask."""

    def __init__(self, per_host: int, slots: int) -> None:
        self.each = max(1, per_host // slots)
        self._tasks = per_host // self.each
        self._gates: dict[str, FairSemaphore] = {}

    @asynccontextmanager
    async def holding(self, owner: Hashable, urls: Iterable[str]) -> AsyncIterator[None]:
        held = []
        try:
            spellings = set(filter(None, map(origin_of, urls)))
            origins = set(filter(None, map(origin_of, map(canonical, spellings))))
            for origin in sorted(origins):  # always in one order, against deadlock
                await self._gates.setdefault(origin, FairSemaphore(self._tasks)).acquire(owner)
                held.append(origin)
            yield
        finally:
            for origin in held:
                self._gates[origin].release(owner)
                if self._gates[origin].idle:
                    del self._gates[origin]
