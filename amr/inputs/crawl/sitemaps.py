"""Reads the sitemaps of a crawl's sites into its frontier."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable

import anyio

from amr.engine.loop.feed import Feed
from amr.errors import InputError, LineError, SkippedInputError, TransientError
from amr.formats import sitemap
from amr.formats.links import canonical, resolve
from amr.formats.sitemap import Sitemap
from amr.inputs.crawl.frontier import Frontier
from amr.inputs.crawl.screening import BARRED, LinkWatcher, as_dead_link
from amr.inputs.crawl.sites import Site, Sites
from amr.redaction import redact
from amr.report import Location
from amr.storage.http.rules import RefusedError, origin_of

_MOST_FILES, _AT_ONCE = 5000, 4


class SitemapReader:
    """Reads a few sitemaps at a time, and adds their pages in the order that they are listed."""

    def __init__(self, feed: Feed, sites: Sites, frontier: Frontier) -> None:
        self._feed, self._sites, self._frontier = feed, sites, frontier
        self._seen: set[str] = set()
        self.unread: list[str] = []
        """Sitemaps that were left, since enough pages were known."""

    async def read_start(self, url: str, listed: Sitemap) -> None:
        """A start that is a sitemap gives all the pages on its site that it lists."""
        self._seen.add(url)
        await self._read_all(self._sites.of(url), listed, is_start=True)

    async def read_site(self, site: Site) -> None:
        declared = [resolve(f"{site.origin}/", url) for url in site.robots.sitemaps]
        if not any(origin_of(url) == site.origin for url in declared):
            declared.append(f"{site.origin}/sitemap.xml")
        await self._read_all(site, Sitemap([], declared), is_start=False)

    async def _read_all(self, site: Site, first: Sitemap, is_start: bool) -> None:
        waiting, found = deque[str](), [first]
        while found:
            for listed in found:
                await self._add_pages(site, listed.pages, is_start)
                new = dict.fromkeys(filter(None, map(canonical, listed.sitemaps)))
                waiting += (url for url in new if url not in self._seen)
                self._seen.update(new)
            has_enough = self._frontier.has_enough and found[0] is not first
            if has_enough or len(self._seen) - len(waiting) >= _MOST_FILES:
                self.unread += waiting
                return
            urls = [waiting.popleft() for _ in range(min(len(waiting), _AT_ONCE))]
            found = [Sitemap([], []) for _ in urls]
            async with anyio.create_task_group() as group:
                for url, listed in zip(urls, found, strict=True):
                    group.start_soon(self._read_into, listed, site, url)

    async def _add_pages(self, site: Site, pages: Iterable[str], is_start: bool) -> None:
        for seen, url in enumerate(filter(None, map(canonical, pages))):
            if not is_start:
                self._frontier.add(filter(self._frontier.is_within, [url]), 1)
            elif origin_of(url) == site.origin:
                self._frontier.add([url], 0)
            else:
                await self._name(
                    url, SkippedInputError("outside page (the sitemap is not its site's)")
                )
            if not seen % 512:
                await anyio.lowlevel.checkpoint()

    async def _read_into(self, listed: Sitemap, site: Site, url: str) -> None:
        is_guess = url == f"{site.origin}/sitemap.xml" and url not in site.robots.sitemaps
        try:
            if origin_of(url) != site.origin:
                raise SkippedInputError("outside sitemap")
            if not self._sites.allows(url):
                raise SkippedInputError(BARRED)
            watcher = LinkWatcher(self._sites, url, lambda to: origin_of(to) == site.origin)
            data = await self._sites.read(url, False, watcher)
            pages, sitemaps = await anyio.to_thread.run_sync(sitemap.read, data)
        except LineError as error:
            await self._name(url, SkippedInputError(f"damaged sitemap ({error})"))
        except (InputError, TransientError, OSError) as error:
            if not is_guess:
                await self._name(url, as_dead_link(error))
            elif not isinstance(error, RefusedError | SkippedInputError):
                await self._name(url, SkippedInputError(f"unreadable sitemap ({error})"))
        else:
            listed.pages.extend(pages)
            listed.sitemaps.extend(sitemaps)

    async def _name(self, url: str, error: Exception) -> None:
        await self._feed.drop(self._feed.admit([Location(redact(url))]), error)
