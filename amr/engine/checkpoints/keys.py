"""What a first-stage branch does, as a digest: its recipe. Another recipe's output is not reused.

Stored keys depend on what `identity()` returns, in steps, reducers and sources. It must stay the
same in every release, process and version of Python, unless what the object yields has changed.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import Protocol, runtime_checkable

from amr.engine.loop.stage import Branch, Stage


@runtime_checkable
class Identified(Protocol):
    """A step or reducer that can be part of a checkpoint's key."""

    def identity(self) -> object: ...


def recipes(last: Stage, version: str | None) -> dict[Branch, bytes]:
    stages = list(_stages(last))
    workings = [w for stage in stages for b in stage.branches for w in (stage.reducer, *b.steps)]
    if version is None and not all(working.builtin for working in workings):
        raise ValueError(
            "a flow with your own functions needs version='...' beside checkpoint; "
            "change it whenever their behaviour changes"
        )
    if not isinstance(version, str | None):
        raise ValueError(f"version must be a string, not {version!r}")
    found: dict[Branch, bytes] = {}
    for stage in stages:
        for branch in stage.branches:
            if not isinstance(branch.source, Stage):
                workers = map(_identity, (stage.reducer, *branch.steps))
                how = [version, len(found), *workers, *branch.source.identity()]
                found[branch] = hashlib.blake2b(ascii(how).encode()).digest()
    return found


def _identity(working: object) -> object:
    assert isinstance(working, Identified), f"{working} cannot be checkpointed"
    return working.identity()


def _stages(stage: Stage) -> Iterator[Stage]:
    for branch in stage.branches:
        if isinstance(branch.source, Stage):
            yield from _stages(branch.source)
    yield stage
