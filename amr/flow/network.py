"""What a runtime's fetches share."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from amr.flow.remote_fetching import HostShares
    from amr.sources.hosts import Hosts
    from amr.sources.http import Client


class Network:
    """A runtime's connections. aiohttp is imported only by a job that fetches."""

    def __init__(self, per_host: int, allow_private: bool) -> None:
        self.per_host = per_host
        self.allow_private = allow_private
        self._hosts: Hosts | None = None
        self.cluster_shares: HostShares | None = None

    def client(
        self, headers: Mapping[str, str], max_bytes: int, timeout: float, owner: Hashable
    ) -> Client:
        from amr.sources.hosts import Hosts
        from amr.sources.http import Client
        from amr.sources.http_rules import Request

        self._hosts = self._hosts or Hosts(self.per_host)
        return Client(self._hosts, Request(headers, max_bytes, timeout, self.allow_private), owner)

    async def close(self) -> None:
        if self._hosts:
            await self._hosts.close()
