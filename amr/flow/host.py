"""The inside of a `Runtime`, which the commands, the index and streaming use directly."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from typing import Any

import anyio

from amr.common.aio import async_with, load, wait_out
from amr.engine.loop.context import Context
from amr.engine.loop.journal import Journals
from amr.engine.loop.resources import Resources
from amr.engine.loop.stage import Stage
from amr.flow.job import Consumer, Job
from amr.flow.options import RunOptions, policy_from
from amr.flow.plan import Plan
from amr.inputs.network import Network
from amr.report import Report
from amr.workers.executor import Executor
from amr.workers.pool import ProcessPool
from amr.workers.supervisor import Supervisor
from amr.workers.thread import ThreadExecutor


class JobHost:
    """Opens and closes what jobs share, and starts jobs on it."""

    def __init__(self, workers: int, memory: int, network: Network, cluster: object) -> None:
        self._workers, self._memory, self._network, self._cluster = (
            workers,
            memory,
            network,
            cluster,
        )
        self.supervisor: Supervisor | None = None
        """Set before opening, to use workers that someone else owns."""
        self.jobs: set[Job[Any]] = set()
        self.on_start: Callable[[Report], object] = id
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
        self._resources = Resources(executor, self._memory, supervisor)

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
        stage = plan.finished()
        context = Context(self.resources, policy_from(options, output), self._network)
        job: Job[Any] = Job(plan, stage, context, _journals(stage, options), consumer, window)
        self.jobs.add(job)
        self.on_start(context.report)
        try:
            async with job._owned():
                yield job
        finally:
            self.jobs.discard(job)

    async def run_into(
        self, consumer: Consumer, plan: Plan, options: RunOptions, output: str | None = None
    ) -> Report:
        """Run a job whose records are taken as they come.

        If the consumer replaces the file `output`, the job never reads that file, and it fails if a
        source of documents reads no input.
        """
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


def _journals(stage: Stage, options: RunOptions) -> Journals:
    if not (folder := options.get("checkpoint")):
        return Journals()
    from amr.engine.checkpoints.journal import Checkpoint  # with it come SQLite and OpenSSL
    from amr.engine.checkpoints.keys import recipes

    return Checkpoint(os.path.expanduser(folder), recipes(stage, options.get("version")))
