"""The inside of a `Runtime`, which the commands, the index and streaming use directly."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import nullcontext
from typing import Any

import anyio

from amr.common.aio import async_with, load, wait_out
from amr.engine.loop.context import Context
from amr.engine.loop.journal import Journals
from amr.engine.loop.resources import Resources
from amr.errors import JobError
from amr.flow.evaluation import Consumer, sparing
from amr.flow.job import Job
from amr.flow.options import RunOptions, policy_from
from amr.flow.plan import Finished, Plan
from amr.flow.statistics import Statistics
from amr.inputs.network import Network
from amr.report import Report, describe
from amr.storage import atomic
from amr.workers.executor import Executor
from amr.workers.initializer import Initializer
from amr.workers.pool import ProcessPool
from amr.workers.supervisor import Supervisor
from amr.workers.thread import ThreadExecutor


class JobHost:
    """Opens and closes what jobs share, and starts jobs on it."""

    def __init__(
        self,
        workers: int,
        memory: int,
        network: Network,
        cluster: object,
        initializer: Initializer | None,
    ) -> None:
        self._workers, self._memory, self._network = workers, memory, network
        self._cluster, self._initializer = cluster, initializer
        self.supervisor: Supervisor | None = None
        """Set before opening, to use workers that someone else owns."""
        self.jobs: set[Job[Any]] = set()
        self.on_start: Callable[[Report], object] = lambda _: None
        self._resources: Resources | None = None

    async def open(self) -> None:
        if self._resources:
            raise RuntimeError("this Runtime is open already")
        self._loop = asyncio.get_running_loop()
        supervisor = self.supervisor or Supervisor(self._workers)
        executor: Executor
        if self._cluster is not None:
            await load("amr.workers.cluster")
            from amr.workers.cluster import connect

            executor = await connect(self._cluster)
        else:
            executor = ProcessPool(self._workers, supervisor) if self._workers else ThreadExecutor()
        self._resources = Resources(executor, self._memory, supervisor, self._initializer)

    async def close(self) -> None:
        resources, self._resources = self._resources, None
        if resources:
            await wait_out(closing := asyncio.create_task(self._close(resources)))
            closing.result()

    @property
    def resources(self) -> Resources:
        if not self._resources or self._loop is not asyncio.get_running_loop():
            raise RuntimeError(
                "use a Runtime inside `async with amr.Runtime() as runtime`, on its loop"
            )
        return self._resources

    @async_with
    async def start(
        self,
        plan: Plan,
        options: RunOptions,
        consumer: Consumer | None = None,
        window: int | None = None,
        output: str | None = None,
    ) -> AsyncIterator[Job[Any]]:
        """Start a job. `window` bounds how many inputs are read ahead of the consumer."""
        job, journals = self._new_job(plan, options, consumer, window, output)
        try:
            async with job._owned():
                with journals.reading() if window else nullcontext():
                    yield job
        finally:
            self.jobs.discard(job)

    def submit(self, plan: Plan, options: RunOptions) -> Job[Any]:
        """Start a job that lasts until it ends, or until the runtime closes."""
        job, _ = self._new_job(plan, options, None, None, None)

        def let_go(_: object) -> None:
            self.jobs.discard(job)
            job._log_if_unobserved()

        job._task.add_done_callback(let_go)
        return job

    def _new_job(
        self,
        plan: Plan,
        options: RunOptions,
        consumer: Consumer | None,
        window: int | None,
        output: str | None,
    ) -> tuple[Job[Any], Journals]:
        context = Context(self.resources, policy_from(options, output), self._network)
        finished, journals = _planned(plan, options)
        context.is_checkpointed = bool(options.get("checkpoint"))
        job: Job[Any] = Job(
            finished, context, journals, consumer, window, options.get("progress", False)
        )
        self.jobs.add(job)
        self.on_start(context.report)
        return job, journals

    def statistics(self) -> Statistics:
        resources, reports = (
            self.resources,
            [job.report for job in self.jobs if not job._task.done()],
        )
        workers = resources.supervisor.workers
        connections, requests = self._network.counts()
        return Statistics(
            jobs=len(reports),
            calls_in_flight=sum(
                step.in_flight for report in reports for step in report.steps.values()
            ),
            workers=resources.executor.slots if resources.executor.profile.remote else workers,
            busy_workers=resources.executor.busy,
            memory_limit=self._memory,
            memory_held=resources.held,
            connections=connections,
            requests_in_flight=requests,
        )

    async def run_into(
        self, consumer: Consumer, plan: Plan, options: RunOptions, output: str | None = None
    ) -> Report:
        """Run a job whose records are taken as they come.

        If the consumer replaces the file `output`, the job never reads that file, and it fails if a
        source of documents reads no input, or if every record fails.
        """
        if output:
            try:
                await atomic.check_writable(output)  # before any call is paid for
            except OSError as error:
                raise JobError(describe(error)) from error
            consumer = sparing(output, consumer)
        async with self.start(plan, options, consumer, output=output) as job:
            await job
            return job.report

    async def _close(self, resources: Resources) -> None:
        for job in self.jobs:
            job.cancel()
        if self.jobs:
            await asyncio.wait([job._task for job in self.jobs])
        await self._network.close()
        await resources.close()
        if not self.supervisor and resources.supervisor.in_use:
            await anyio.to_thread.run_sync(resources.supervisor.close)


def _planned(plan: Plan, options: RunOptions) -> tuple[Finished, Journals]:
    if not (named := options.get("checkpoint")):
        return plan.finished(), Journals()
    from amr.engine.checkpoints import checkpoint  # with it come SQLite and OpenSSL

    folder = os.path.expanduser(named)
    finished = plan.finished(as_amr_0_1=checkpoint.keeps_first_plans(folder))
    return finished, checkpoint.Checkpoint(
        folder,
        finished.last,
        finished.more_calls,
        options.get("version"),
        options.get("on_change", "raise"),
        options.get("prune", False),
    )
