"""On a cluster, workers fetch URLs themselves: a task runs the ordinary source on its own loop."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from anyio.abc import TaskGroup

from amr.checks import KIB
from amr.engine.context import Context, Policy, Resources
from amr.engine.inbox import Inbox, Pace
from amr.engine.intake import Intake
from amr.engine.order import Span
from amr.engine.outlet import Outlet
from amr.engine.parts import Part
from amr.engine.task import Task
from amr.fairness import FairGate
from amr.flow.delivery import Delivery, Found
from amr.flow.inputs import Inputs
from amr.flow.network import Network
from amr.sources.http_rules import origin_of
from amr.workers.nursery import Nursery

if TYPE_CHECKING:
    from amr.engine.checkpoints.journal import Journal
    from amr.flow.locations import Locations

PAGE_WEIGHT = 24 * KIB  # a guess, until the first batches have been timed


class Finding(NamedTuple):
    """What a worker learned about a URL, for the checkpoint."""

    number: int
    url: str
    version: Any
    unchanged: bool


class RemoteFetching:
    """The caller's side, for one source."""

    def __init__(
        self, source: Locations, intake: Intake, group: TaskGroup, delivery: Delivery
    ) -> None:
        self._intake, self._group, self._delivery = intake, group, delivery
        context = intake.context
        network: Network = context.services
        network.cluster_shares = shares = network.cluster_shares or HostShares(
            network.per_host, context.slots
        )
        concurrency = max(1, context.policy.concurrency // context.slots)
        self._orders = _Orders(
            replace(source, inputs=Inputs("urls", ()), reader=None),
            replace(context.policy, skip_errors=True, deadline=None, concurrency=concurrency),
            shares.each,
            network.allow_private,
        )
        intake.around_attempts = partial(shares.holding, context)
        intake.on_findings = self._take_findings

    async def add(self, first: int, urls: list[str]) -> None:
        journal, versions = self._intake.journal, None
        if journal:
            versions = [journal.stored_version(journal.key(url)) for url in urls]
        span = first, first + len(urls)
        await self._intake.put(Urls(*span, len(urls) * PAGE_WEIGHT, urls, versions, self._orders))

    def _take_findings(self, findings: list[Finding]) -> None:
        journal, stored = self._intake.journal, []
        assert journal
        for number, url, version, unchanged in findings:
            if unchanged:
                stored.append((number, Found(None, journal.key(url), version)))
            else:
                journal.begin(number, journal.key(url), version)
        self._group.start_soon(self._replay, stored)

    async def _replay(self, stored: list[tuple[int, Found]]) -> None:
        for number, found in stored:
            await self._delivery.deliver(number, found)


class _Orders(NamedTuple):
    source: Locations
    policy: Policy
    per_host: int
    allow_private: bool


@dataclass(slots=True)
class Urls(Part):
    urls: list[str]
    versions: list[Any] | None
    """Those in the checkpoint, if there is one."""
    orders: _Orders

    def split(self, weight: int, grain: int) -> tuple[Part, Part] | None:
        cut = max(weight // PAGE_WEIGHT, 1)
        if cut >= len(self.urls):
            return None
        return self._slice(0, cut), self._slice(cut, len(self.urls))

    def opened(self, task: Task) -> Iterator[Part]:
        from amr.flow.runtime import run_on_new_loop

        first = int(self.start)
        nursery = task.cleanup.enter_context(closing(Nursery(0)))  # for large responses' files
        intake, parts = run_on_new_loop(self._fetch(nursery, task.outcome.findings))
        task.cleanup.callback(lambda: intake)  # which keeps those files until then
        task.outcome.retries += intake.context.report.retries
        for failure, (_, number, _) in intake.context.ordered_failures():
            task.fail((first + number, None), failure.error, failure.attempts, ends_input=True)
            yield Part(first + number, first + number + 1, 0)
        for part in parts:
            yield replace(part, start=first + part.start, end=first + part.end)

    def _slice(self, start: int, stop: int) -> Urls:
        span, weight = (self.start + start, self.start + stop), (stop - start) * PAGE_WEIGHT
        versions = self.versions and self.versions[start:stop]
        return Urls(*span, weight, self.urls[start:stop], versions, self.orders)

    async def _fetch(self, nursery: Nursery, findings: list[Finding]) -> tuple[Intake, list[Part]]:
        source, policy, per_host, allow_private = self.orders
        network = Network(per_host, allow_private)
        context = Context(Resources(0, 1, nursery), policy, services=network)
        intake = Intake(context, Outlet(1, None), 0, first_stage=True)
        intake.inbox = Inbox(Pace(1 << 62, 0, 0))
        if self.versions:
            intake.journal = cast("Journal", _FarJournal(self, findings))
        try:
            await replace(source, inputs=Inputs("urls", self.urls)).feed(intake)
        finally:
            await network.close()
        intake.inbox.close()
        return intake, await intake.inbox.take()


class _FarJournal:
    """As much of the journal as fetching needs, for a worker that cannot see the checkpoint."""

    def __init__(self, part: Urls, findings: list[Finding]) -> None:
        self._first, self._findings = int(part.start), findings
        self.stored_version = dict(zip(part.urls, part.versions or (), strict=True)).get

    def key(self, url: str) -> str:
        return url

    async def resume(self, number: int, url: str, version: Any) -> list[Span]:
        unchanged = version is not None and version == self.stored_version(url)
        self._findings.append(Finding(self._first + number, url, version, unchanged))
        return [] if unchanged else [(number, number + 1)]

    def close(self, whole: range) -> None:
        pass


class HostShares:
    """The per-host limit across a cluster: a task holds a share of each host it will ask."""

    def __init__(self, per_host: int, slots: int) -> None:
        self.each = max(1, per_host // slots)
        self._tasks = per_host // self.each
        self._gates: dict[str, FairGate] = {}

    @asynccontextmanager
    async def holding(self, owner: Any, parts: Sequence[Part]) -> AsyncIterator[None]:
        urls = (url for part in parts if isinstance(part, Urls) for url in part.urls)
        held = []
        try:
            origins = set(filter(None, map(origin_of, urls)))
            for origin in sorted(origins):  # always in one order, against deadlock
                await self._gates.setdefault(origin, FairGate(self._tasks)).acquire(owner)
                held.append(origin)
            yield
        finally:
            for origin in held:
                self._gates[origin].release(owner)
                if self._gates[origin].idle:
                    del self._gates[origin]
