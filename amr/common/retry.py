"""Whether to try something again, and how long to wait first."""

import random
from dataclasses import dataclass

from amr.errors import DiskFullError, InputError, UsageError

_FIRST, _LONGEST = 0.1, 10.0
_FREE_LOSSES = 3
_jitter = random.Random()  # not the module's: the host application may have seeded that


@dataclass(frozen=True, eq=False, repr=False)
class RetryPolicy:
    """The one rule for calls, fetches and lost workers. Each caller does its own waiting."""

    retries: int = 3

    def delay(self, error: BaseException, attempts: int) -> float | None:
        """Seconds to wait after so many failed attempts, or None to give up.

        An error that no input is to blame for, such as a full disk, is raised.
        """
        if isinstance(error, UsageError | DiskFullError):
            raise error
        if attempts > self.retries or isinstance(error, InputError):
            return None
        # Jitter keeps many inputs from returning together.
        return min(_FIRST * 2.0 ** min(attempts - 1, 20), _LONGEST) * _jitter.uniform(0.5, 1.5)

    def for_lost_workers(self) -> "RetryPolicy":
        """The policy for a worker that died outside any one call, which is no input's fault."""
        return RetryPolicy(max(self.retries, _FREE_LOSSES))


def error_to_report(first: BaseException, latest: BaseException) -> BaseException:
    """A call's first error, since later ones often only follow from it, unless one is final."""
    return latest if isinstance(latest, InputError | UsageError | DiskFullError) else first
