"""The planner. A plan is immutable data; each verb makes a new one, and `finished` closes it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Generic, Literal, NamedTuple, TypeVar

from amr.counting.reducers import RankTallies, SumTallies, TopCandidates
from amr.counting.words import CountChunks, CountNgrams, RawText
from amr.engine.loop.feed import Source
from amr.engine.loop.stage import AnyStep, Branch, InOrder, Stage, Take
from amr.engine.reducers.by_key import Frequencies, Join
from amr.engine.reducers.ranking import MostCommon, Rank
from amr.engine.task.calls import Call
from amr.engine.task.reducer import Collect, Reducer
from amr.engine.task.task import Step
from amr.flow.rewriting import planned
from amr.readers.words import Words

R_co = TypeVar("R_co", covariant=True)
T_co = TypeVar("T_co", covariant=True)
Shape = Literal["list", "counter", "dict", "value", "report"]


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """A flow's stages so far."""

    branches: tuple[Branch, ...]
    """The stage under construction."""
    shape: Shape = "list"
    """What awaiting it gives."""
    live: Stage | None = None
    """The one shuffle whose blocks, at any moment, give a meaningful result so far."""
    tallied: bool = False
    """Whether its records come as tallies, in the order of their keys."""
    tree: tuple[Call, int] | None = None
    """For `reduce_batches`: the step that makes one value of so many."""

    @classmethod
    def of(cls, source: Source) -> Plan:
        return cls((Branch(source),))

    def then(self, step: AnyStep) -> Plan:
        return Plan(tuple(Branch(b.source, (*b.steps, step)) for b in self.branches))

    def in_order(self, step: InOrder) -> Plan:
        """Add a step that sees all the records as one sequence, whichever branch they are from."""
        if len(self.branches) == 1:
            return self.then(step)
        each = (
            self.then(step) if isinstance(step, Take) else self
        )  # so that none runs on for nothing
        return Plan((Branch(Stage(each.branches, Collect()), (step,)),))

    def shuffle(self, reducer: Reducer, shape: Shape = "list", live: bool = False) -> Plan:
        """End this stage, and start one that reads what the reducer yields."""
        stage = Stage(self.branches, reducer)
        first = not any(isinstance(branch.source, Stage) for branch in self.branches)
        return Plan((Branch(stage),), shape, stage if live and first else None)

    def frequencies(self) -> Plan:
        """Count records. Words take a fast path, which makes no record for each word."""
        last_steps = {_last_words(branch) for branch in self.branches}
        words = last_steps.pop() if len(last_steps) == 1 else None
        if words is None or words.tokenizer.name == "ja":
            return self.shuffle(Frequencies(), "counter", live=True)
        tokenizer = words.tokenizer
        step = RawText(tokenizer)
        texts = Plan(tuple(Branch(b.source, (*b.steps[:-1], step)) for b in self.branches))
        if tokenizer.ngram > 1:
            return texts.totals(CountNgrams(tokenizer=tokenizer))
        chunks = texts.shuffle(CountChunks(tokenizer), live=True)
        return replace(chunks.totals(SumTallies()), live=chunks.live)

    def totals(self, reducer: SumTallies) -> Plan:
        return replace(self.shuffle(reducer, "counter", live=True), tallied=True)

    def filtered(self, step: Step) -> Plan:
        """Add a step that only leaves records out, so that the plan keeps its shape."""
        return replace(self, branches=self.then(step).branches)

    def most_common(self, count: int) -> Plan:
        candidates = self.then(TopCandidates(count)) if self.tallied else self
        return replace(candidates.shuffle(MostCommon(count)), live=self.live)

    def join(self, right: Plan, how: str) -> Plan:
        return Plan(right.branches + self.branches).shuffle(Join(len(right.branches), how))

    def ranked(self) -> Plan:
        """If its records are counts: the same, most common first."""
        if self.shape != "counter":
            return self
        return self.shuffle(RankTallies() if self.tallied else Rank())

    def finished(self, as_amr_0_1: bool = False) -> Finished:
        stages = planned(last := Stage(self.ranked().branches, Collect()), as_amr_0_1)
        return Finished(stages[last], self.shape, self.live and stages[self.live], self.tree)


class Finished(NamedTuple):
    """A plan that is ready to run."""

    last: Stage
    """The other stages can be reached from it."""
    shape: Shape
    live: Stage | None
    tree: tuple[Call, int] | None

    @property
    def more_calls(self) -> tuple[Call, ...]:
        """The steps that are in no stage."""
        return self.tree[:1] if self.tree else ()


class Planned(Generic[R_co]):
    """Anything that a runtime can run. The type parameter is what running it gives."""

    __slots__ = ("_plan",)

    def __init__(self, plan: Plan) -> None:
        self._plan = plan


class PlannedRecords(Planned[R_co], Generic[T_co, R_co]):
    """A plan that yields records, and so can be streamed or written."""

    __slots__ = ()


def plan_of(flow: Planned[object]) -> Plan:
    if not isinstance(flow, Planned):
        raise TypeError(f"expected a flow, such as amr.items(...), not {type(flow).__name__}")
    return flow._plan


def _last_words(branch: Branch) -> Words | None:
    last = branch.steps[-1] if branch.steps else None
    return last if type(last) is Words else None


def records_plan(flow: Planned[object], verb: str) -> Plan:
    """The plan of a flow that still has records, which one ended by `reduce` has not."""
    plan = plan_of(flow)
    if not isinstance(flow, PlannedRecords):
        raise TypeError(
            f"{verb} takes a flow of records, but this one has ended in a value; run it"
        )
    return plan
