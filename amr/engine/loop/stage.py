"""What the engine runs. The planner builds these."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Any

from amr.engine.loop.context import Context
from amr.engine.loop.feed import Source
from amr.engine.loop.windows import Windowing
from amr.engine.task.calls import Call
from amr.engine.task.reducer import Collect, Reducer
from amr.engine.task.task import Step


@dataclass(frozen=True, eq=False, repr=False)
class Await(Call):
    """An `async def`, run on the caller's loop."""

    _for_an_awaitable = "; an `await` is missing before it"


class InOrder:
    """A step that runs on the loop, and sees all of its branch's records in order."""

    builtin = True


@dataclass(frozen=True, eq=False, repr=False)
class Batch(InOrder):
    """Gathers `size` records at a time: into lists, or else for the `map_batches` that follows."""

    size: int
    wait: float | None
    """Seconds until a short batch goes on. By default it waits, unless the source is async."""
    as_lists: bool


@dataclass(frozen=True, eq=False, repr=False)
class Take(InOrder):
    """Passes on the first records, and then ends all that comes before it."""

    count: int


@dataclass(frozen=True, eq=False, repr=False)
class PerWindow(InOrder):
    """Runs a flow of its own, which ends in `stage`, on the records of each window."""

    windowing: Windowing
    stage: Stage
    result_of: Callable[[Context, list[Any]], Awaitable[Any]]
    calls: tuple[Call, ...] = ()
    """Any steps that `result_of` runs beside those of the stage."""


AnyStep = Step | Await | InOrder


@dataclass(frozen=True, eq=False, repr=False)
class Branch:
    """One source and its steps. After `a + b` or a join, a stage has several."""

    source: Source | Stage
    steps: tuple[AnyStep, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Stage:
    """Everything between two shuffles."""

    branches: tuple[Branch, ...]
    reducer: Reducer

    @property
    def is_piped(self) -> bool:
        """Whether its reader gets its records as they come, with no shuffle."""
        return type(self.reducer) is Collect

    def with_earlier(self) -> list[Stage]:
        """The stages that it reads, each once and after those that it reads, and then itself."""
        found: dict[Stage, None] = {}

        def visit(stage: Stage) -> None:
            for branch in stage.branches:
                if isinstance(branch.source, Stage) and branch.source not in found:
                    visit(branch.source)
            found[stage] = None

        visit(self)
        return list(found)

    def calls(self) -> Iterator[Call]:
        """The user's functions in it and before it, in order. A step may come more than once."""
        for step in (s for stage in self.with_earlier() for b in stage.branches for s in b.steps):
            if isinstance(step, Call):
                yield step
            elif isinstance(step, PerWindow):
                yield from (*step.stage.calls(), *step.calls)
