"""What the engine runs. The planner builds these."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from amr.engine.reducers.base import Reducer
from amr.engine.steps import Call
from amr.engine.task import Step

if TYPE_CHECKING:
    from amr.engine.intake import Intake


class Source(Protocol):
    @property
    def yields_records(self) -> bool:
        """Whether its parts are `Records`, which need no worker to read them."""

    async def feed(self, intake: Intake) -> None:
        """Admit every input, and put or drop parts that cover it."""


@dataclass(frozen=True)
class Await(Call):
    """An `async def`, run on the caller's loop."""


@dataclass(frozen=True, eq=False)
class Branch:
    """One source and its steps. After `a + b` or a join, a stage has several."""

    source: Source | Stage
    steps: tuple[Step | Await, ...] = ()


@dataclass(frozen=True, eq=False)
class Stage:
    """Everything between two shuffles."""

    branches: tuple[Branch, ...]
    reducer: Reducer
