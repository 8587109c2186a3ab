"""The sites that a crawl visits: their robots.txt, their sitemaps, and how each is asked."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import anyio

from amr.common.throttle import Charge, Rate
from amr.engine.loop.context import Context
from amr.errors import InputError, TransientError
from amr.formats.links import canonical
from amr.formats.robots import Robots
from amr.inputs.documents import network_of
from amr.inputs.scheduler import with_retries
from amr.readers.unread import MAX_BYTES
from amr.report import describe
from amr.storage.http.body import Body
from amr.storage.http.rules import RefusedError, Request, origin_of
from amr.storage.http.watcher import Watcher

if TYPE_CHECKING:
    from amr.storage.http.client import Client

_USER_INFO = re.compile(r"\s*\w+://([^/?#]*@)")


@dataclass(eq=False, repr=False)
class Site:
    """One origin."""

    origin: str
    user_info: str | None
    """None unless a start names this origin. Only then does it get the user's headers."""
    robots: Robots = field(default_factory=Robots)
    charges: Sequence[Charge] = ()
    is_public: bool = False
    """Once it is, it may not turn private."""
    is_known: bool = False
    error: Exception | None = None
    """Why its robots.txt could not be read."""
    lock: anyio.Lock = field(default_factory=anyio.Lock)

    def with_credentials(self, url: str) -> str:
        return url.replace("://", f"://{self.user_info}", 1) if self.user_info else url


class Sites:
    """One crawl's sites."""

    def __init__(
        self, context: Context, request: Request, obeys_robots: bool, new_path: Callable[[], str]
    ) -> None:
        self._context, self._new_path, self._obeys_robots = context, new_path, obeys_robots
        self._request = request
        self._sites: dict[str | None, Site] = {}
        self._clients: dict[tuple[bool, bool, bool], Client] = {}

    def __len__(self) -> int:
        return len(self._sites)

    @property
    def any_is_public(self) -> bool:
        return any(site.is_public for site in self._sites.values())

    def add_start(self, given: str) -> None:
        site, user_info = self.of(canonical(given)), _USER_INFO.match(given)
        site.user_info = user_info[1] if user_info else site.user_info or ""

    def of(self, url: str) -> Site:
        origin = origin_of(url)
        return self._sites.get(origin) or self._sites.setdefault(origin, Site(origin or "", None))

    def allows(self, url: str) -> bool:
        return not self._obeys_robots or self.of(url).robots.allows(url)

    async def client_for(self, site: Site, guarded: bool = False, is_page: bool = True) -> Client:
        key = site.user_info is not None, guarded or site.is_public, is_page
        if key not in self._clients:
            request = self._request
            request = Request(
                request.headers if key[0] else {},
                request.max_bytes if is_page else MAX_BYTES,
                request.timeout,
                request.allow_private and not key[1],
            )
            self._clients[key] = await network_of(self._context).client(request, self._context)
        return self._clients[key]

    async def get_to_know(self, site: Site, guarded: bool) -> None:
        """Read its robots.txt, once. If that fails, nothing on the site may be fetched."""
        async with site.lock:
            if not site.is_known:
                await self._read_robots(site, guarded)
                site.is_known = True
        if site.error:
            raise site.error

    async def _read_robots(self, site: Site, guarded: bool) -> None:
        try:
            data = await self.read(f"{site.origin}/robots.txt", guarded, Watcher())
        except RefusedError:  # it has none
            return
        except (InputError, TransientError, OSError) as error:
            if self._obeys_robots:
                site.error = _without_robots(error)
            return
        site.robots = await anyio.to_thread.run_sync(Robots, data)
        if self._obeys_robots and site.robots.delay:
            site.charges = [(rate := Rate(1, site.robots.delay), 1)]
            await rate.acquire()  # for robots.txt itself

    async def read(self, url: str, guarded: bool, watcher: Watcher) -> bytes:
        """The whole of a file that is no page."""
        site = self.of(url)
        client = await self.client_for(site, guarded, is_page=False)

        async def attempt(refusals: int) -> bytes:
            body = Body(MAX_BYTES, self._new_path)
            await client.fetch(site.with_credentials(url), body, None, refusals, watcher)
            with (await body.finish()).open() as file:
                return await anyio.to_thread.run_sync(file.read)

        return await with_retries(self._context.policy, url, attempt)


def _without_robots(error: Exception) -> Exception:
    if isinstance(error, InputError):  # such as a private address, which its pages have too
        return error
    if not hasattr(error, "status"):
        return InputError(describe(error))
    return InputError(f"its robots.txt cannot be read ({error}), which bars the whole site")
