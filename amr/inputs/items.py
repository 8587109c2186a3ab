"""The source behind `amr.items`."""

from __future__ import annotations

from dataclasses import dataclass

from amr.engine.loop.feed import Feed
from amr.engine.task.parts import Records
from amr.inputs.iterables import Inputs
from amr.report import Report


@dataclass(frozen=True, eq=False, repr=False)
class Items:
    """A source in which each value is an input."""

    inputs: Inputs
    yields_records = True

    def identity(self) -> list[object]:
        return []

    def check(self, report: Report) -> None:
        pass

    async def run(self, feed: Feed) -> None:
        sizer, wanted = feed.sizer, 1
        async with self.inputs.open(feed) as puller:
            while values := await puller.pull(wanted, await feed.room()):
                first = feed.admit(values[:])  # a copy, since the part's list may grow
                part = Records.of(first, first + len(values), values)
                each = part.weight // len(values)
                await feed.journal.resume_items(part, feed.put)
                # Enough for a batch, without trusting a few values to show how large the rest are.
                wanted = max(min(sizer.weight // each + 1, 16 * feed.admitted), sizer.grain)
