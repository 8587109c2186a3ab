"""Run options, for one job, and runtime options, which span jobs."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, Literal, TypedDict

from amr import checks
from amr.engine.context import Policy


class RunOptions(TypedDict, total=False):
    retries: int
    timeout: float | None
    on_error: Literal["raise", "skip"]
    deadline: float | None
    concurrency: int
    checkpoint: str | os.PathLike[str] | None
    version: str | None


class RuntimeOptions(TypedDict, total=False):
    workers: int | None
    memory: int | str | None
    per_host: int
    allow_private: bool
    cluster: Any


class Options(RunOptions, RuntimeOptions, total=False):
    pass


def separate(options: Mapping[str, Any]) -> tuple[Any, Any]:
    """The runtime's options and the run's."""
    for_runtime = {k: v for k, v in options.items() if k in RuntimeOptions.__annotations__}
    return for_runtime, {k: v for k, v in options.items() if k not in for_runtime}


def policy_from(options: RunOptions) -> Policy:
    for name in options.keys() - RunOptions.__annotations__.keys():
        if name in RuntimeOptions.__annotations__:
            raise TypeError(f"{name} spans a runtime's jobs, so pass it to amr.Runtime()")
        raise TypeError(f"{name!r} is not an option; they are {', '.join(Options.__annotations__)}")
    default = Policy()
    timeout, deadline = options.get("timeout"), options.get("deadline")
    on_error = options.get("on_error", "raise")
    checks.one_of("on_error", on_error, ("raise", "skip"))
    return Policy(
        checks.whole_number("retries", options.get("retries", default.retries), 0),
        None if timeout is None else checks.seconds("timeout", timeout),
        on_error == "skip",
        None if deadline is None else checks.seconds("deadline", deadline),
        checks.whole_number("concurrency", options.get("concurrency", default.concurrency), 1),
    )
