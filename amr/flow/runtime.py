"""Where jobs run: shared workers, connections and memory."""

from __future__ import annotations

import asyncio
import atexit
import os
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import TYPE_CHECKING, Self, TypeVar, Unpack, cast

from amr.common import checks
from amr.common.aio import async_with, run_on_new_loop
from amr.engine.loop.outlet import WINDOW
from amr.flow.functions import check_plain
from amr.flow.host import JobHost
from amr.flow.job import Job, Rows
from amr.flow.options import Options, RunOptions, separate
from amr.flow.plan import Planned, PlannedRecords, plan_of, records_plan
from amr.flow.statistics import Statistics
from amr.flow.writing import writer_for
from amr.inputs.network import Network
from amr.report import Report
from amr.workers.initializer import Initializer
from amr.workers.supervisor import Supervisor, usable_cores

R = TypeVar("R")
T = TypeVar("T")

_MEMORY_PER_WORKER = 256 * checks.MIB


class Runtime:
    """Workers, connections and memory for many jobs. Open one for a server's whole life.

    :param workers: processes for plain functions; one for each core by default. With 0,
        everything runs in this process.
    :param memory: for all jobs together; beyond it they spill. 256MiB for each worker by default.
    :param per_host: requests in flight to one host, for all jobs together: 20, of which a crawl
        sends a public host 8.
    :param per_host_rate: requests a second to one host, for all jobs together.
    :param allow_private: fetch loopback, private and other non-public addresses too.
    :param cluster: a Dask scheduler's address, or an asynchronous `distributed.Client`.
    :param initializer: called once in each worker, before your first step there and outside any
        timeout, to load a model, say.

    >>> async with amr.Runtime(memory="1GiB") as runtime:
    ...     print(await runtime.run(amr.items([-1, 2]).map(abs)))
    [1, 2]
    """

    def __init__(
        self,
        *,
        workers: int | None = None,
        memory: int | str | None = None,
        per_host: int | None = None,
        per_host_rate: float | None = None,
        allow_private: bool = False,
        cluster: object = None,
        initializer: Callable[[], object] | None = None,
    ) -> None:
        workers = usable_cores() if workers is None else checks.whole_number("workers", workers, 0)
        default_memory = _MEMORY_PER_WORKER * max(workers, 2)
        memory = default_memory if memory is None else checks.byte_size("memory", memory)
        network = Network(
            None if per_host is None else checks.whole_number("per_host", per_host, 1),
            checks.flag("allow_private", allow_private),
            None if per_host_rate is None else checks.positive("per_host_rate", per_host_rate),
        )
        if initializer is not None:
            check_plain("initializer", initializer)
        self._host = JobHost(
            workers, memory, network, cluster, initializer and Initializer(initializer)
        )

    if not TYPE_CHECKING:

        def __enter__(self, *_):
            raise TypeError("write `async with amr.Runtime()`; in synchronous code, use amr.run")

        __exit__ = __enter__

    async def __aenter__(self) -> Self:
        await self._host.open()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._host.close()

    async def run(self, flow: Planned[R], **options: Unpack[RunOptions]) -> R:
        """Run a flow to its end with any `RunOptions`. Awaiting gives the flow's result.

        >>> async with amr.Runtime() as runtime:
        ...     print(await runtime.run(amr.items(["1", "x"]).map(int), on_error="skip"))
        [1]
        """
        async with self.start(flow, **options) as job:
            return await job

    def start(
        self, flow: Planned[R], **options: Unpack[RunOptions]
    ) -> AbstractAsyncContextManager[Job[R]]:
        """Start a flow with any `RunOptions`, in an `async with` block that gives its `Job`.

        Leaving the block cancels what is unfinished.

        >>> async with amr.Runtime() as runtime, runtime.start(amr.items([1, 2])) as job:
        ...     print(await job)
        [1, 2]
        """
        return self._host.start(plan_of(flow), options)

    def submit(self, flow: Planned[R], **options: Unpack[RunOptions]) -> Job[R]:
        """Start a flow with any `RunOptions`, and return its `Job`, which this runtime owns.

        Leaving the runtime cancels it. If it fails while nobody awaits it, that is logged.

        >>> async with amr.Runtime() as runtime:
        ...     job = runtime.submit(amr.items([1, 2]))
        ...     print(await job)
        [1, 2]
        """
        return self._host.submit(plan_of(flow), options)

    def statistics(self) -> Statistics:
        """Its jobs, workers, memory and connections at this moment.

        >>> async with amr.Runtime(memory="1GiB") as runtime:
        ...     print(runtime.statistics().memory_limit)
        1073741824
        """
        return self._host.statistics()

    @async_with
    async def stream(
        self, flow: PlannedRecords[T, object], **options: Unpack[RunOptions]
    ) -> AsyncIterator[Rows[T]]:
        """`Flow.stream` on this runtime: an `async with` block that gives the records as `Rows`.

        >>> async with amr.Runtime() as runtime, runtime.stream(amr.items([1, 2])) as rows:
        ...     print([row async for row in rows])
        [1, 2]
        """
        rows = Rows[T]()
        async with self._host.start(
            records_plan(flow, "stream"), options, rows._offer, WINDOW
        ) as job:
            rows._follow(job)
            yield rows

    async def write(
        self,
        flow: PlannedRecords[object, object],
        path: str | os.PathLike[str],
        **options: Unpack[RunOptions],
    ) -> Report:
        """`Flow.write` on this runtime. Awaiting gives the `Report`.

        >>> async with amr.Runtime() as runtime:
        ...     print((await runtime.write(amr.items([1, 2]), "numbers.jsonl")).done)
        2
        """
        output = os.fspath(path)
        return await self._host.run_into(
            writer_for(output), records_plan(flow, "write"), options, output
        )


def host_of(runtime: Runtime) -> JobHost:
    return runtime._host


class _Default:
    """The runtime of a bare `await flow`. Connections belong to a loop, and close with its last
    job. Workers belong to the process, and stay a little longer."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._supervisor: Supervisor | None = None
        self._open: dict[asyncio.AbstractEventLoop, tuple[Runtime, set[object]]] = {}

    @asynccontextmanager
    async def use(self) -> AsyncIterator[Runtime]:
        loop, user = asyncio.get_running_loop(), object()
        if loop not in self._open:
            runtime = Runtime()
            host_of(runtime).supervisor = self._shared_supervisor()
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

    def _shared_supervisor(self) -> Supervisor:
        with self._lock:
            if self._supervisor is None or self._supervisor.pid != os.getpid():
                self._supervisor = Supervisor(keep=0)
                atexit.register(self._supervisor.close)
            return self._supervisor


_default = _Default()


def runtime_for(
    options: Mapping[str, object], given: Runtime | None = None
) -> tuple[AbstractAsyncContextManager[Runtime], RunOptions]:
    """The runtime given, a private one if any runtime option is, or else the default one; and the
    options that are left for the run."""
    if given:
        return nullcontext(given), cast(RunOptions, options)
    for_runtime, for_run = separate(options)
    return (Runtime(**for_runtime) if for_runtime else _default.use()), for_run


def run(flow: Planned[R], **options: Unpack[Options]) -> R:
    """Run a flow from synchronous code, and return what awaiting it would give.

    It takes the options of `Flow.run`, and uses uvloop where the platform has it.

    >>> amr.run(amr.items([-1, 2]).map(abs), retries=0)
    [1, 2]
    """

    async def main() -> R:
        runtime, for_run = runtime_for(options)
        async with runtime as opened:
            return await opened.run(flow, **for_run)

    return run_on_new_loop(main())
