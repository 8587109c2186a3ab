"""The one place where a checkpoint hooks into the engine. By default, nothing is stored."""

from __future__ import annotations

from collections import Counter
from collections.abc import Awaitable, Callable, Container, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from typing import Any, Protocol

from amr.engine.loop.context import Context
from amr.engine.loop.ledger import Key
from amr.engine.task.counters import CounterName
from amr.engine.task.order import Point, Span
from amr.engine.task.parts import Part, Records
from amr.engine.task.program import Recorder
from amr.engine.task.task import TaskResult


class Replaying(Protocol):
    """What a journal may ask of its running branch."""

    context: Context

    def name_of(self, number: int) -> object: ...
    def count(self, number: int, increments: Counter[CounterName]) -> None: ...
    async def replay(self, part: Part) -> None:
        """Put stored output into the last segment, past every step."""


class Journal:
    """Replays a branch's stored output, and stores its new output. This one does neither.

    An input has an identity, such as its URL, and a version that changes with its content. A
    version of None says that a change would not show, so the input is never reused.
    """

    recorder: Recorder | None = None
    """If there is one, it runs the last segment's steps, or replays their stored output."""
    stores = False
    """Whether each input's output is kept apart, so that it can be stored."""
    cut_points: Container[Point] = ()
    """Where the source cut an input. What lies between two is reused whole or not at all."""

    @property
    def is_recording(self) -> bool:
        """Whether the last segment's output is to be stored now."""
        return False

    def version_of(self, identity: object) -> Any:
        """The version of an input that is stored whole, or None."""
        return None

    def begin(self, number: int, identity: object, version: object) -> None:
        """From now on, store this input's output, in place of what is stored."""

    async def resume(self, number: int, identity: object, version: object) -> list[Span]:
        """Replay what is stored of this version of an input, and return the spans that are not."""
        return [(number, number + 1)]

    async def resume_items(self, items: Records, put: Callable[[Part], Awaitable[None]]) -> None:
        """Replay the items that are stored, and `put` the others."""
        await put(items)

    async def remember(self, values: Sequence[tuple[object, object, object]]) -> None:
        """Store some of a source's own plain data, each value after an identity and a version."""

    async def recall(self, identity: object) -> Any:
        """The value that was remembered, if `version_of` has given a version for it."""

    async def before(self, parts: Sequence[Part]) -> None:
        """Called when these parts are about to go to a worker."""

    async def after(self, parts: Sequence[Part], result: TaskResult, from_source: bool) -> None:
        """Called when a worker has run these parts."""

    def count(self, number: int, within: Part, increments: Counter[CounterName]) -> None:
        """Called when a coroutine has added to counters for this input."""

    def note_keys(self, part: Records, keys: list[Key]) -> None:
        """Called with the keys under which a step's calls for these records are stored."""

    def mark_failed(self, number: int, within: Part) -> None:
        """Keep this part of an input out of the store, so that a later run meets its failure."""

    def close(self, inputs: range) -> None:
        """Called when these inputs have committed whole."""


class Journals:
    """A job's journals, and the store behind them. These store nothing."""

    def journal_for(self, branch: object, state: Replaying) -> Journal:
        return Journal()

    def reading(self) -> AbstractContextManager[object]:
        """The job's stream is read inside this block."""
        return nullcontext()

    def opened(self, context: Context) -> AbstractAsyncContextManager[object]:
        """The job runs inside this block."""
        return nullcontext()
