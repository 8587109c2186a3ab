"""What the engine asks of a place where plain functions run."""

from __future__ import annotations

import functools
import itertools
import os
import sys
from collections.abc import Hashable
from typing import Any, Protocol

from amr.errors import UsageError, describe
from amr.workers import pickling
from amr.workers.allocator import KEEPING_BUFFERS
from amr.workers.protocol import UNTIMED, Function

Surroundings = tuple[str, list[str], dict[str, str]]

# One thread each, since there is a worker for each core.
_WORKER_DEFAULTS = {"OPENBLAS_NUM_THREADS": "1", **KEEPING_BUFFERS}


def surroundings() -> Surroundings:
    """What a function would find in the caller's process: folder, import path and environment."""
    return os.getcwd(), list(sys.path), {**_WORKER_DEFAULTS, **os.environ}


class Shipment:
    """A function that is pickled once, and sent to each worker once."""

    _numbers = itertools.count()

    def __init__(self, function: Function) -> None:
        self.function = function
        self.number = next(self._numbers)

    @functools.cached_property
    def pickled(self) -> bytes:
        try:
            return pickling.dumps(self.function)
        except Exception as error:
            raise unpicklable("a `def` step or what it captures", error) from error


def unpicklable(what: str, error: Exception) -> UsageError:
    return UsageError(
        f"{what} cannot be copied to or from a worker process ({describe(error)}). To use a lock, "
        "connection or client, write the step as `async def`, which runs on your loop"
    )


class Interrupted(Exception):
    """A worker died or was stopped, and took its unfinished work along."""

    def __init__(self, error: Exception, call: int = UNTIMED) -> None:
        self.error = error
        self.call = call
        """What the cursor last showed."""


class Executor(Protocol):
    slots: int

    async def run(
        self, shipment: Shipment, argument: Any, owner: Hashable, timeout: float | None
    ) -> Any:
        """The function's result. `timeout` is for each of the calls that its cursor shows."""


class Stopwatch:
    """Tells from a cursor's readings when one call has run for too long."""

    def __init__(self, timeout: float | None) -> None:
        self._timeout = timeout
        self.interval = min(timeout / 10, 0.25) if timeout else 0.25
        self._reading: tuple[int, int] | None = None
        self._since = 0.0

    def check(self, call: int, pulse: int, now: float) -> None:
        if (call, pulse) != self._reading:
            self._reading, self._since = (call, pulse), now
        elif self._timeout and not UNTIMED <= call < 0 and now - self._since >= self._timeout:
            raise Interrupted(timed_out(self._timeout), call)


def timed_out(timeout: float) -> TimeoutError:
    return TimeoutError(f"stopped after {timeout:g} s")
