"""Connections, host by host: its limits, the pace that it accepts, and the address guard."""

from __future__ import annotations

import asyncio
import resource
import socket
import time
from collections.abc import Hashable, Sequence
from typing import Any

import aiohttp
from yarl import URL

from amr.common.limits import FairSemaphore
from amr.common.pace import Ticket
from amr.common.throttle import Charge, Rate, Throttle
from amr.errors import InputError
from amr.storage.http.addresses import is_public


class PrivateAddressError(InputError):
    """A refused address. Not an OSError, so aiohttp neither tries the next nor wraps it."""


class Reply(aiohttp.ClientResponse):
    """A response that can tell a connection's reset from its orderly end."""

    async def start(self, connection: aiohttp.connector.Connection) -> aiohttp.ClientResponse:
        self._reader = connection.protocol
        return await super().start(connection)

    @property
    def was_cut(self) -> bool:
        """Whether its body, which only the connection's end delimits, ended in a reset."""
        if self.content_length is not None or "Transfer-Encoding" in self.headers:
            return False
        return self._reader is not None and isinstance(
            self._reader.exception(), aiohttp.ClientOSError
        )


def connection_budget() -> int:
    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return 1024 if descriptors < 0 else max(4, min(descriptors // 4, 1024))


class Host:
    """One origin. It has its own sessions, so that its idle connections can be closed alone."""

    def __init__(self, limit: int, rate: float | None) -> None:
        self.gate = FairSemaphore(limit)
        self.throttle = Throttle()
        self.charges: list[Charge] = [(Rate(rate), 1)] if rate else []
        self.last_sent = 0.0
        self.users = 0
        self.connections = 0
        """At the most; some may have closed since."""
        self.reached_public = False
        # Apart, so that a guarded request never reuses a connection that was not checked.
        self._sessions: dict[bool, aiohttp.ClientSession] = {}

    def session(self, guarded: bool) -> aiohttp.ClientSession:
        def new_socket(address_info: Any) -> socket.socket:
            """Sees the real address of every connection, however the URL spelled it."""
            family, kind, protocol, _, (address, *_) = address_info
            if is_public(address):
                self.reached_public = True
            elif guarded:
                raise PrivateAddressError(address)
            return socket.socket(family, kind, protocol)

        if guarded not in self._sessions:
            self._sessions[guarded] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(
                    limit=0, socket_factory=new_socket, resolver=aiohttp.ThreadedResolver()
                ),
                response_class=Reply,
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(),
                auto_decompress=False,  # it would let a cut gzip stream pass
                read_bufsize=256 * 1024,
                max_line_size=64 * 1024,
                max_field_size=64 * 1024,
            )
        return self._sessions[guarded]

    async def close(self) -> None:
        sessions, self._sessions = self._sessions, {}
        for session in sessions.values():
            await session.close()


class Hosts:
    """The origins that a runtime's jobs are talking to."""

    def __init__(self, per_host: int, rate: float | None) -> None:
        self._per_host, self._rate = per_host, rate
        self._budget = connection_budget()
        self._overall = FairSemaphore(self._budget)
        self._hosts: dict[tuple[Any, ...], Host] = {}
        self._connections = 0
        self._closing: set[asyncio.Task[None]] = set()

    async def enter(
        self, url: URL, owner: Hashable, refusals: int, charges: Sequence[Charge]
    ) -> tuple[Host, Ticket]:
        """Wait for a turn at the URL's host. Call `leave` afterwards."""
        origin = url.scheme, url.raw_host, url.port
        known = self._hosts.pop(origin, None)  # and put back last, as the most recently used
        host = self._hosts[origin] = known or Host(self._per_host, self._rate)
        host.users += 1
        try:
            await host.gate.acquire(owner)
            try:
                ticket = await self._wait_for_pace(host, owner, refusals, [*host.charges, *charges])
            except BaseException:
                host.gate.release(owner)
                raise
        except BaseException:
            host.users -= 1
            raise
        if host.gate.size - host.gate.free > host.connections:
            host.connections += 1
            self._connections += 1
            self._close_least_recent()
        return host, ticket

    def is_paused(self, url: URL) -> bool:
        host = self._hosts.get((url.scheme, url.raw_host, url.port))
        return bool(host and host.throttle.is_paused)

    def counts(self) -> tuple[int, int]:
        return self._connections, self._overall.size - self._overall.free

    def leave(self, host: Host, owner: Hashable) -> None:
        host.users -= 1
        host.gate.release(owner)
        self._overall.release(owner)

    async def close(self) -> None:
        hosts, self._hosts = self._hosts, {}
        await asyncio.gather(*self._closing, *(host.close() for host in hosts.values()))

    async def _wait_for_pace(
        self, host: Host, owner: Hashable, refusals: int, charges: Sequence[Charge]
    ) -> Ticket:
        while True:
            ticket = await host.throttle.enter(owner, refusals, charges)
            must_wait = self._overall.free <= 0
            await self._overall.acquire(owner)
            if not (must_wait and host.throttle.is_paused):
                host.last_sent = time.monotonic()
                return ticket
            self._overall.release(owner)  # the host asked for a pause meanwhile

    def _may_forget(self, host: Host) -> bool:
        is_rested = not self._rate or host.last_sent + 1 / self._rate < time.monotonic()
        return not host.users and host.throttle.wait <= 0 and is_rested

    def _close_least_recent(self) -> None:
        loop = asyncio.get_running_loop()
        while self._connections > self._budget:
            idle = next((o for o, host in self._hosts.items() if self._may_forget(host)), None)
            if idle is None:
                return
            host = self._hosts.pop(idle)
            self._connections -= host.connections
            self._closing.add(closing := loop.create_task(host.close()))
            closing.add_done_callback(self._closing.discard)
