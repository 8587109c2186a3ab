"""What the engine asks of a place where plain functions run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from amr.workers.job_code import JobCode, PickledFunction
from amr.workers.protocol import CALL, PULSE, TIMEOUT, UNTIMED, Cursor
from amr.workers.remote import Remote


class Interrupted(Exception):
    """A worker died or was stopped, and took its unfinished work along."""

    def __init__(self, error: Exception, call: int = UNTIMED) -> None:
        self.error = error
        self.call = call
        """What the cursor last showed."""


class Profile(NamedTuple):
    """How threads, processes and clusters differ, as far as the engine cares."""

    pickles: bool = True
    """Whether functions run on copies of their arguments."""
    remote: bool = False
    """Whether workers fetch for themselves, and share no scratch folder with the caller."""
    batch_seconds: float | None = None
    """How long a batch must take to be worth its round trip, if longer than usual."""
    queued_per_slot: int = 1
    """Batches in flight for each worker."""


class Executor:
    """A place where plain functions run. Subclasses override `run`, and what else they need."""

    slots = 1
    profile = Profile()

    @property
    def busy(self) -> int:
        """How many workers are running a function now."""
        return 0

    async def run(self, function: PickledFunction, argument: object, timeout: float | None) -> Any:
        """The function's result. `timeout` is for each of the calls that its cursor shows."""
        raise NotImplementedError

    def warm_up(self, preload: Sequence[str]) -> None:
        """Start workers now, and have them import these modules."""

    def bundle(self, job: JobCode, groups: Sequence[Sequence[Remote]]) -> None:
        """Repack remote values, so that each group can move to a worker alone and in one piece."""

    def release(self, job: JobCode) -> None:
        """Let go of all that is held for a job that has ended."""
        job.released = True

    async def close(self) -> None:
        """Let go of all that the executor holds, when the runtime closes."""


class Stopwatch:
    """Tells from a cursor's readings when one call has run for too long."""

    def __init__(self, timeout: float | None) -> None:
        self._timeout = timeout
        self.interval = min(timeout / 10, 0.1) if timeout else 0.1
        self._reading: tuple[int, int] | None = None
        self._since = 0.0

    def check(self, cursor: Cursor, now: float) -> None:
        call = cursor[CALL]
        timeout = cursor[TIMEOUT] / 1000 if call >= 0 and cursor[TIMEOUT] else self._timeout
        if (call, cursor[PULSE]) != self._reading:
            self._reading, self._since = (call, cursor[PULSE]), now
        elif timeout and not UNTIMED <= call < 0 and now - self._since >= timeout:
            raise Interrupted(timed_out(timeout), call)
        if timeout:
            self.interval = min(self.interval, timeout / 10)


def timed_out(timeout: float) -> TimeoutError:
    return TimeoutError(f"stopped after {timeout:g} s")
