"""Changes to a finished plan that leave its result as it is."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from amr.engine.loop.stage import AnyStep, Batch, Branch, InOrder, Stage
from amr.engine.reducers.by_key import Join
from amr.engine.reducers.keeping import Keep
from amr.engine.task.calls import Call
from amr.inputs.documents import DocumentSource
from amr.inputs.items import Items
from amr.inputs.locations import Locations
from amr.readers.base import Reader

Rewritten = dict[Stage, Stage]
"""What has become of each stage."""


def planned(last: Stage, as_amr_0_1: bool) -> Rewritten:
    """`as_amr_0_1` keeps the shape by which that release stored each input's output."""
    stages = {stage: stage for stage in last.with_earlier()}

    def rewrite(change: Callable[[Branch], list[Branch]]) -> None:
        changed = _rewritten(stages[last], change)
        stages.update({first: changed.get(now, now) for first, now in stages.items()})

    if as_amr_0_1:
        rewrite(_batched_side_by_side)
    while not as_amr_0_1 and (shared := _shared_start(stages[last])):
        rewrite(_reading_from(shared))
    rewrite(lambda branch: [_with_reader(branch)])
    return stages


def _rewritten(last: Stage, change: Callable[[Branch], list[Branch]]) -> Rewritten:
    stages: Rewritten = {}
    branches: dict[Branch, list[Branch]] = {}

    def changed(branch: Branch) -> list[Branch]:
        if branch not in branches:
            source = stages[branch.source] if isinstance(branch.source, Stage) else branch.source
            branches[branch] = change(
                branch if source is branch.source else Branch(source, branch.steps)
            )
        return branches[branch]

    for stage in last.with_earlier():
        each, reducer = list(map(changed, stage.branches)), stage.reducer
        if isinstance(reducer, Join):
            reducer = replace(reducer, right_branches=sum(map(len, each[: reducer.right_branches])))
        new = tuple(branch for some in each for branch in some)
        stages[stage] = stage if new == stage.branches else Stage(new, reducer)
    return stages


def _shared_start(last: Stage) -> Branch | None:
    """The longest start that two branches have in common, if it is worth running once."""
    by_source: dict[object, list[Branch]] = {}
    found = None
    for branch in (branch for stage in last.with_earlier() for branch in stage.branches):
        for other in by_source.setdefault(branch.source, []):
            start = Branch(branch.source, _common(branch.steps, other.steps))
            if _must_run_once(start) and (not found or len(start.steps) > len(found.steps)):
                found = start
        by_source[branch.source].append(branch)
    return found


def _common(steps: tuple[AnyStep, ...], others: tuple[AnyStep, ...]) -> tuple[AnyStep, ...]:
    pairs = enumerate(zip(steps, others, strict=False))
    return steps[: next((at for at, (a, b) in pairs if a is not b), min(len(steps), len(others)))]


def _must_run_once(start: Branch) -> bool:
    """Reading a list or a file again is cheaper than keeping its records."""
    source = start.source
    if any(isinstance(step, Call | InOrder) for step in start.steps):
        return True
    if isinstance(source, Stage):
        return source.is_piped
    if isinstance(source, Items):
        return bool(source.inputs and (source.inputs.is_one_shot or source.is_async))
    return not isinstance(source, Locations) or source.web or source.inputs.is_one_shot


def _reading_from(start: Branch) -> Callable[[Branch], list[Branch]]:
    kept, count = Stage((start,), Keep()), len(start.steps)

    def change(branch: Branch) -> list[Branch]:
        is_reader = (
            branch.source is start.source and len(_common(branch.steps, start.steps)) == count
        )
        return [Branch(kept, branch.steps[count:]) if is_reader else branch]

    return change


def _batched_side_by_side(branch: Branch) -> list[Branch]:
    source = branch.source
    in_order = [step for step in branch.steps if isinstance(step, InOrder)]
    only_gathers = all(isinstance(step, Batch) and not step.as_lists for step in in_order)
    if isinstance(source, Stage) and source.is_piped and only_gathers:
        return [Branch(inner.source, inner.steps + branch.steps) for inner in source.branches]
    return [branch]


def _with_reader(branch: Branch) -> Branch:
    """The branch with a reader first, which gets documents unread and so can divide them."""
    source, steps = branch.source, branch.steps
    if not isinstance(source, DocumentSource):
        return branch
    if steps and isinstance(steps[0], Reader):
        return Branch(replace(source, reader=steps[0]), steps)
    return Branch(source, (source.reader, *steps))
