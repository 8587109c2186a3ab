"""A running flow."""

from __future__ import annotations

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import anyio
from anyio.abc import TaskGroup

from amr import checks
from amr.engine.context import Context, log
from amr.engine.execution import Execution
from amr.engine.inbox import Signal
from amr.engine.outlet import Outlet
from amr.engine.reducers.base import ReducerError
from amr.engine.stage import Stage
from amr.errors import JobError, describe
from amr.flow import results
from amr.flow.plan import Plan
from amr.report import Failure, Report, brief
from amr.tasks import wait_out

R_co = TypeVar("R_co", covariant=True)
T = TypeVar("T")

Lists = AsyncIterator[Sequence[Any]]
Consumer = Callable[[Lists, Report], Awaitable[Any]]


@dataclass(frozen=True)
class Snapshot(Generic[R_co]):
    result: R_co | None
    """Exact for the inputs that have committed. None where a flow has no result so far."""
    report: Report


class Job(Generic[R_co]):
    """From `Runtime.start`. Await it for the result.

    It runs in a task of its own, and not in a task group around the caller's block: so its failure
    never cancels that block, and the block may be the body of an async generator.
    """

    def __init__(
        self,
        plan: Plan,
        stage: Stage,
        context: Context,
        consumer: Consumer | None,
        window: int | None,
    ) -> None:
        self._plan, self._context, self._stage = plan, context, stage
        self._execution = Execution(context)
        if plan.live:
            self._execution.watched[plan.live] = None
        self._scope = anyio.CancelScope()
        self._started = time.monotonic()
        self._result: Any = None
        self._error: JobError | None = None
        self._error_seen = False
        self._group: TaskGroup | None = None
        # An awaited result has to fit in memory anyway.
        raw_room = context.resources.memory // 8 if consumer else sys.maxsize
        outlet = Outlet(len(stage.branches), window, raw_room)
        consumer = consumer or partial(results.collect, plan.shape)
        self._task = asyncio.get_running_loop().create_task(self._main(consumer, outlet))

    @property
    def report(self) -> Report:
        """Kept up to date while the job runs."""
        if not self._task.done():
            self._context.report.seconds = time.monotonic() - self._started
        return self._context.report

    def __await__(self) -> Generator[Any, None, R_co]:
        return self._wait().__await__()

    def cancel(self) -> None:
        """Stop the job. Awaiting it then raises `JobError`."""
        self._scope.cancel()

    async def snapshots(self, every: float = 0.5) -> AsyncIterator[Snapshot[R_co]]:
        """One now and then, made only when asked for. The last holds the final result."""
        checks.seconds("every", every)
        while not (await asyncio.wait([self._task], timeout=every))[0]:
            if not self._plan.live:
                yield Snapshot(None, self.report.copy())
            elif snapshot := await self._snapshot():
                yield snapshot
        result = await self
        yield Snapshot(result if self._plan.live else None, self.report)

    async def _main(self, consumer: Consumer, outlet: Outlet) -> None:
        context = self._context
        try:
            with self._scope:
                async with context.running(), anyio.create_task_group() as self._group:
                    self._result = await _run(self._execution, self._stage, consumer, outlet)
                    context.report.finished = True
                    self._group.cancel_scope.cancel()  # a snapshot in the making is out of date
        except BaseException as error:
            self._error = _as_job_error(error)
            self._error.report = context.report
            context.report.finished = False
            log.debug("job failed: %r", str(self._error))
        finally:
            self._group = None
            self._execution.watched.clear()
            context.report.seconds = time.monotonic() - self._started

    async def _snapshot(self) -> Snapshot[R_co] | None:
        """Run the later stages on what has committed. The job's own task group owns that work."""
        live = self._plan.live
        shuffle = self._execution.watched.get(live) if live else None
        if not (live and shuffle and self._group) or self._group.cancel_scope.cancel_called:
            return None
        made: asyncio.Future[Snapshot[R_co]] = asyncio.get_running_loop().create_future()

        async def make() -> None:
            partitions, report = await shuffle.view()
            report.seconds = self.report.seconds
            execution = Execution(self._context.aside(), {live: partitions})
            consumer = partial(results.collect, self._plan.shape)
            result = await _run(execution, self._stage, consumer, Outlet(1, None))
            result.report = report
            made.set_result(Snapshot(result, report))

        self._group.start_soon(make)
        either: list[asyncio.Future[Any]] = [made, self._task]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        return made.result() if made.done() else None

    async def _wait(self) -> R_co:
        if not self._task.done():
            await asyncio.wait([self._task])
        self._error_seen = True
        if self._error:
            raise self._error
        if not self._context.report.finished:
            raise JobError("the job was cancelled")
        result: R_co = self._result
        return result

    @asynccontextmanager
    async def _owned(self) -> AsyncIterator[Job[R_co]]:
        try:
            yield self
        finally:
            self.cancel()
            await wait_out(self._task)
        if self._error and not self._error_seen:
            raise self._error


async def _run(execution: Execution, stage: Stage, consumer: Consumer, outlet: Outlet) -> Any:
    async with anyio.create_task_group() as group, aclosing(outlet.lists()) as lists:
        group.start_soon(execution.run, stage, outlet)
        return await consumer(lists, execution.context.report)


def _as_job_error(error: BaseException) -> JobError:
    """The first cause, out of however many task groups it passed through."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, JobError):
        return error
    if isinstance(error, ReducerError):
        key, error = error.args[0], error.args[1].unpack()
        failure = Failure(key, None, error, 1)
        failed = JobError(f"reducing key {brief(key)}: {describe(error)}", failure)
    else:
        failed = JobError(describe(error))
    failed.__cause__ = error
    return failed


class Rows(Generic[T]):
    """From `Flow.stream`: the records in order, read only as fast as they are taken."""

    job: Job[None]

    def __init__(self) -> None:
        self._current: Iterator[T] = iter(())
        self._offered: Sequence[T] | None = None
        self._changed = Signal()

    @property
    def report(self) -> Report:
        return self.job.report

    def __aiter__(self) -> Rows[T]:
        return self

    async def __anext__(self) -> T:
        while True:
            for record in self._current:
                return record
            while self._offered is None:
                if self.job._task.done():
                    await self.job
                    raise StopAsyncIteration
                await self._changed.wait()
            self._current, self._offered = iter(self._offered), None
            self._changed.notify()

    async def _offer(self, lists: Lists, report: Report) -> None:
        async for self._offered in lists:
            self._changed.notify()
            while self._offered is not None:
                await self._changed.wait()

    def _follow(self, job: Job[None]) -> None:
        self.job = job
        job._task.add_done_callback(lambda _: self._changed.notify())
