"""The options of one step, checked."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypedDict

from amr.common import checks
from amr.common.throttle import Rate
from amr.engine.loop.stage import Batch
from amr.engine.loop.windows import Windowing
from amr.engine.task.calls import CallOptions


class StepOptions(TypedDict, total=False):
    """The options of `map` and the other steps, for annotations. The run's options are defaults.

    >>> gentle: amr.StepOptions = {"concurrency": 2, "rate": 100}
    >>> await amr.items([0]).map(asyncio.sleep, **gentle)
    [None]
    """

    concurrency: int | None
    """A coroutine's calls in flight. With it, the step does not share the run's `concurrency`."""
    rate: float | Rate | Sequence[float | Rate] | None
    """A coroutine's calls a second, retries included; or a `Rate`; or several, which all hold."""
    retries: int | None
    timeout: float | None
    """Seconds for each attempt. Waiting for a slot or a rate is no part of it."""
    retry_if: Callable[[Exception], object] | None
    """Says whether another attempt may cure an error, in place of amr's own judgement."""
    store: bool
    """Whether a checkpoint keeps this step's results. If not, it runs every time."""


def checked(options: StepOptions, name: str, is_coroutine: bool) -> CallOptions:
    given: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
    for key in options.keys() - StepOptions.__annotations__.keys():
        known = StepOptions.__annotations__
        hint = checks.did_you_mean(key, known) or ". A run's options go to run() or write()"
        raise TypeError(f"{key!r} is not an option of a step; they are {', '.join(known)}{hint}")
    for key in given.keys() & ("concurrency", "rate") if not is_coroutine else ():
        raise TypeError(
            f"{key} is for coroutines, and {name} is a plain `def`, which runs in a worker. "
            "If it waits on a service, write `async def step(x): return await f(x)`, or for a "
            "blocking client, `await asyncio.to_thread(f, x)`"
        )
    if not callable(given.get("retry_if", bool)) or isinstance(given.get("retry_if"), type):
        raise TypeError(
            "retry_if takes a function, such as `lambda e: isinstance(e, TimeoutError)`"
        )
    rates = given.get("rate", ())
    return CallOptions(
        checks.whole_number("concurrency", given["concurrency"], 1)
        if "concurrency" in given
        else None,
        tuple(
            r if isinstance(r, Rate) else Rate(r)
            for r in (rates if isinstance(rates, list | tuple) else [rates])
        ),
        checks.whole_number("retries", given["retries"], 0) if "retries" in given else None,
        checks.seconds("timeout", given["timeout"]) if "timeout" in given else None,
        given.get("retry_if"),
        checks.flag("store", given.get("store", True)),
    )


def checked_batch(size: int, wait: float | None, as_lists: bool) -> Batch:
    wait = None if wait is None else checks.positive("wait", wait, or_zero=True)
    return Batch(checks.whole_number("size", size, 1), wait, as_lists)


def checked_windowing(
    seconds: float | None, count: int | None, time: Any, late: float
) -> Windowing:
    if (seconds is None) == (count is None):
        raise ValueError("per_window takes either seconds or count")
    if (time is not None and seconds is None) or (late and time is None):
        raise ValueError("per_window's time needs seconds, and late needs time")
    return Windowing(
        None if seconds is None else checks.seconds("seconds", seconds),
        None if count is None else checks.whole_number("count", count, 1),
        time,
        checks.positive("late", late, or_zero=True),
    )
