"""A running flow."""

from __future__ import annotations

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Generator, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import anyio
from anyio.abc import TaskGroup

from amr.common import checks
from amr.common.aio import Signal, wait_out
from amr.engine.loop.context import Context
from amr.engine.loop.execution import Execution
from amr.engine.loop.failures import log
from amr.engine.loop.journal import Journals
from amr.engine.loop.outlet import Outlet
from amr.engine.loop.shuffle import Shuffle
from amr.engine.loop.stage import Await
from amr.engine.task.reducer import ReducerError
from amr.errors import CtrlC, JobError
from amr.flow import results
from amr.flow.evaluation import Consumer, Lists, consume, consumer_for
from amr.flow.plan import Finished
from amr.report import Failure, Report, brief, describe

R_co = TypeVar("R_co", covariant=True)
T = TypeVar("T")


@dataclass(frozen=True)
class Snapshot(Generic[R_co]):
    """A job's result and report at one moment, from `Job.snapshots`.

    >>> async with amr.Runtime() as runtime, runtime.start(amr.items([7, 7]).frequencies()) as job:
    ...     last = [snapshot async for snapshot in job.snapshots()][-1]
    >>> last.result, last.report.finished
    (Counter({7: 2}), True)
    """

    result: R_co | None
    """Exact for the inputs that have committed. None where a flow has no result so far."""
    report: Report
    """A copy, from the same moment."""


class Job(Generic[R_co]):
    """A running flow, from `Runtime.start` or `submit`. Awaiting it gives the flow's result.

    Its failure never cancels the block that started it, and that block may be the body of an async
    generator: the job runs in a task of its own.

    >>> async with amr.Runtime() as runtime, runtime.start(amr.items([1, 2]).reduce(max)) as job:
    ...     print(await job, job.report.done)
    2 2
    """

    def __init__(
        self,
        plan: Finished,
        context: Context,
        journals: Journals,
        consumer: Consumer | None,
        window: int | None,
        shows_progress: bool,
    ) -> None:
        self._plan, self._context, self._stage = plan, context, plan.last
        self._shows_progress, stage = shows_progress, plan.last
        self._shuffle: Shuffle | None = None
        self._scope = anyio.CancelScope()
        self._started = time.monotonic()
        self._result: Any = None
        self._error: BaseException | None = None
        self._error_seen, self._waiters = False, 0
        self._group: TaskGroup | None = None
        # An awaited result has to fit in memory anyway.
        raw_room = context.resources.memory // 8 if consumer else sys.maxsize
        outlet = Outlet(len(stage.branches), window, raw_room)
        calls = [step for b in stage.branches for step in b.steps if isinstance(step, Await)]
        if calls:  # a reader who wants only the first few should not pay for thousands
            outlet.first_window = sum(
                step.options.concurrency or context.policy.concurrency for step in calls
            )
        consumer = consumer or consumer_for(plan, context)
        self._task = asyncio.get_running_loop().create_task(self._main(journals, consumer, outlet))

    @property
    def report(self) -> Report:
        """The job's `Report`, kept up to date while it runs.

        >>> async with amr.Runtime() as runtime, runtime.start(amr.items([1, 2])) as job:
        ...     _ = await job
        >>> job.report.complete
        True
        """
        if not self._task.done():
            self._context.report.seconds = time.monotonic() - self._started
        return self._context.report

    def __await__(self) -> Generator[Any, None, R_co]:
        return self._wait().__await__()

    def cancel(self) -> None:
        """Stop the job. Awaiting it then raises `JobError`.

        >>> async with amr.Runtime() as runtime:
        ...     async with runtime.start(amr.items([9]).map(asyncio.sleep)) as job:
        ...         job.cancel()
        >>> job.report.finished
        False
        """
        self._scope.cancel()

    def stop(self) -> None:
        """Read no more, and finish what was taken. Awaiting it then gives the result for that.

        >>> async with amr.Runtime() as runtime:
        ...     job = runtime.submit(amr.items(itertools.count()).frequencies())
        ...     job.stop()
        ...     print((await job).total() == job.report.done, job.report.pending)
        True [Ellipsis]
        """
        self._context.stop()

    async def snapshots(self, every: float = 0.5) -> AsyncIterator[Snapshot[R_co]]:
        """Yield a `Snapshot` about `every` so many seconds. The last holds the final result.

        One is made only when it is asked for, so a slow reader gets fewer.

        >>> async with amr.Runtime() as runtime, runtime.start(amr.items([7]).frequencies()) as job:
        ...     async for snapshot in job.snapshots(every=60):
        ...         print(snapshot.result)
        Counter({7: 1})
        """
        checks.seconds("every", every)
        while not (await asyncio.wait([self._task], timeout=every))[0]:
            if not self._plan.live:
                yield Snapshot(None, self.report.copy())
            elif snapshot := await self._snapshot():
                yield snapshot
        result = await self
        yield Snapshot(result if self._plan.live else None, self.report)

    async def _main(self, journals: Journals, consumer: Consumer, outlet: Outlet) -> None:
        context = self._context
        try:
            with self._scope:
                async with context.running(), self._progress():
                    execution = Execution(
                        context, self._stage, outlet, journals, watched=self._plan.live
                    )
                    self._shuffle = execution.watched_shuffle
                    async with journals.opened(context), anyio.create_task_group() as self._group:
                        self._result = await consume(execution, consumer, outlet, context.report)
                        context.report.finished = True
                        self._group.cancel_scope.cancel()  # a snapshot in the making is out of date
        except BaseException as error:
            self._error = _as_job_error(error)
            if isinstance(self._error, JobError):
                self._error.report = context.report
            context.report.finished = False
            log.debug("job failed: %r", str(self._error))
        finally:
            self._group = self._shuffle = None
            context.report.seconds = time.monotonic() - self._started

    def _progress(self) -> AbstractAsyncContextManager[object]:
        if not self._shows_progress:
            return nullcontext()
        from amr.flow.progress import Progress

        return Progress(lambda: [self.report], stays=True).running()

    async def _snapshot(self) -> Snapshot[R_co] | None:
        """Run the later stages on what has committed. The job's own task group owns that work."""
        live, shuffle = self._plan.live, self._shuffle
        if not (live and shuffle and self._group) or self._group.cancel_scope.cancel_called:
            return None
        made: asyncio.Future[Snapshot[R_co]] = asyncio.get_running_loop().create_future()

        async def make() -> None:
            partitions, report = await shuffle.view()
            report.seconds = self.report.seconds
            aside, outlet = self._context.aside(), Outlet(1, None)
            execution = Execution(aside, self._stage, outlet, Journals(), {live: partitions})
            result = await consume(
                execution, partial(results.collect, self._plan.shape), outlet, report
            )
            made.set_result(Snapshot(result, report))

        self._group.start_soon(make)
        either: list[asyncio.Future[Any]] = [made, self._task]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        return made.result() if made.done() else None

    async def _wait(self) -> R_co:
        self._waiters += 1
        try:
            if not self._task.done():
                await asyncio.wait([self._task])
        finally:
            self._waiters -= 1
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
            await asyncio.sleep(0)  # the job copies the user's functions before the block goes on
            yield self
        finally:
            self.cancel()
            await wait_out(self._task)
        if self._error and not self._error_seen:
            raise self._error

    def _log_if_unobserved(self) -> None:
        if self._error and not (self._error_seen or self._waiters):
            log.error("a submitted job failed: %s", describe(self._error), exc_info=self._error)
        is_cancelled = not (self.report.finished or self._error or self._waiters)
        if is_cancelled and (left := sum(name is not ... for name in self.report.pending)):
            log.warning("a submitted job was cancelled with %d inputs unfinished", left)


def _as_job_error(error: BaseException) -> BaseException:
    """The first cause, out of however many task groups it passed through."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, CtrlC) and error.__cause__:
        return error.__cause__
    if isinstance(error, JobError | KeyboardInterrupt):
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
    """From `Flow.stream`: the records in order, for `async for`, read as fast as they are taken.

    >>> async with amr.items([1, 2]).stream() as rows:
    ...     print([row async for row in rows], rows.report.complete)
    [1, 2] True
    """

    job: Job[None]

    def __init__(self) -> None:
        self._current: Iterator[T] = iter(())
        self._offered: Sequence[T] | None = None
        self._changed = Signal()

    @property
    def report(self) -> Report:
        """The job's `Report`, kept up to date while it runs.

        >>> async with amr.items([1]).stream() as rows:
        ...     _ = [row async for row in rows]
        >>> rows.report.done
        1
        """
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
