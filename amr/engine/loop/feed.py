"""The two ends of a source: what the engine asks of it, and all that it sees of the engine."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from amr.engine.loop.context import Context
from amr.engine.loop.inbox import BatchSizer
from amr.engine.loop.journal import Journal
from amr.engine.task.order import Span
from amr.engine.task.parts import Part
from amr.report import Report


class Feed(Protocol):
    """A source admits inputs, and then puts or drops parts until each input's span is covered."""

    context: Context
    journal: Journal
    goes_to_coroutine: bool
    """Whether the first step runs on the loop, and so gets records as they are."""
    unread: Callable[[], list[Any]]
    """Set by the source: what it has not admitted yet, for when the deadline cuts it off."""
    demand: Callable[[], Awaitable[int]]
    """Waits until the first step can use more records, and says how many."""
    around_attempts: Callable[[Sequence[Part]], AbstractAsyncContextManager[object]]
    """Set by the source: what to hold while a worker reads these parts."""
    on_findings: Callable[[list[Any]], None]
    """Set by a source whose parts have something to tell it from the workers."""
    on_lost: Callable[[Part], None]
    """Set by such a source, to hear of a part that no worker could read."""

    @property
    def admitted(self) -> int: ...
    @property
    def sizer(self) -> BatchSizer:
        """How large the next batch will be."""

    async def room(self) -> int:
        """Wait until more inputs may be admitted, and say how many."""

    def admit(self, inputs: Sequence[object]) -> int:
        """Number these inputs, and return the first number."""

    async def put(self, part: Part) -> None: ...
    async def drop(
        self, number: int, error: BaseException, attempts: int = 1, rest: Sequence[Span] = ()
    ) -> None:
        """Give up on an input. If some of it has been put, `rest` is the spans that have not."""

    def hurry(self) -> None:
        """Have what was put start at once, without waiting for a batch to fill."""

    def keep_until_whole(self, number: int, owner: object) -> None:
        """Hold on to something that an input's parts refer to, such as a temporary file."""


class Source(Protocol):
    """Where a first stage's inputs come from."""

    @property
    def yields_records(self) -> bool:
        """Whether its parts are `Records`, which need no worker to read them.

        Such a source ends by itself when the job is stopped. Any other is cancelled.
        """

    @property
    def is_async(self) -> bool:
        """Whether its inputs come in their own time."""

    def identity(self) -> list[object]:
        """The options that decide what it yields for an input, for a checkpoint's keys."""

    async def run(self, feed: Feed) -> None:
        """Admit every input, and put or drop parts that cover it."""

    def check(self, report: Report) -> None:
        """Raise `JobError` if the inputs, which have all been read, show an option to be wrong."""
