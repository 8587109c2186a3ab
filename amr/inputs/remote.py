"""On a cluster, workers fetch URLs themselves: each task fetches its own on a loop of its own."""

from __future__ import annotations

import tempfile
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import anyio
from anyio.abc import TaskGroup

from amr.common import scratch
from amr.common.aio import Signal, run_on_new_loop
from amr.common.checks import KIB
from amr.engine.loop.context import Policy
from amr.engine.loop.feed import Feed
from amr.engine.task.parts import Part
from amr.engine.task.task import Task
from amr.inputs.delivery import Versioned
from amr.inputs.documents import DocumentSource, network_of
from amr.inputs.network import Network
from amr.inputs.scheduler import Fetch, FetchPool
from amr.inputs.urls import UrlFetcher
from amr.readers import pieces
from amr.readers.unread import Reading
from amr.storage.http.body import Body
from amr.storage.http.rules import Request, UnavailableError, origin_of

PAGE_WEIGHT = 24 * KIB  # a guess, until the first batches have been timed


class _Version(NamedTuple):
    """What a worker learned about a URL, for the checkpoint."""

    number: int
    url: str
    version: object
    unchanged: bool


class _Refused(NamedTuple):
    """A URL that a worker hands back, and the seconds that its host asked to be left alone."""

    number: int
    url: str
    wait: float


class _Findings(NamedTuple):
    """What a worker has to say about so many URLs."""

    urls: int
    versions: list[_Version]
    refused: list[_Refused]


class _Orders(NamedTuple):
    """What a worker needs to know to fetch one source's URLs."""

    request: Request
    encoding: str | None
    reading: Reading
    policy: Policy
    per_host: int
    busy_hosts: set[str | None]


class RemoteUrls:
    """Sends one source's URLs to a cluster's workers, and takes in what they learn.

    Once a host has asked for fewer requests, the caller fetches its URLs, since only one process
    can find the pace that it accepts.
    """

    def __init__(
        self,
        feed: Feed,
        source: DocumentSource,
        group: TaskGroup,
        deliver: Callable[[int, Versioned], Awaitable[None]],
        fetch_here: Callable[[int, list[str]], Awaitable[None]],
    ) -> None:
        self._feed, self._group, self._deliver, self._fetch_here = feed, group, deliver, fetch_here
        context = feed.context
        self._shares = network_of(context).shares_among(context.slots)
        concurrency = max(1, context.policy.concurrency // context.slots)
        policy = Policy(context.policy.retry, concurrency=concurrency)
        self._orders = _Orders(
            source.request(context),
            source.encoding,
            source.reading,
            policy,
            self._shares.each,
            set(),
        )
        self._unheard = 0
        self._heard = Signal()
        feed.around_attempts, feed.on_findings = self._holding_hosts, self._take_findings
        feed.on_lost = lambda part: self._hear(len(part.urls) if isinstance(part, Urls) else 0)

    async def add(self, first: int, urls: list[str]) -> None:
        journal = self._feed.journal
        versions = list(map(journal.version_of, urls)) if journal.recorder else None
        span, self._unheard = (first, first + len(urls)), self._unheard + len(urls)
        await self._feed.put(Urls(*span, len(urls) * PAGE_WEIGHT, urls, versions, self._orders))

    async def wait_until_all_are_fetched(self) -> None:
        self._feed.hurry()
        while self._unheard:
            await self._heard.wait()

    def _hear(self, count: int) -> None:
        self._unheard -= count
        self._heard.notify()

    def _holding_hosts(self, parts: Sequence[Part]) -> AbstractAsyncContextManager[None]:
        urls = (url for part in parts if isinstance(part, Urls) for url in part.urls)
        return self._shares.holding(self._feed.context, urls)

    def _take_findings(self, findings: list[_Findings]) -> None:
        for count, versions, refused in findings:
            for number, url, version, unchanged in versions:
                if not unchanged:
                    self._feed.journal.begin(number, url, version)
            self._orders.busy_hosts.update(origin_of(url) for _, url, _ in refused)
            if refused or any(version.unchanged for version in versions):
                self._group.start_soon(self._take_back, versions, refused)
            self._hear(count)

    async def _take_back(self, versions: list[_Version], refused: list[_Refused]) -> None:
        for number, url, version, unchanged in versions:
            if unchanged:
                await self._deliver(number, Versioned(None, url, version))
        await anyio.sleep(max((wait for *_, wait in refused), default=0))
        for number, url, _ in sorted(refused):
            await self._fetch_here(number, [url])


@dataclass(slots=True, eq=False, repr=False)
class Urls(Part):
    """URLs that the worker fetches, before it reads their documents."""

    urls: list[str]
    versions: list[object] | None
    """The versions in the checkpoint, if there is one."""
    orders: _Orders

    def split(self, weight: int, grain: int) -> tuple[Part, Part] | None:
        cut = max(weight // PAGE_WEIGHT, 1)
        if cut >= len(self.urls):
            return None
        return self._slice(0, cut), self._slice(cut, len(self.urls))

    def _slice(self, start: int, stop: int) -> Urls:
        span, weight = (self.start + start, self.start + stop), (stop - start) * PAGE_WEIGHT
        versions = self.versions and self.versions[start:stop]
        return Urls(*span, weight, self.urls[start:stop], versions, self.orders)

    def opened(self, task: Task) -> Iterable[Part]:
        fetched = _Fetched(task, self.versions is not None)
        run_on_new_loop(self._fetch(fetched, task))
        task.result.findings.append(_Findings(len(self.urls), fetched.versions, fetched.refused))
        for number, error, attempts in fetched.failures:
            task.fail((number, None), error, attempts, ends_input=True)
        return fetched.parts

    async def _fetch(self, fetched: _Fetched, task: Task) -> None:
        request, encoding, reading, policy, per_host, busy_hosts = self.orders
        folder = task.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="amr-"))
        stored = None if self.versions is None else dict(zip(self.urls, self.versions, strict=True))
        network = Network(per_host, request.allow_private)

        def keep(number: int, body: Body) -> None:
            task.cleanup.callback(body.discard)

        try:
            fetcher = _YieldingFetcher(
                await network.client(request, job=None),
                encoding,
                reading,
                partial(scratch.new_path, folder),
                keep,
                None if stored is None else stored.get,
                set(busy_hosts),
            )
            async with anyio.create_task_group() as group:
                pool = FetchPool(group, policy, per_host, fetched)
                await fetcher.add(pool, fetched, int(self.start), self.urls)
        finally:
            await network.close()


@dataclass(eq=False, repr=False)
class _YieldingFetcher(UrlFetcher):
    """Leaves a host alone once it says that it is busy."""

    busy_hosts: set[str | None]

    async def fetch(self, fetch: Fetch[Versioned]) -> Versioned:
        wait = 0.0
        if fetch.host not in self.busy_hosts:
            try:
                return await super().fetch(fetch)
            except UnavailableError as error:
                if error.served is None:
                    raise
                self.busy_hosts.add(fetch.host)
                wait = error.wait
        return Versioned(None, fetch.location, _Refused(fetch.number, fetch.location, wait))


class _Fetched:
    """The `FetchOutcomes` of one task."""

    def __init__(self, task: Task, is_checkpointed: bool) -> None:
        self._result, self._is_checkpointed = task.result, is_checkpointed
        self.parts: list[Part] = []
        self.versions: list[_Version] = []
        self.refused: list[_Refused] = []
        self.failures: list[tuple[int, Exception, int]] = []

    async def fetched(self, number: int, found: Versioned) -> None:
        if isinstance(found.version, _Refused):
            self.refused.append(found.version)
        elif self._is_checkpointed:
            self.versions.append(
                _Version(number, str(found.identity), found.version, not found.document)
            )
        if found.document:
            self.parts.append(pieces.whole(number, found.document))

    async def failed(self, number: int, error: Exception, attempts: int) -> None:
        self.failures.append((number, error, attempts))
        self.parts.append(Part(number, number + 1, 0))

    def retrying(self) -> None:
        self._result.retries += 1
