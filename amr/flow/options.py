"""Run options, for one job, and runtime options, which span jobs."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Literal, TypedDict, cast

from amr.common import checks
from amr.common.retry import RetryPolicy
from amr.engine.loop.context import Policy
from amr.flow import functions
from amr.flow.step_options import StepOptions
from amr.report import Failure


class RunOptions(TypedDict, total=False):
    """The options of one job, for annotating `**options: Unpack[amr.RunOptions]`.

    >>> careful: amr.RunOptions = {"retries": 0, "on_error": "skip"}
    >>> await amr.items(["1", "two"]).map(int).run(**careful)
    [1]
    """

    retries: int
    """Attempts after the first: 3."""
    timeout: float | None
    """Seconds for each attempt: 30 for a fetch, and otherwise no limit."""
    on_error: Literal["raise", "skip"]
    """Whether a permanent failure ends the job, as by default, or is listed in its report."""
    on_failure: Callable[[Failure], object] | None
    """Called on the loop with each `Failure`, as it happens. It may be a coroutine function."""
    deadline: float | None
    """Seconds until reading stops. The result is exact for what had committed by then."""
    concurrency: int
    """Coroutines and fetches in flight: 100."""
    checkpoint: str | os.PathLike[str] | None
    """A folder for finished work, so that a later run redoes only what is new or changed."""
    version: str | None
    """With `checkpoint` and your own functions: change it to have everything done afresh."""
    on_change: Literal["raise", "redo", "keep"]
    """What to do if a coroutine has changed since the checkpoint stored its calls."""
    prune: bool
    """Whether a run that reads to its end deletes what it did not use from the checkpoint."""
    max_failures: int | None
    """With `on_error="skip"`: the job fails at the next failure after so many."""
    progress: bool
    """Whether to show each step's figures, in a terminal or a notebook."""


class RuntimeOptions(TypedDict, total=False):
    """The options of `Runtime`, which span its jobs.

    >>> small: amr.RuntimeOptions = {"workers": 1, "memory": "64MiB"}
    >>> async with amr.Runtime(**small) as runtime:
    ...     print(await runtime.run(amr.items([-1]).map(abs)))
    [1]
    """

    workers: int | None
    """Processes for plain functions: one for each core. With 0, they run in this process."""
    memory: int | str | None
    """For all jobs together, beyond which they spill: 256 MiB for each worker."""
    per_host: int | None
    """Requests in flight to one origin: 20, of which a crawl sends a public host 8."""
    per_host_rate: float | None
    """Requests a second to one origin."""
    allow_private: bool
    """Whether to fetch loopback, private and other non-public addresses."""
    cluster: object
    """A Dask scheduler's address, or an asynchronous `distributed.Client`."""
    initializer: Callable[[], object] | None
    """Called once in each worker, before your first step there."""


class Options(RunOptions, RuntimeOptions, total=False):
    """Both kinds, as `Flow.run` takes them. Any runtime option makes a private runtime.

    >>> options: amr.Options = {"workers": 0, "retries": 1}
    >>> await amr.items([-1]).map(abs).run(**options)
    [1]
    """


def separate(options: Mapping[str, object]) -> tuple[RuntimeOptions, RunOptions]:
    for_runtime = {k: v for k, v in options.items() if k in RuntimeOptions.__annotations__}
    for_run = {k: v for k, v in options.items() if k not in for_runtime}
    return cast(RuntimeOptions, for_runtime), cast(RunOptions, for_run)


def policy_from(options: RunOptions, output: str | None = None) -> Policy:
    """Check a job's options. `output` is the file that the job replaces, if any."""
    for name in options.keys() - RunOptions.__annotations__.keys():
        if name in RuntimeOptions.__annotations__:
            raise TypeError(f"{name} spans a runtime's jobs, so pass it to amr.Runtime()")
        if name in StepOptions.__annotations__:
            raise TypeError(f"{name} belongs to one step, as in .map(f, {name}=...)")
        raise TypeError(f"{name!r} is not an option; they are {', '.join(Options.__annotations__)}")
    default = Policy()
    timeout, deadline = options.get("timeout"), options.get("deadline")
    on_error, on_failure = options.get("on_error", "raise"), options.get("on_failure")
    checks.one_of("on_error", on_error, ("raise", "skip"))
    checks.one_of("on_change", options.get("on_change", "raise"), ("raise", "redo", "keep"))
    checks.flag("progress", options.get("progress", False))
    if checks.flag("prune", options.get("prune", False)) and not options.get("checkpoint"):
        raise ValueError("prune needs a checkpoint")
    if not isinstance(folder := options.get("checkpoint") or "", str | os.PathLike):
        raise TypeError(f"checkpoint must be a folder's path, not {folder!r}")
    most = options.get("max_failures")
    if on_failure is not None:
        functions.check_callable("on_failure", on_failure)
    return Policy(
        RetryPolicy(
            checks.whole_number("retries", options.get("retries", default.retry.retries), 0)
        ),
        None if timeout is None else checks.seconds("timeout", timeout),
        on_error == "skip",
        None if deadline is None else checks.seconds("deadline", deadline),
        checks.whole_number("concurrency", options.get("concurrency", default.concurrency), 1),
        on_failure,
        output,
        None if most is None else checks.whole_number("max_failures", most, 0),
    )
