"""Where jobs run: shared workers, connections and memory."""

from __future__ import annotations

import asyncio
import atexit
import os
import threading
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack

import anyio

from amr import checks
from amr.engine.context import Context, Resources
from amr.engine.outlet import WINDOW
from amr.flow import options as opts
from amr.flow.job import Consumer, Job, Rows
from amr.flow.network import Network
from amr.flow.options import Options, RunOptions
from amr.flow.plan import Plan
from amr.report import Report
from amr.tasks import async_with, load, wait_out
from amr.workers.nursery import Nursery, usable_cores

if TYPE_CHECKING:
    from amr.flow.flow import Flow, Runnable

R = TypeVar("R")
T = TypeVar("T")

PER_HOST = 20
_MEMORY_PER_WORKER = 256 * checks.MIB


class Runtime:
    """Make one for a server, with `async with`, and share it among its requests.

    :param workers: processes for plain functions; one for each core by default. With 0,
        everything runs in this process.
    :param memory: for all jobs together; beyond it they spill. 256MiB for each worker by default.
    :param per_host: requests in flight to one host, for all jobs together.
    :param allow_private: fetch loopback, private and other non-public addresses too.
    :param cluster: a Dask scheduler's address, or an asynchronous `distributed.Client`.
    """

    def __init__(
        self,
        *,
        workers: int | None = None,
        memory: int | str | None = None,
        per_host: int = PER_HOST,
        allow_private: bool = False,
        cluster: Any = None,
    ) -> None:
        workers = usable_cores() if workers is None else checks.whole_number("workers", workers, 0)
        default_memory = _MEMORY_PER_WORKER * max(workers, 2)
        self._memory = default_memory if memory is None else checks.byte_size("memory", memory)
        if not isinstance(allow_private, bool):
            raise ValueError(f"allow_private must be True or False, not {allow_private!r}")
        self._network = Network(checks.whole_number("per_host", per_host, 1), allow_private)
        self._workers, self._cluster = workers, cluster
        self._borrowed: Nursery | None = None
        self._resources: Resources | None = None
        self._jobs: set[Job[Any]] = set()

    async def __aenter__(self) -> Self:
        if self._resources:
            raise RuntimeError("this Runtime is open already")
        self._loop = asyncio.get_running_loop()
        resources = Resources(self._workers, self._memory, self._borrowed or Nursery(self._workers))
        if self._cluster is not None:
            await load("amr.workers.cluster")
            from amr.workers.cluster import connect

            resources.use_cluster(await connect(self._cluster))
        self._resources = resources
        return self

    async def __aexit__(self, *exception: object) -> None:
        resources, self._resources = self._resources, None
        if resources:
            await wait_out(closing := asyncio.create_task(self._close(resources)))
            closing.result()

    async def run(self, flow: Runnable[R], **options: Unpack[RunOptions]) -> R:
        """Run a flow to its end, and return its result."""
        async with self.start(flow, **options) as job:
            return await job

    def start(
        self, flow: Runnable[R], **options: Unpack[RunOptions]
    ) -> AbstractAsyncContextManager[Job[R]]:
        """`async with runtime.start(flow) as job`. Leaving the block cancels what is unfinished."""
        return self._start(plan_of(flow), options)

    @async_with
    async def stream(self, flow: Flow[T], **options: Unpack[RunOptions]) -> AsyncIterator[Rows[T]]:
        """`Flow.stream` on this runtime."""
        rows = Rows[T]()
        async with self._start(plan_of(flow), options, rows._offer, WINDOW) as job:
            rows._follow(job)
            yield rows

    async def write(
        self, flow: Flow[Any], path: str | os.PathLike[str], **options: Unpack[RunOptions]
    ) -> Report:
        """`Flow.write` on this runtime."""
        from amr.flow.writing import writer_for

        return await run_into(writer_for(os.fspath(path)), plan_of(flow), self, options)

    @async_with
    async def _start(
        self,
        plan: Plan,
        options: RunOptions,
        consumer: Consumer | None = None,
        window: int | None = None,
    ) -> AsyncIterator[Job[Any]]:
        if not self._resources or self._loop is not asyncio.get_running_loop():
            raise RuntimeError(
                "use a Runtime inside `async with amr.Runtime() as runtime`, on its loop"
            )
        stage = plan.finished()
        context = Context(self._resources, opts.policy_from(options), services=self._network)
        if folder := options.get("checkpoint"):
            from amr.flow.recipes import recipes

            context.checkpoint_folder = os.path.expanduser(folder)  # noqa: ASYNC240
            context.recipes = recipes(stage, options.get("version"))
        job: Job[Any] = Job(plan, stage, context, consumer, window)
        self._jobs.add(job)
        try:
            async with job._owned():
                yield job
        finally:
            self._jobs.discard(job)

    @property
    def _on_cluster(self) -> bool:
        return self._cluster is not None

    def _warm_up(self, preload: Sequence[str]) -> None:
        if self._resources:
            self._resources.warm_up(preload)

    async def _close(self, resources: Resources) -> None:
        for job in self._jobs:
            job.cancel()
        if self._jobs:
            await asyncio.wait([job._task for job in self._jobs])
        await self._network.close()
        await resources.close()
        if not self._borrowed and resources.nursery.in_use:
            await anyio.to_thread.run_sync(resources.nursery.close)


class _Default:
    """The runtime of a bare `await flow`. Connections belong to a loop, and close with its last
    job. Workers belong to the process, and stay a little longer."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._nursery: Nursery | None = None
        self._open: dict[asyncio.AbstractEventLoop, tuple[Runtime, set[object]]] = {}

    @asynccontextmanager
    async def use(self) -> AsyncIterator[Runtime]:
        loop, user = asyncio.get_running_loop(), object()
        if loop not in self._open:
            runtime = Runtime()
            runtime._borrowed = self._shared_nursery()
            self._open[loop] = await runtime.__aenter__(), set()
        runtime, users = self._open[loop]
        users.add(user)
        try:
            yield runtime
        finally:
            users.remove(user)
            if not users:
                del self._open[loop]
                await runtime.__aexit__()

    def _shared_nursery(self) -> Nursery:
        with self._lock:
            if self._nursery is None or self._nursery.pid != os.getpid():
                self._nursery = Nursery(keep=0)
                atexit.register(self._nursery.close)
            return self._nursery


_default = _Default()


def plan_of(flow: Runnable[Any]) -> Plan:
    if not hasattr(flow, "_plan"):
        raise TypeError(f"expected a flow, such as amr.items(...), not {type(flow).__name__}")
    return flow._plan


async def run_into(consumer: Consumer, plan: Plan, runtime: Runtime, options: RunOptions) -> Report:
    """For the commands and writers, which take a job's records as they come."""
    async with runtime._start(plan, options, consumer) as job:
        await job
        return job.report


def runtime_for(
    options: Options, given: Runtime | None = None
) -> tuple[AbstractAsyncContextManager[Runtime], Any]:
    """The one given; a private one if any of its options is; or else the default one."""
    if given:
        return nullcontext(given), options
    for_runtime, for_run = opts.separate(options)
    return (Runtime(**for_runtime) if for_runtime else _default.use()), for_run


def run(flow: Runnable[R], **options: Unpack[Options]) -> R:
    """Run a flow from synchronous code, on uvloop where the platform has it."""

    async def main() -> R:
        runtime, for_run = runtime_for(options)
        async with runtime as opened:
            return await opened.run(flow, **for_run)

    return run_on_new_loop(main())


def run_on_new_loop(main: Coroutine[Any, Any, R]) -> R:
    if asyncio._get_running_loop():
        main.close()
        raise RuntimeError("amr.run() cannot be used where a loop is running; write `await flow`")
    try:
        from uvloop import new_event_loop
    except ImportError:
        from asyncio import new_event_loop  # type: ignore[assignment]
    outcome: list[R] = []

    async def keep() -> None:
        # asyncio takes the repr of its main task's result, which costs seconds for a large one.
        outcome.append(await main)

    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        runner.run(keep())
    return outcome[0]
