"""What the engine runs. The planner builds these."""

from __future__ import annotations

from dataclasses import dataclass

from amr.engine.loop.feed import Source
from amr.engine.task.calls import Call
from amr.engine.task.reducer import Reducer
from amr.engine.task.task import Step


@dataclass(frozen=True, eq=False, repr=False)
class Await(Call):
    """An `async def`, run on the caller's loop."""


@dataclass(frozen=True, eq=False, repr=False)
class Branch:
    """One source and its steps. After `a + b` or a join, a stage has several."""

    source: Source | Stage
    steps: tuple[Step | Await, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Stage:
    """Everything between two shuffles."""

    branches: tuple[Branch, ...]
    reducer: Reducer
