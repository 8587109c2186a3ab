"""The source behind `amr.items`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, cast

from amr.engine.loop.feed import Feed
from amr.engine.task.parts import Records
from amr.inputs.iterables import Inputs
from amr.report import Report


@dataclass(frozen=True, eq=False, repr=False)
class Items:
    """A source in which each value is an input."""

    inputs: Inputs | None
    """None for the records that a part of a job is given, such as those of a window."""
    yields_records = True

    @property
    def is_async(self) -> bool:
        return bool(self.inputs and self.inputs.is_async)

    def identity(self) -> list[object]:
        return []

    def check(self, report: Report) -> None:
        pass

    async def run(self, feed: Feed) -> None:
        inputs = self.inputs or Inputs("items", cast(Any, feed.context.given))
        sizer, wanted = feed.sizer, 1 if self.inputs else 4096

        async def room() -> int:
            # What is taken from a queue is gone from it, so no more is taken than can be used.
            return (
                min(await feed.demand(), await feed.room())
                if inputs.is_async
                else await feed.room()
            )

        async with inputs.open(feed) as puller:
            while values := await puller.pull(wanted, await room()):
                first = feed.admit(values[:])  # a copy, since the part's list may grow
                part = Records.of(first, first + len(values), values)
                each = part.weight // len(values)
                await feed.journal.resume_items(part, feed.put)
                # Enough for a batch, without trusting a few values to show how large the rest are.
                wanted = max(min(sizer.weight // each + 1, 16 * feed.admitted), sizer.grain)
