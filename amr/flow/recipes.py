"""What a first-stage branch does, as bytes. Output made by another recipe is never reused."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Iterator
from typing import Any

from amr.engine.stage import Branch, Stage
from amr.engine.steps import Call
from amr.flow.locations import Locations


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
            if not isinstance(source := branch.source, Stage):
                how = [
                    version,
                    len(found),
                    _described(stage.reducer),
                    *map(_described, branch.steps),
                ]
                if isinstance(source, Locations):
                    how += [source.encoding, sorted(source.headers.items()), source.max_bytes]
                found[branch] = hashlib.blake2b(ascii(how).encode()).digest()
    return found


def _stages(stage: Stage) -> Iterator[Stage]:
    for branch in stage.branches:
        if isinstance(branch.source, Stage):
            yield from _stages(branch.source)
    yield stage


def _described(value: Any) -> Any:
    """The same in every process and version of Python. For functions, `version` speaks."""
    if isinstance(value, Call):
        return value.verb, value.name, value.size
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, frozenset | tuple):
        return sorted(value) if isinstance(value, frozenset) else value
    if isinstance(value, type) or hasattr(value, "__origin__"):
        return repr(value)
    if dataclasses.is_dataclass(value):
        fields = (getattr(value, field.name) for field in dataclasses.fields(value))
        return type(value).__name__, *map(_described, fields)
    return type(value).__name__
