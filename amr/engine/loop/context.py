"""What all the stages of one running job share."""

from __future__ import annotations

import os
import shutil
import weakref
from collections.abc import AsyncIterator, Callable, Hashable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, count
from typing import TypeVar

import anyio

from amr.common import scratch
from amr.common.checks import KIB, MIB
from amr.common.limits import FairSemaphore
from amr.common.retry import RetryPolicy
from amr.engine.loop.failures import FailureLog, OnFailure
from amr.engine.loop.resources import Resources
from amr.engine.loop.running_step import RunningStep
from amr.engine.task.blocks import Block
from amr.engine.task.calls import Call
from amr.engine.task.reducer import Reducer
from amr.engine.task.task import TaskSettings
from amr.report import Report, add_findings
from amr.workers import logs
from amr.workers.executor import Executor
from amr.workers.job_code import JobCode, PickledFunction
from amr.workers.protocol import Function
from amr.workers.remote import Remote

Held = TypeVar("Held", bound=Block | Remote)

_TINY = 768 * KIB  # built-in work that is done sooner than a worker starts
_LARGEST_REPLY = 8 * MIB


@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """A job's run options, checked."""

    retry: RetryPolicy = field(default_factory=RetryPolicy)
    timeout: float | None = None
    skip_errors: bool = False
    deadline: float | None = None
    concurrency: int = 100
    on_failure: OnFailure | None = None
    output: str | None = None
    """The file that the job replaces, which it must neither read nor empty by mistake."""
    max_failures: int | None = None


@dataclass(eq=False, repr=False)
class Context:
    """One job's options, report and share of the runtime's resources."""

    resources: Resources
    policy: Policy
    services: object = None
    """For sources. The engine does not look at it."""
    code: JobCode = field(default_factory=JobCode)

    def __post_init__(self) -> None:
        self.report, policy = Report(), self.policy
        self.failures = FailureLog(
            self.report, policy.skip_errors, policy.on_failure, policy.max_failures
        )
        self.profile = self.resources.executor.profile
        self.places = FairSemaphore(self.policy.concurrency)
        """For coroutines and fetches in flight, where `sharers` is more than one."""
        self.sharers = 0
        timeout = self.policy.deadline
        self.deadline = anyio.current_time() + timeout if timeout else float("inf")
        self.is_stopped = self.was_cut = False
        self._on_stop: list[Callable[[], object]] = []
        self.steps: dict[Call, RunningStep] = {}
        self.is_checkpointed = False
        self.given: object = None
        """In a context for part of a job, such as a window: that part's records."""
        self._prepared: dict[Hashable, PickledFunction] = {}
        self._parent: Context | None = None
        self._tiny_left = _TINY
        self._folder: str | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self.resources.jobs += 1
        try:
            yield
        finally:
            self.resources.jobs -= 1
            self._on_stop.clear()
            self.steps.clear()  # it holds the user's functions
            self._prepared.clear()
            self.failures.put_in_order()
            self.report.skips = dict(sorted(self.report.skips.items()))
            self.resources.executor.release(self.code)
            if self._folder and os.path.exists(self._folder):  # noqa: ASYNC240 (one stat)
                with anyio.CancelScope(shield=True):
                    await anyio.to_thread.run_sync(shutil.rmtree, self._folder, True)

    def aside(self) -> Context:
        """A context for work on the job's behalf that must not show in its report."""
        aside = Context(
            self.resources, replace(self.policy, on_failure=None, max_failures=None), code=self.code
        )
        aside._parent, aside._folder, aside._tiny_left = self, self._folder, self._tiny_left
        return aside

    @contextmanager
    def part(self, given: object) -> Iterator[Context]:
        """A context for a flow that the job runs on some of its records, as for one window.

        It has a report of its own, and what it counts and what fails in it go to the job's too.
        """
        policy = replace(self.policy, deadline=None, output=None, on_failure=None)
        part = Context(self.resources, policy, self.services, self.code)
        part.given, part.failures.parent = given, self.failures
        part.steps, part.places, part.is_checkpointed = (
            self.steps,
            self.places,
            self.is_checkpointed,
        )
        part._parent, part._prepared = self, self._prepared
        yield part
        part.failures.put_in_order()
        part.report.finished = True
        add_findings(self.report, part.report)

    def stop(self) -> None:
        """Have the sources read no more."""
        if not self.is_stopped:
            self.is_stopped = True
            for callback in self._on_stop:
                callback()

    def when_stopped(self, callback: Callable[[], object]) -> None:
        if self.is_stopped:
            callback()
        self._on_stop.append(callback)

    def running_step(self, step: Call) -> RunningStep:
        if step not in self.steps:
            name, labels = step.function_name, {running.label for running in self.steps.values()}
            label = next(
                n for n in chain([name], (f"{name}#{n}" for n in count(2))) if n not in labels
            )
            self.steps[step] = RunningStep(step, label, self.policy.retry)
            self.report.steps[label] = self.steps[step].figures
        return self.steps[step]

    @property
    def is_part(self) -> bool:
        return self.given is not None

    @property
    def folder(self) -> str:
        """Where this job's temporary files go. `scratch.new_path` makes it."""
        if self._parent:
            return self._parent.folder
        if self._folder is None:
            self._folder = os.path.join(self.resources.folder, os.urandom(8).hex())
        return self._folder

    @property
    def slots(self) -> int:
        return self.resources.executor.slots

    @cached_property
    def _levels(self) -> logs.Levels:
        return self._parent._levels if self._parent else logs.levels()

    def settings_for(self, sink: Reducer, builtin: bool = True) -> TaskSettings:
        merged_whole = self.profile.remote and sink.merges_in_a_tree
        return TaskSettings(
            max(self.resources.memory // 3 // self.slots, 16 * KIB),
            1 if merged_whole else sink.partitions(self.slots),
            retry=self.policy.retry,
            skip_errors=self.policy.skip_errors,
            has_timeout=bool(self.policy.timeout),
            log_levels=None if builtin or not self.profile.pickles else (os.getpid(), self._levels),
        )

    def prepare(self, function: Function, builtin: bool, key: Hashable) -> PickledFunction:
        """Make a function ready to run. A user's is copied now, as it is when the job starts.

        The parts of a job, which may be endless, share one function for each `key`.
        """
        if self.is_part and key in self._prepared:
            return self._prepared[key]
        if self.resources.initializer and not builtin:
            function = self.resources.initializer.around(function, self.profile.pickles)
        prepared = PickledFunction(function, self.code)
        if self.profile.pickles and not builtin:
            prepared.freeze()
        if self.is_part:
            self._prepared[key] = prepared
        return prepared

    def warm_up(self, preload: Sequence[str] = ()) -> None:
        """This job will not be tiny, so have the workers start while its inputs arrive."""
        self._tiny_left = 0
        self.resources.warm_up(preload)

    def place(self, builtin: bool, weight: int, first_stage: bool) -> tuple[Executor, str | None]:
        """Where a task runs, and where it may spill."""
        resources = self.resources
        if self.profile.remote:
            return resources.executor, None
        if builtin and weight <= (self._tiny_left if first_stage else 4 * self._tiny_left):
            self._tiny_left -= weight if first_stage else 0
            return resources.thread, self._folder
        self._tiny_left = 0
        return resources.executor, self.folder

    def allowance(self) -> int:
        """Bytes of output that the next task may send back in memory."""
        room = self.resources.memory // 8 - self.resources.held
        return max(0, min(room // self.slots, _LARGEST_REPLY))

    def hold(self, block: Held) -> Held:
        """Count a block against memory, or own its file, for as long as anything refers to it."""
        if isinstance(block, Block):
            if isinstance(block.store, str):
                self.report.bytes_spilled += block.size
                scratch.remove_with(block, block.store)
            else:
                self.resources.held += block.size
                weakref.finalize(block, _let_go, self.resources, block.size).atexit = False
        return block


def _let_go(resources: Resources, size: int) -> None:
    resources.held -= size
