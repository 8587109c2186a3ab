"""On a cluster, workers fetch URLs themselves: a task runs the ordinary source on its own loop."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from amr.checks import KIB
from amr.engine.context import Context, Policy, Resources
from amr.engine.inbox import Inbox, Pace
from amr.engine.intake import Intake
from amr.engine.outlet import Outlet
from amr.engine.parts import Chunk, Part
from amr.engine.task import Task
from amr.fairness import FairGate
from amr.flow.inputs import Inputs
from amr.flow.network import Network
from amr.sources.http_rules import origin_of
from amr.workers.nursery import Nursery

if TYPE_CHECKING:
    from amr.flow.locations import Locations

PAGE_WEIGHT = 24 * KIB  # a guess, until the first batches have been timed


@dataclass(slots=True)
class Urls(Part):
    urls: list[str]
    source: Locations
    policy: Policy
    per_host: int
    allow_private: bool

    def split(self, weight: int, grain: int) -> tuple[Part, Part] | None:
        count = max(weight // PAGE_WEIGHT, 1)
        if count >= len(self.urls):
            return None
        middle, head = self.start + count, count * PAGE_WEIGHT
        return (
            replace(self, end=middle, weight=head, urls=self.urls[:count]),
            replace(self, start=middle, weight=self.weight - head, urls=self.urls[count:]),
        )

    def chunks(self, task: Task) -> Iterator[Chunk]:
        from amr.flow.runtime import run_on_new_loop

        with closing(Nursery(0)) as nursery:  # it owns the files of large responses
            intake, parts = run_on_new_loop(self._fetch(nursery))
            task.outcome.retries += intake.context.report.retries
            for failure, (_, number, _) in intake.context.ordered_failures():
                task.fail((int(self.start) + number, None), failure.error, failure.attempts, True)
            for part in sorted(parts, key=lambda part: part.start):
                yield from replace(part, start=self.start + part.start).chunks(task)

    async def _fetch(self, nursery: Nursery) -> tuple[Intake, list[Part]]:
        network = Network(self.per_host, self.allow_private)
        context = Context(Resources(0, 1, nursery), self.policy, services=network)
        intake = Intake(context, Outlet(1, None), 0, first_stage=True)
        intake.inbox = Inbox(Pace(1 << 62, 0, 0))
        try:
            await replace(self.source, inputs=Inputs("urls", self.urls)).feed(intake)
        finally:
            await network.close()
        intake.inbox.close()
        return intake, await intake.inbox.take()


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
            for origin in sorted(
                set(filter(None, map(origin_of, urls)))
            ):  # sorted, against deadlock
                await self._gates.setdefault(origin, FairGate(self._tasks)).acquire(owner)
                held.append(origin)
            yield
        finally:
            for origin in held:
                self._gates[origin].release(owner)
                if self._gates[origin].idle:
                    del self._gates[origin]
