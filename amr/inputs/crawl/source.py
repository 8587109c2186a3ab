"""A running crawl: it admits URLs from the frontier, fetches them, and delivers them in order.

The caller's process fetches, even for a cluster, since one frontier has to see every page.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import anyio
from anyio.abc import TaskGroup

from amr.common.aio import Signal
from amr.engine.loop.feed import Feed
from amr.engine.task.parts import Part
from amr.errors import InputError, SkippedInputError
from amr.formats import sitemap
from amr.formats.links import canonical
from amr.inputs.crawl.fetching import FetchedPage, PageFetcher, links_identity
from amr.inputs.crawl.frontier import Frontier, Visit
from amr.inputs.crawl.pages import CrawledPage
from amr.inputs.crawl.screening import BARRED, FILTERED, as_dead_link
from amr.inputs.crawl.sitemaps import SitemapReader
from amr.inputs.crawl.sites import Sites
from amr.inputs.delivery import Delivery, Versioned
from amr.inputs.documents import DocumentSource, network_of
from amr.inputs.iterables import as_location
from amr.inputs.scheduler import Fetch, FetchPool
from amr.inputs.urls import not_a_url
from amr.readers import pieces
from amr.readers.unread import Unread
from amr.redaction import redact
from amr.report import Location
from amr.storage.http.rules import origin_of

_MOST_AHEAD = 5000  # pages that may be fetched while an earlier one is still awaited


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Crawl(DocumentSource):
    """A source of the pages that can be reached from its inputs."""

    depth: int | None
    max_pages: int
    robots: bool

    def identity(self) -> list[object]:
        return [*super().identity(), "crawl"]

    async def run(self, feed: Feed) -> None:
        async with anyio.create_task_group() as group:
            await CrawlRun(self, feed, group).run()


@dataclass(slots=True, eq=False, repr=False)
class _Input:
    """A visit that has been admitted."""

    number: int
    visit: Visit
    outcome: FetchedPage | Exception | None = None
    attempts: int = 1


class CrawlRun:
    """One run of a `Crawl`. It is also the `FetchOutcomes` of its fetches."""

    def __init__(self, source: Crawl, feed: Feed, group: TaskGroup) -> None:
        self._source, self._feed, self._group = source, feed, group
        context = self._context = feed.context
        self._network = network_of(context)
        self._delivery = Delivery(feed, source.reader, threads=4)
        self._sites = Sites(
            context, source.request(context), source.robots, self._delivery.new_path
        )
        self._frontier = Frontier(
            source.depth, source.max_pages, source.patterns, self._sites.allows
        )
        self._sitemaps = SitemapReader(feed, self._sites, self._frontier)
        self._fetcher = PageFetcher(
            source, feed, self._sites, self._frontier, self._delivery.new_path
        )
        places = context.places if context.sharers > 1 else None
        self._per_host = self._network.per_crawled_host
        self._pool = FetchPool[FetchedPage](group, context.policy, self._per_host, self, places)
        self._fetching: dict[int, _Input] = {}
        self._undelivered: deque[_Input] = deque()
        self._in_workers: dict[int, tuple[Visit, object]] = {}
        self._held = 0
        self._starts: list[tuple[Visit, sitemap.Sitemap | None]] = []
        self._is_looking_around = self._follows_links = self._has_ended = False
        self._changed = Signal()

    async def run(self) -> None:
        feed, frontier = self._feed, self._frontier
        self._context.warm_up(("amr.inputs.crawl.pages", *self._source.reader.preload, "turbohtml"))
        feed.on_findings = self._take_links
        feed.on_lost = lambda part: self._take_links([(int(part.start), None)])
        await self._read_starts()
        feed.unread = self._unread
        self._group.start_soon(self._admit)
        self._group.start_soon(self._deliver_in_order)
        await self._until(lambda: not (frontier.can_take or self._undelivered or self._in_workers))
        self._is_looking_around = True
        await self._look_around()
        self._is_looking_around, self._follows_links = False, True
        self._advance()
        await self._until(lambda: frontier.is_spent and not self._undelivered)
        self._context.report.pending += self._unread()
        feed.unread, self._has_ended = list, True
        self._changed.notify()

    async def fetched(self, number: int, found: FetchedPage | Exception) -> None:
        self._fetching.pop(number).outcome = found
        self._held += found.weight if isinstance(found, FetchedPage) else 0
        self._changed.notify()

    async def failed(self, number: int, error: Exception, attempts: int) -> None:
        self._fetching[number].attempts = attempts
        await self.fetched(number, error)

    def retrying(self) -> None:
        self._context.report.retries += 1

    async def _read_starts(self) -> None:
        async with self._source.inputs.open(self._feed) as puller:
            while names := await puller.pull(512, 512):
                for name in map(as_location, names):
                    if origin_of(name) and (url := canonical(name)):
                        self._sites.add_start(name)
                        self._frontier.start_at(url)
                    else:
                        await self._drop(name, not_a_url(name))

    async def _look_around(self) -> None:
        """Once it is known where the starts lead: add their links, and what sitemaps list."""
        if not self._sites.any_is_public:
            self._per_host = self._network.per_host
            self._pool.limit_each_host(self._per_host)
        for start, listed in self._starts:
            if listed:
                await self._sitemaps.read_start(start.final_url, listed)
            else:
                self._frontier.open_folder(start)
        self._frontier.follow_links()
        pages = (start.final_url for start, listed in self._starts if not listed)
        for site in dict.fromkeys(map(self._sites.of, pages)) if self._source.depth != 0 else ():
            await self._sitemaps.read_site(site)

    async def _admit(self) -> None:
        frontier = self._frontier
        while await self._until(lambda: bool(frontier.barred) or self._may_admit()):
            while frontier.barred:
                await self._drop(frontier.barred[0], SkippedInputError(BARRED))
                frontier.barred.popleft()
            room, fetches = await self._feed.room(), list[Fetch[FetchedPage]]()
            while len(fetches) < room and self._may_admit():
                visit = frontier.take()
                admitted = _Input(self._feed.admit([_shown(visit.url)]), visit)
                self._fetching[admitted.number] = admitted
                self._undelivered.append(admitted)
                origin = self._sites.of(visit.url).origin
                fetches.append(Fetch(admitted.number, origin, visit.url, self._attempt))
            self._pool.add(fetches)
            self._changed.notify()

    def _may_admit(self) -> bool:
        lanes = min(self._per_host * len(self._sites), self._context.policy.concurrency)
        return (
            self._frontier.can_take
            and not self._is_looking_around
            and len(self._fetching) < 2 * lanes
            and len(self._undelivered) < _MOST_AHEAD
            and self._held <= self._context.resources.memory // 16
        )

    async def _attempt(self, fetch: Fetch[FetchedPage]) -> FetchedPage:
        visit = self._fetching[fetch.number].visit
        return await self._fetcher.fetch(visit, fetch.number, fetch.refusals)

    async def _deliver_in_order(self) -> None:
        undelivered = self._undelivered
        while await self._until(lambda: bool(undelivered) and undelivered[0].outcome is not None):
            while undelivered and (outcome := (first := undelivered[0]).outcome) is not None:
                if isinstance(outcome, FetchedPage):
                    await self._deliver(first.number, first.visit, outcome)
                    self._held -= outcome.weight
                else:
                    error = outcome if first.visit.is_start else as_dead_link(outcome)
                    await self._give_up(first.number, first.visit, error, first.attempts)
                undelivered.popleft()
                self._advance()
            if not (undelivered or self._frontier.can_take):
                self._feed.hurry()  # there is nothing to fetch until these pages give their links

    async def _give_up(
        self, number: int, visit: Visit, error: Exception, attempts: int = 1
    ) -> None:
        if isinstance(error, SkippedInputError):
            self._frontier.pass_over()
        visit.links = visit.links or ()
        await self._feed.drop(number, error, attempts)

    async def _deliver(self, number: int, visit: Visit, answer: FetchedPage) -> None:
        frontier, journal, document = self._frontier, self._feed.journal, answer.document
        if document and answer.is_sitemap:
            await self._give_up(number, visit, await self._take_sitemap(visit, document))
            return
        if visit.is_start:
            self._starts.append((visit, None))
        skip = None if frontier.is_counted(visit.final_url) else FILTERED
        if original := frontier.original_of(visit, is_counted=not skip):
            skip = f"duplicate (of {redact(original)})"
            if not frontier.may_lead_elsewhere(visit, original):
                await self._give_up(number, visit, SkippedInputError(skip))
                return
            frontier.pass_over()
        if document and document.likely_kind in ("html", None):
            if not skip:
                journal.begin(number, visit.url, answer.version)
            self._in_workers[number] = visit, answer.version
            await self._feed.put(await self._part(number, document, skip))
            return
        if document:
            await journal.remember([(links_identity(visit), answer.version, ())])
        links = () if document else await journal.recall(links_identity(visit))
        if skip:
            await self._feed.drop(number, SkippedInputError(skip))
        else:
            await self._delivery.deliver(number, Versioned(document, visit.url, answer.version))
        visit.links = links

    async def _part(self, number: int, document: Unread, skip: str | None) -> Part:
        document = await self._delivery.for_workers(document)
        paragraphs = self._source.reader.needs_paragraphs
        return CrawledPage(
            number, number + 1, pieces.weight_of(document), document, paragraphs, skip
        )

    async def _take_sitemap(self, visit: Visit, document: Unread) -> Exception:
        """Keep what a start lists, and return what to say about the sitemap itself."""
        try:
            if visit.is_start:
                listed = await self._delivery.in_thread(
                    lambda: sitemap.read(b"".join(document.blocks()))
                )
                self._starts.append((visit, listed))
        except InputError as error:
            return error
        return SkippedInputError("sitemap")

    def _take_links(self, findings: list[tuple[int, list[str] | None]]) -> None:
        """Take each page's links, which are None if no worker could read it."""
        to_store = []
        for number, links in findings:
            if number in self._in_workers:
                visit, version = self._in_workers.pop(number)
                visit.links = links or ()
                to_store += [(links_identity(visit), version, links)] * (links is not None)
        if self._feed.journal.recorder:
            self._group.start_soon(self._feed.journal.remember, to_store)
        self._advance()

    def _advance(self) -> None:
        if self._follows_links:
            self._frontier.follow_links()
        self._changed.notify()

    async def _until(self, condition: Callable[[], bool]) -> bool:
        """Wait for it to hold. False if the crawl has ended first."""
        while not (self._has_ended or condition()):
            await self._changed.wait()
        return not self._has_ended

    async def _drop(self, url: str, error: Exception) -> None:
        await self._feed.drop(self._feed.admit([_shown(url)]), error)

    def _unread(self) -> list[Any]:
        urls = [*self._sitemaps.unread, *self._frontier.unread()]
        return [url if url is ... else _shown(url) for url in urls]


def _shown(url: str) -> Location:
    return Location(redact(url))
