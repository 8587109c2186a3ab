"""What a first-stage branch does, as a digest: its recipe. Another recipe's output is not reused.

Stored keys depend on what `identity()` returns, in steps, reducers and sources. It must stay the
same in every release, process and version of Python, unless what the object yields has changed.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import Protocol, runtime_checkable

from amr.engine.loop.stage import Batch, Branch, InOrder, Stage
from amr.engine.task.calls import Call


@runtime_checkable
class Identified(Protocol):
    """A step or reducer that can be part of a checkpoint's key."""

    def identity(self) -> object: ...


def recipes(last: Stage, version: str | None) -> dict[Branch, bytes | None]:
    """For each first-stage branch; None if an input's output depends on other inputs, or on a step
    that has to run every time."""
    if not isinstance(version, str | None):
        raise ValueError(f"version must be a string, not {version!r}")
    found: dict[Branch, bytes | None] = {}
    for stage in _stages(last):
        for branch in stage.branches:
            if isinstance(branch.source, Stage):
                continue
            steps = [step for step in branch.steps if not _only_gathers(step)]
            if any(
                isinstance(s, InOrder) or (isinstance(s, Call) and not s.options.store)
                for s in steps
            ):
                found[branch] = None
                continue
            how = [
                version,
                len(found),
                *map(_identity, (stage.reducer, *steps)),
                *branch.source.identity(),
            ]
            found[branch] = hashlib.blake2b(ascii(how).encode()).digest()
    return found


def has_own_code(last: Stage) -> bool:
    stages = last.with_earlier()
    workings = [w for stage in stages for b in stage.branches for w in (stage.reducer, *b.steps)]
    return any(last.calls()) or not all(working.builtin for working in workings)


def _only_gathers(step: object) -> bool:
    return isinstance(step, Batch) and not step.as_lists


def _identity(working: object) -> object:
    assert isinstance(working, Identified), f"{working} cannot be checkpointed"
    return working.identity()


def _stages(stage: Stage) -> Iterator[Stage]:
    for branch in stage.branches:
        if isinstance(branch.source, Stage):
            yield from _stages(branch.source)
    yield stage
