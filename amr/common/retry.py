"""Whether to try something again, and how long to wait first."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from amr.common.service_errors import answer_in
from amr.errors import DiskFullError, InputError, UsageError
from amr.report import describe

_FIRST, _LONGEST = 0.1, 10.0
_FREE_LOSSES = 3
_FREE_REFUSALS = 10
_REFUSED_WAIT = 5  # backoffs: three retries outlast a quota for a second or two
_jitter = random.Random()  # not the module's: the host application may have seeded that


@dataclass(frozen=True, eq=False, repr=False)
class RetryPolicy:
    """The one rule for calls, fetches and lost workers. Each caller does its own waiting."""

    retries: int = 3
    retry_if: Callable[[Any], object] | None = None
    """A user's judgement of which errors another attempt may cure."""

    def delay(self, error: BaseException, attempts: int) -> float | None:
        """Seconds to wait after so many failed attempts, or None to give up.

        An error that no input is to blame for, such as a full disk, is raised.
        """
        if isinstance(error, UsageError | DiskFullError):
            raise error
        if attempts > self.retries or not self._may_cure(error):
            return None
        return _jittered(backoff(attempts))

    def _may_cure(self, error: BaseException) -> bool:
        if not self.retry_if:
            return not _is_final(error)
        try:
            return bool(self.retry_if(error))
        except Exception as raised:
            raise UsageError(f"retry_if raised {describe(raised)}") from raised

    def for_lost_workers(self) -> "RetryPolicy":
        """The policy for a worker that died outside any one call, which is no input's fault."""
        return RetryPolicy(max(self.retries, _FREE_LOSSES))


@dataclass(slots=True, eq=False, repr=False)
class Attempts:
    """The failed attempts at one fetch or call.

    Being told to wait is free while the service serves others, but only so many times.
    """

    made: int = 0
    refusals: int = 0
    _free: int = 0
    _served: int = 0

    def delay(
        self, policy: RetryPolicy, error: BaseException, served: int | None = None
    ) -> float | None:
        """Count a failed attempt, and answer as `RetryPolicy.delay` does.

        If the attempt was told to wait, `served` is how many calls the service has taken so far.
        """
        self.made += 1
        if served is None:
            return policy.delay(error, self.made - self._free)
        self.refusals += 1
        has_progressed, self._served = served != self._served, served
        if has_progressed and served and self._free < _FREE_REFUSALS:
            if policy.delay(error, 0) is None:
                return None
            self._free += 1
            return _jittered(backoff(2))
        delay = policy.delay(error, self.made - self._free)
        return delay and min(_REFUSED_WAIT * delay, _LONGEST)


def backoff(attempts: int) -> float:
    return min(_FIRST * 2.0 ** min(attempts - 1, 20), _LONGEST)


def _jittered(seconds: float) -> float:
    """Jitter keeps many inputs from returning together."""
    return seconds * _jitter.uniform(0.5, 1.5)


def error_to_report(first: BaseException, latest: BaseException) -> BaseException:
    """A call's first error, since later ones often only follow from it.

    A final error goes before it, and any error before being told to wait.
    """
    was_throttled = (answer := answer_in(first)) and answer.means_slow_down
    return latest if was_throttled or _is_final(latest) else first


def _is_final(error: BaseException) -> bool:
    if isinstance(error, InputError | UsageError | DiskFullError):
        return True
    return bool((answer := answer_in(error)) and answer.is_final)
