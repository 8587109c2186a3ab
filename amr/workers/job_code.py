"""A job's functions, and all that a worker needs to run them as the caller would."""

from __future__ import annotations

import itertools
import os
import pickle
import sys
from functools import cached_property
from types import FunctionType

from amr.errors import UsageError
from amr.report import describe
from amr.workers import pickling
from amr.workers.allocator import KEEPING_BUFFERS
from amr.workers.module_sync import KeepingGlobals
from amr.workers.protocol import Function, Surroundings
from amr.workers.user_modules import Survey, names_in

# One thread each, since there is a worker for each core.
_WORKER_DEFAULTS = {"OPENBLAS_NUM_THREADS": "1", **KEEPING_BUFFERS}
_numbers = itertools.count()


def surroundings() -> Surroundings:
    """The caller's, as they are now."""
    decimal = sys.modules.get("decimal")
    context = pickle.dumps(decimal.getcontext()) if decimal else None
    return Surroundings(os.getcwd(), list(sys.path), {**_WORKER_DEFAULTS, **os.environ}, context)


def unpicklable(what: str, error: Exception) -> UsageError:
    return UsageError(
        f"{what} cannot be copied to or from a worker process ({describe(error)}). To use a lock, "
        "connection or client, write the step as `async def`, which runs on your loop"
    )


class JobCode:
    """What one job's functions share. Executors also tell jobs apart by it."""

    def __init__(self) -> None:
        self.number = next(_numbers)
        self.module_states: list[bytes] = []
        """Pickled. A record of a class that has not been met yet may add one."""
        self.released = False
        self._survey = Survey()

    @cached_property
    def surroundings(self) -> Surroundings:
        return surroundings()

    def note(self, met: pickling.Met) -> None:
        """Note that these functions and classes are being sent to a worker."""
        if state := self._survey.extend(met):
            self.module_states.append(pickle.dumps(state))


class PickledFunction:
    """A function that is pickled once, and sent to each worker once."""

    def __init__(self, function: Function, job: JobCode) -> None:
        self.function, self.job = function, job
        self.number = next(_numbers)

    @cached_property
    def pickled(self) -> bytes:
        met: pickling.Met = []
        try:
            data = pickling.dumps(self.function, met=met)
            copied = (f for f, by_name in met if isinstance(f, FunctionType) and not by_name)
            if assigners := [(f, n) for f in copied if (n := names_in(f.__code__).assigned)]:
                keeping = [(f, names, pickling.digest_of(f)) for f, names in assigners]
                data = pickling.dumps(KeepingGlobals(self.function, keeping))
        except Exception as error:
            raise unpicklable("a `def` step or what it captures", error) from error
        self.job.note(met)
        return data

    def freeze(self) -> None:
        """Pickle it now, so that it has today's globals, and misuse fails at every input size."""
        _ = self.pickled, self.job.surroundings
