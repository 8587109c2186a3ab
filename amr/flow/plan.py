"""The planner. A plan is immutable data; each verb makes a new one, and `finished` closes it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from amr.engine.reducers.base import Collect, Reducer
from amr.engine.reducers.by_key import Frequencies, Join
from amr.engine.reducers.ranking import MostCommon, Rank
from amr.engine.stage import Await, Branch, Source, Stage
from amr.engine.task import Step
from amr.flow.locations import Locations
from amr.flow.reading import Format, Load, Words
from amr.flow.tallies import Leaders, RankTallies, SumTallies
from amr.flow.word_count import CountChunks, CountNgrams, Texts

Shape = Literal["list", "counter", "dict", "value"]


@dataclass(frozen=True)
class Plan:
    branches: tuple[Branch, ...]
    """The stage under construction."""
    shape: Shape = "list"
    """What awaiting it gives."""
    live: Stage | None = None
    """The one shuffle whose blocks, at any moment, give a meaningful result so far."""
    tallied: bool = False
    """Whether its records come as tallies, in the order of their keys."""

    @classmethod
    def of(cls, source: Source) -> Plan:
        return cls((Branch(source),))

    def then(self, step: Step | Await) -> Plan:
        return Plan(tuple(Branch(b.source, (*b.steps, step)) for b in self.branches))

    def shuffle(self, reducer: Reducer, shape: Shape = "list", live: bool = False) -> Plan:
        """End this stage, and start one that reads what the reducer yields."""
        stage = self._stage(reducer)
        first = not any(isinstance(branch.source, Stage) for branch in self.branches)
        return Plan((Branch(stage),), shape, stage if live and first else None)

    def frequencies(self) -> Plan:
        last_steps = {_last_words(branch) for branch in self.branches}
        words = last_steps.pop() if len(last_steps) == 1 else None
        if words is None or words.tokenizer.name == "ja":
            return self.shuffle(Frequencies(), "counter", live=True)
        tokenizer = words.tokenizer
        step = Texts(tokenizer)
        texts = Plan(tuple(Branch(b.source, (*b.steps[:-1], step)) for b in self.branches))
        if tokenizer.ngram > 1:
            return texts.totals(CountNgrams(tokenizer=tokenizer))
        chunks = texts.shuffle(CountChunks(tokenizer), live=True)
        return replace(chunks.totals(SumTallies()), live=chunks.live)

    def totals(self, reducer: SumTallies) -> Plan:
        return replace(self.shuffle(reducer, "counter", live=True), tallied=True)

    def most_common(self, count: int) -> Plan:
        candidates = self.then(Leaders(count)) if self.tallied else self
        return replace(candidates.shuffle(MostCommon(count)), live=self.live)

    def join(self, right: Plan) -> Plan:
        return Plan(right.branches + self.branches).shuffle(Join(len(right.branches)))

    def finished(self) -> Stage:
        if self.shape == "counter":
            return self.shuffle(RankTallies() if self.tallied else Rank())._stage(Collect())
        return self._stage(Collect())

    def _stage(self, reducer: Reducer) -> Stage:
        return Stage(tuple(map(_with_reader, self.branches)), reducer)


def _last_words(branch: Branch) -> Words | None:
    last = branch.steps[-1] if branch.steps else None
    return last if type(last) is Words else None


def _with_reader(branch: Branch) -> Branch:
    """Documents go to a format unread, so that it can take them piece by piece."""
    source, steps = branch.source, branch.steps
    if not isinstance(source, Locations):
        return branch
    if steps and isinstance(steps[0], Format):
        return Branch(replace(source, reader=steps[0]), steps)
    return Branch(source, (Load(), *steps))
