"""One of the user's steps in one job: its limits, its figures and its stored calls."""

from __future__ import annotations

from amr.common.limits import FairSemaphore
from amr.common.retry import RetryPolicy
from amr.common.throttle import Throttle
from amr.engine.loop.ledger import Ledger
from amr.engine.task.calls import Call
from amr.report import StepReport


class RunningStep:
    """What all the branches and windows that run a step share."""

    ledger: Ledger | None = None
    """Set when a checkpoint has opened, if it keeps this step's calls."""

    def __init__(self, step: Call, label: str, retry: RetryPolicy) -> None:
        self.label, self.figures = label, StepReport()
        self.retry = step.retry_policy(retry)
        self.throttle = Throttle()
        own = step.options.concurrency
        self.places = FairSemaphore(own) if own else None
        """If it has a `concurrency` of its own."""
        self.calm_calls = 0
        """Calls since the service last refused one."""
