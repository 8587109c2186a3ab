"""On a cluster, workers fetch URLs themselves: each task fetches its own on a loop of its own."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import anyio

from amr.common import scratch
from amr.common.aio import run_on_new_loop
from amr.common.checks import KIB
from amr.engine.loop.context import Policy
from amr.engine.loop.feed import Feed
from amr.engine.task.parts import Part
from amr.engine.task.task import Task
from amr.inputs.delivery import Versioned
from amr.inputs.network import Network
from amr.inputs.scheduler import FetchPool
from amr.inputs.urls import UrlFetcher
from amr.readers import pieces
from amr.storage.http.body import Body
from amr.storage.http.rules import Request

PAGE_WEIGHT = 24 * KIB  # a guess, until the first batches have been timed


class Finding(NamedTuple):
    """What a worker learned about a URL, for the checkpoint."""

    number: int
    url: str
    version: object
    unchanged: bool


class _Orders(NamedTuple):
    """What a worker needs to know to fetch one source's URLs."""

    request: Request
    encoding: str | None
    policy: Policy
    per_host: int


class RemoteUrls:
    """Sends one source's URLs to a cluster's workers, and takes in what they learn."""

    def __init__(
        self,
        feed: Feed,
        network: Network,
        request: Request,
        encoding: str | None,
        deliver_soon: Callable[[list[tuple[int, Versioned]]], None],
    ) -> None:
        self._feed, self._deliver_soon = feed, deliver_soon
        context = feed.context
        self._shares = network.shares_among(context.slots)
        concurrency = max(1, context.policy.concurrency // context.slots)
        policy = Policy(context.policy.retry, concurrency=concurrency)
        self._orders = _Orders(request, encoding, policy, self._shares.each)
        feed.around_attempts, feed.on_findings = self._holding_hosts, self._take_findings

    async def add(self, first: int, urls: list[str]) -> None:
        journal = self._feed.journal
        versions = list(map(journal.version_of, urls)) if journal.recorder else None
        span = first, first + len(urls)
        await self._feed.put(Urls(*span, len(urls) * PAGE_WEIGHT, urls, versions, self._orders))

    def _holding_hosts(self, parts: Sequence[Part]) -> AbstractAsyncContextManager[None]:
        urls = (url for part in parts if isinstance(part, Urls) for url in part.urls)
        return self._shares.holding(self._feed.context, urls)

    def _take_findings(self, findings: list[Finding]) -> None:
        for number, url, version, unchanged in findings:
            if not unchanged:
                self._feed.journal.begin(number, url, version)
        self._deliver_soon(
            [(f.number, Versioned(None, f.url, f.version)) for f in findings if f.unchanged]
        )


@dataclass(slots=True, eq=False, repr=False)
class Urls(Part):
    """URLs that the worker fetches, before it reads their documents."""

    urls: list[str]
    versions: list[object] | None
    """Those in the checkpoint, if there is one."""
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
        for number, error, attempts in fetched.failures:
            task.fail((number, None), error, attempts, ends_input=True)
        return fetched.parts

    async def _fetch(self, fetched: _Fetched, task: Task) -> None:
        request, encoding, policy, per_host = self.orders
        folder = task.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="amr-"))
        stored = None if self.versions is None else dict(zip(self.urls, self.versions, strict=True))
        network = Network(per_host, request.allow_private)

        def keep(number: int, body: Body) -> None:
            task.cleanup.callback(body.discard)

        try:
            fetcher = UrlFetcher(
                await network.client(request, owner=None),
                request,
                encoding,
                partial(scratch.new_path, folder),
                keep,
                None if stored is None else stored.get,
            )
            async with anyio.create_task_group() as group:
                pool = FetchPool(group, policy, per_host, fetched)
                await fetcher.add(pool, fetched, int(self.start), self.urls)
        finally:
            await network.close()


class _Fetched:
    """The `FetchOutcomes` of one task."""

    def __init__(self, task: Task, is_checkpointed: bool) -> None:
        self._result, self._is_checkpointed = task.result, is_checkpointed
        self.parts: list[Part] = []
        self.failures: list[tuple[int, Exception, int]] = []

    async def fetched(self, number: int, found: Versioned) -> None:
        if self._is_checkpointed:
            finding = Finding(number, str(found.identity), found.version, not found.document)
            self._result.findings.append(finding)
        if found.document:
            self.parts.append(pieces.whole(number, found.document))

    async def failed(self, number: int, error: Exception, attempts: int) -> None:
        self.failures.append((number, error, attempts))
        self.parts.append(Part(number, number + 1, 0))

    def retrying(self) -> None:
        self._result.retries += 1
