"""What all the stages of one running job share."""

from __future__ import annotations

import itertools
import logging
import os
import shutil
import weakref
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from operator import itemgetter
from typing import TYPE_CHECKING, Any, TypeVar

import anyio

from amr import scratch
from amr.checks import KIB, MIB
from amr.engine.blocks import Block
from amr.engine.reducers.base import Reducer
from amr.engine.task import Program, Step
from amr.errors import JobError
from amr.fairness import FairGate
from amr.report import Failure, Report
from amr.workers.executor import Executor
from amr.workers.nursery import Nursery
from amr.workers.pool import ProcessPool
from amr.workers.remote import Remote
from amr.workers.thread import ThreadExecutor

if TYPE_CHECKING:
    from amr.engine.checkpoints.journal import Checkpoint
    from amr.engine.stage import Branch
    from amr.workers.cluster import Cluster

log = logging.getLogger("amr")

Held = TypeVar("Held", bound=Block | Remote)

_TINY = 768 * KIB  # built-in work that is done sooner than a worker starts
_LARGEST_REPLY = 8 * MIB


@dataclass(frozen=True)
class Policy:
    retries: int = 3
    timeout: float | None = None
    skip_errors: bool = False
    deadline: float | None = None
    concurrency: int = 100


class Resources:
    """What the jobs of one runtime share.

    An eighth of `memory` is for blocks that wait in the caller's process, and a third for the
    tables of running tasks. The rest is for their copies, and for inputs and messages on their way.
    """

    def __init__(self, workers: int, memory: int, nursery: Nursery) -> None:
        self.memory = memory
        self.nursery = nursery
        self.thread = ThreadExecutor()
        self.executor: Executor = ProcessPool(workers, nursery) if workers else self.thread
        self.cluster: Cluster | None = None
        self.held = self.jobs = 0
        self.folder: str | None = None

    def root(self) -> str:
        if self.folder is None:
            self.folder = self.nursery.move_in()
        return self.folder

    def warm_up(self, preload: Sequence[str]) -> None:
        if isinstance(self.executor, ProcessPool):
            self.root()
            self.nursery.warm(self.executor.slots, preload)

    def use_cluster(self, cluster: Cluster) -> None:
        self.executor = self.cluster = cluster

    async def close(self) -> None:
        if self.cluster:
            await self.cluster.close()
        if self.folder is not None:
            self.folder = None
            self.nursery.move_out()


@dataclass(eq=False)
class Context:
    resources: Resources
    policy: Policy
    report: Report = field(default_factory=Report)
    services: Any = None
    """For sources. The engine does not look at it."""

    def __post_init__(self) -> None:
        self.places = FairGate(self.policy.concurrency)
        """Coroutines and fetches in flight."""
        timeout = self.policy.deadline
        self.deadline = anyio.current_time() + timeout if timeout else float("inf")
        self._parent: Context | None = None
        self.sharers = 0
        self.next_rank = itertools.count().__next__
        self._tiny_left = _TINY
        self._folder: str | None = None
        self._failures: list[tuple[Failure, tuple[int, int, int]]] = []
        self.checkpoint_folder: str | None = None
        self.checkpoint: Checkpoint | None = None
        self.recipes: dict[Branch, bytes] = {}

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self.resources.jobs += 1
        try:
            if self.checkpoint_folder is None:
                yield
            else:
                from amr.engine.checkpoints.journal import Checkpoint

                async with Checkpoint.open(
                    self.checkpoint_folder, self.report, self.deadline
                ) as self.checkpoint:
                    yield
        finally:
            self.resources.jobs -= 1
            self.report.failures[:] = [failure for failure, _ in self.ordered_failures()]
            if self.resources.cluster:
                await self.resources.cluster.release(self)
            if self._folder and os.path.exists(self._folder):  # noqa: ASYNC240 (one stat)
                with anyio.CancelScope(shield=True):
                    await anyio.to_thread.run_sync(shutil.rmtree, self._folder, True)

    def ordered_failures(self) -> list[tuple[Failure, tuple[int, int, int]]]:
        """Each with its branch, input and position, in that order."""
        return sorted(self._failures, key=itemgetter(1))

    def aside(self) -> Context:
        """For work on the job's behalf that must not show in its report."""
        aside = Context(self.resources, self.policy)
        aside._parent, aside._folder, aside._tiny_left = self, self._folder, self._tiny_left
        return aside

    @property
    def folder(self) -> str:
        """Where this job's temporary files go. `scratch.new_path` makes it."""
        if self._parent:
            return self._parent.folder
        if self._folder is None:
            self._folder = os.path.join(self.resources.root(), os.urandom(8).hex())
        return self._folder

    @property
    def slots(self) -> int:
        return self.resources.executor.slots

    def program(
        self,
        steps: Sequence[Step],
        sink: Reducer,
        branch: int,
        is_last: bool = True,
        checkpointed: bool = False,
    ) -> Program:
        return Program(
            tuple(steps),
            sink,
            1 if self.resources.cluster and sink.merges_in_a_tree else sink.partitions(self.slots),
            branch,
            self.policy.retries,
            self.policy.skip_errors,
            max(self.resources.memory // 3 // self.slots, 16 * KIB),
            is_last,
            checkpointed,
        )

    def warm_up(self, preload: Sequence[str] = ()) -> None:
        """This job will not be tiny, so have the workers start while its inputs arrive."""
        self._tiny_left = 0
        self.resources.warm_up(preload)

    def place(self, builtin: bool, weight: int, first_stage: bool) -> tuple[Executor, str | None]:
        """Where a task runs, and where it may spill."""
        resources = self.resources
        if resources.cluster:
            return resources.executor, None
        if builtin and weight <= (self._tiny_left if first_stage else 4 * self._tiny_left):
            self._tiny_left -= weight if first_stage else 0
            return resources.thread, self._folder
        self._tiny_left = 0
        return resources.executor, self.folder

    def allowance(self) -> int:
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

    def fail(self, failure: Failure, order: tuple[int, int, int]) -> None:
        self._failures.append((failure, order))
        self.report.failures.append(failure)
        if not self.policy.skip_errors:
            raise JobError(str(failure), failure) from failure.error
        log.info("skipped %r", str(failure))


def _let_go(resources: Resources, size: int) -> None:
    resources.held -= size
