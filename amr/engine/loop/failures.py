"""A job's failures: every one is counted and announced, and the first are kept."""

from __future__ import annotations

import heapq
import inspect
import logging
import sys
from collections.abc import Callable

from amr.common.sizes import weigh
from amr.errors import CtrlC, JobError
from amr.report import MOST_FAILURE_BYTES, MOST_FAILURES, Failure, Report, describe
from amr.workers.exceptions import drop_frames

Place = tuple[int, int, int]
"""A failure's branch, input and position, by which failures are listed."""
OnFailure = Callable[[Failure], object]

log = logging.getLogger("amr")

_OVERHEAD = 400


class FailureLog:
    """Adds failures to a job's report, within its limits, and calls `on_failure`."""

    def __init__(
        self,
        report: Report,
        skip_errors: bool,
        on_failure: OnFailure | None,
        most: int | None = None,
    ) -> None:
        self._most = most
        self.parent: FailureLog | None = None
        """That of the whole job, if this is for a part of it."""
        self._report, self._skip_errors, self._on_failure = report, skip_errors, on_failure
        self._kept: list[tuple[tuple[int, ...], int, Failure]] = []
        """A heap whose top is the last failure in input order, with its weight."""
        self._weight = 0
        self._first_left_out: tuple[int, ...] | None = None

    async def add(self, failure: Failure, place: Place) -> None:
        """Record a failure, and raise `JobError` unless the job skips what fails."""
        self._report.failed += 1
        if self._skip_errors:
            drop_frames(failure.error)
        self._keep(failure, tuple(-n for n in (*place, self._report.failed)))
        if self.parent:
            await self.parent.add(failure, (sys.maxsize, 0, 0))
            return
        if self._on_failure:
            try:
                if inspect.isawaitable(result := self._on_failure(failure)):
                    await result
            except KeyboardInterrupt as error:
                raise CtrlC from error
            except (Exception, SystemExit) as error:
                raise JobError(f"on_failure raised {describe(error)}", failure) from error
        if not self._skip_errors:
            raise JobError(str(failure), failure) from failure.error
        if self._most is not None and self._report.failed > self._most:
            message = f"more than max_failures={self._most} have failed, the latest {failure}"
            raise JobError(message, failure) from failure.error
        if log.isEnabledFor(logging.INFO):
            log.info("skipped %r", str(failure))

    def put_in_order(self) -> None:
        self._report.failures[:] = [failure for *_, failure in sorted(self._kept, reverse=True)]

    def _keep(self, failure: Failure, order: tuple[int, ...]) -> None:
        if self._first_left_out and order < self._first_left_out:
            return
        error = failure.error
        weight = _OVERHEAD + weigh(failure.input) + weigh(error.args) + weigh(vars(error))
        weight += 0 if failure.record is failure.input else weigh(failure.record)
        weight += weigh(getattr(error, "object", None))  # what a UnicodeError is about
        heapq.heappush(self._kept, (order, weight, failure))
        self._weight += weight
        while len(self._kept) > MOST_FAILURES or (
            self._weight > MOST_FAILURE_BYTES and len(self._kept) > 1
        ):
            self._first_left_out, weight, _ = heapq.heappop(self._kept)
            self._weight -= weight
        if not self._first_left_out:
            self._report.failures.append(failure)
