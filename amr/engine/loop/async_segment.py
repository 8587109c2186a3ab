"""A segment that runs a user's `async def` on the caller's loop, many calls at a time."""

from __future__ import annotations

import asyncio
import math
import sys
from collections import Counter, deque
from collections.abc import AsyncIterable, Awaitable, Callable, Iterator
from contextlib import suppress
from contextvars import copy_context
from itertools import count, groupby, repeat
from operator import is_
from typing import Any

import anyio
from anyio.abc import TaskGroup

from amr.common.aio import Signal
from amr.common.copying import SavedArguments, Snapshot, is_frozen
from amr.common.mutable_types import ATOMS
from amr.common.read_ahead import ReadAhead
from amr.common.retry import error_to_report
from amr.engine.loop.branch import BranchState
from amr.engine.loop.failures import log
from amr.engine.loop.inbox import BatchSizer, Inbox
from amr.engine.loop.stage import Await
from amr.engine.task import counters
from amr.engine.task.calls import COLLECTIONS, DROPPED, may_retry
from amr.engine.task.chunks import Chunk
from amr.engine.task.counters import CounterName
from amr.engine.task.parts import RECORD_WEIGHT, Part, Records
from amr.engine.task.task import FailedAttempts
from amr.errors import CtrlC
from amr.workers.executor import timed_out

_RUNNING: Any = object()
_PASSED_ON: Any = object()
_STRAGGLER_WAIT = 0.02


class _Batch:
    """The calls for one part. Finished runs of them move on without waiting for stragglers."""

    __slots__ = ("arguments", "chunk", "left", "left_when_seen", "part", "results")

    def __init__(self, part: Records, step: Await) -> None:
        self.part = part
        self.chunk = Chunk(part.values, part.origin)
        self.arguments = step.arguments(self.chunk)
        self.results = [_RUNNING] * len(self.arguments.records)
        self.left = self.left_when_seen = len(self.results)

    def finished_runs(self) -> Iterator[range]:
        if not self.left and self.left_when_seen == len(self.results):
            self.left_when_seen = -1
            yield range(len(self.results))
        elif self.left < self.left_when_seen:
            self.left_when_seen, start = self.left, 0
            ready = [r is not _RUNNING and r is not _PASSED_ON for r in self.results]
            for is_ready, run in groupby(ready):
                stop = start + len(list(run))
                if is_ready:
                    yield range(start, stop)
                start = stop


class AsyncSegment:
    """Runs one coroutine step, and gives its records to `emit`.

    A fixed set of runners takes calls from one queue: a task per call would cost more than most
    calls do.
    """

    def __init__(
        self, state: BranchState, step: Await, emit: Callable[[Records], Awaitable[None]]
    ) -> None:
        self._state, self._step, self._emit = state, step, emit
        self._policy = state.context.policy
        self._call = step.function
        if step.expands:
            self._call = self._collect
        if self._policy.timeout:
            self._call = _with_timeout(self._call, self._policy.timeout)
        grain = step.size or 1
        weight = max(self._policy.concurrency // grain, 1) * grain * RECORD_WEIGHT
        self.inbox = Inbox(BatchSizer(weight, 0, 0.05 if step.size else 0, weight, weight, grain))
        self._queue: deque[tuple[_Batch, int, Any]] = deque()
        self._batches: list[_Batch] = []
        self._runners: set[asyncio.Task[Any]] = set()
        self._variables = copy_context()
        self._spawned = 0
        self._work, self._hungry, self._progress = Signal(), Signal(), Signal()
        self._passing_on = anyio.Lock(fast_acquire=True)
        self._fed = self._stopping = False
        self._arguments = SavedArguments(calls_overlap=True)

    async def run(self) -> None:
        async with anyio.create_task_group() as group:
            try:
                group.start_soon(self._feed, group)
                await self._pass_on_results()
            finally:
                # One native cancellation each, and not anyio's repeated one, which would cut
                # short every await in a user's `finally`.
                self._stopping = True
                for runner in self._runners:
                    runner.cancel()

    async def _feed(self, group: TaskGroup) -> None:
        while True:
            while len(self._queue) >= self._policy.concurrency:
                await self._hungry.wait()
            await self._state.sink.room_to_work(self._state.branch)
            if not (parts := await self.inbox.take()):
                break
            async with self._passing_on:  # so a full queue downstream holds us back
                for part in self._divided(parts):
                    batch = _Batch(part, self._step)
                    self._batches.append(batch)
                    self._queue.extend(zip(repeat(batch), count(), batch.arguments.records))
            self._progress.notify()
            wanted = len(self._queue) - self._work.notify(len(self._queue))
            for _ in range(min(wanted, self._policy.concurrency - self._spawned)):
                self._spawned += 1
                self._spawn(group)
        self._fed = True
        self._progress.notify()

    def _divided(self, parts: list[Part]) -> Iterator[Records]:
        """The parts, cut by input if a checkpoint needs calls that never mix two inputs."""
        for part in parts:
            assert isinstance(part, Records)
            yield from (
                part.by_input() if self._step.size and self._state.journal.recorder else [part]
            )

    async def _pass_on_results(self) -> None:
        last_sweep = anyio.current_time()
        while self._batches or not self._fed:
            if not self._batches:
                await self._progress.wait()
            elif all(batch.left for batch in self._batches):
                await self._progress.wait_at_most(_STRAGGLER_WAIT)
            if sweep := anyio.current_time() - last_sweep >= _STRAGGLER_WAIT / 2:
                last_sweep = anyio.current_time()
            async with self._passing_on:
                ready = [batch for batch in self._batches if sweep or not batch.left]
                self._batches = [batch for batch in self._batches if batch.left]
                for batch in ready:
                    for run in batch.finished_runs():
                        await self._emit(self._records(batch, run))

    def _records(self, batch: _Batch, run: range) -> Records:
        results = batch.results[run.start : run.stop]
        batch.results[run.start : run.stop] = repeat(_PASSED_ON, len(run))
        any_dropped = any(map(is_, results, repeat(DROPPED)))
        chunk = self._step.shape(batch.arguments.slice(run.start, run.stop), results, any_dropped)
        part, size = batch.part, self._step.size or 1
        origins = None
        if part.origins is not None or self._step.verb != "map" or any_dropped:
            origins = list(map(chunk.locate, range(len(chunk.records))))
        start = part.point(run.start * size)
        end = part.point(run.stop * size) if part.values else part.end
        return Records.of(start, end, chunk.records, origins)

    async def _runner(self, group: TaskGroup) -> None:
        if self._stopping:
            return
        task = asyncio.current_task()
        assert task
        self._runners.add(task)
        increments: counters.Increments = []
        counters.uncommitted.set(increments)
        queue, call, places = self._queue, self._call, self._state.context.places
        shared, untouched = self._state.context.sharers > 1, copy_context()
        with anyio.CancelScope(shield=True):
            # No call may see the context variables that another one set.
            while not self._stopping and copy_context() == untouched:
                try:
                    if not queue:
                        await self._work.wait()
                        continue
                    if shared:
                        await places.acquire(self)
                except asyncio.CancelledError:
                    break
                if not queue:
                    places.release(self)
                    continue
                batch, index, argument = queue.popleft()
                if not index:
                    self._hungry.notify()
                is_plain = type(argument) in ATOMS or is_frozen(argument)
                saved = None if is_plain else self._arguments.save(argument)
                try:
                    result = await call(argument)
                except BaseException as error:
                    result = await self._recover(batch, index, error, saved, increments)
                finally:
                    if saved:
                        self._arguments.release(saved)
                    if shared:
                        places.release(self)
                if increments:
                    self._credit(batch.part, batch.arguments, index, increments)
                batch.results[index] = result
                batch.left -= 1
                if not batch.left:
                    self._progress.notify()
                    self._hungry.notify()
        self._runners.remove(task)
        if not self._stopping:
            self._spawn(group)

    def _spawn(self, group: TaskGroup) -> None:
        self._variables.run(group.start_soon, self._runner, group)

    async def _recover(
        self,
        batch: _Batch,
        index: int,
        error: BaseException,
        saved: Snapshot | None,
        increments: counters.Increments,
    ) -> Any:
        """The result of a call that has failed once, or DROPPED."""
        own = batch.arguments.slice(index, index + 1)
        records = self._step.batch(batch.chunk, index) if self._step.size else own
        result = await self._retry(own.records[0], error, saved, increments)
        if not isinstance(result, FailedAttempts):
            return result
        if len(records.records) == 1 or not may_retry(tuple(records.records)):
            return await self._blame(records, result, batch.part)
        results: list[Any] = []
        for place, record in enumerate(records.records):  # so that only bad records are blamed
            if self._stopping:
                break
            try:
                result = await self._call([record])
            except BaseException as raised:
                result = await self._retry([record], raised, saved and saved.of(record), increments)
            if isinstance(result, FailedAttempts):
                await self._blame(records.slice(place, place + 1), result, batch.part)
            else:
                results += result
                self._credit(batch.part, records, place, increments)
        return results

    async def _retry(
        self,
        argument: object,
        error: BaseException,
        saved: Snapshot | None,
        increments: counters.Increments,
    ) -> Any:
        """The result of a later attempt, or else `FailedAttempts`."""
        latest = error
        for attempts in count(1):
            increments.clear()
            if isinstance(latest, KeyboardInterrupt):
                raise CtrlC from latest
            if self._stopping:
                break
            if saved:
                self._arguments.restore(saved)
            delay = self._policy.retry.delay(error, attempts)
            if delay is None or not may_retry(argument):
                break
            try:
                log.debug("retrying %s after %r", self._step.name, latest)
                self._state.context.report.retries += 1
                await asyncio.sleep(delay)
                return await self._call(argument)
            except BaseException as raised:
                error, latest = error_to_report(error, raised), raised
        return FailedAttempts(attempts, error)

    async def _blame(self, records: Chunk, failed: FailedAttempts, part: Part) -> Any:
        for origin in () if self._stopping else map(records.locate, range(len(records.records))):
            self._state.journal.mark_failed(origin[0], part)
            await self._state.fail(origin, failed.error, failed.attempts, ends_input=False)
        return DROPPED

    def _credit(
        self, part: Part, arguments: Chunk, index: int, increments: counters.Increments
    ) -> None:
        totals: Counter[CounterName] = Counter()
        for name, amount in increments:
            totals[name] += amount
        increments.clear()
        number, _ = arguments.locate(index)
        self._state.count(number, totals)
        self._state.journal.count(number, part, totals)

    async def _collect(self, argument: object) -> list[Any]:
        """All that one call of `flat_map` or `map_batches` gives."""
        result = self._step.invoke(argument)
        if not isinstance(result, AsyncIterable):
            result = await result
        if type(result) in COLLECTIONS:
            return [*result]
        records = ReadAhead(originals=True)
        if isinstance(result, AsyncIterable):
            iterator = aiter(result)
            with suppress(StopAsyncIteration):
                while True:
                    await records.read_one(iterator)
        else:
            records.read(self._step.iterate(result), sys.maxsize, math.inf)
        records.check()
        return records.ready


def _with_timeout(
    function: Callable[[Any], Awaitable[Any]], seconds: float
) -> Callable[[Any], Awaitable[Any]]:
    async def call(argument: object) -> Any:
        try:
            async with asyncio.timeout(seconds) as limit:
                return await function(argument)
        except TimeoutError as error:
            if limit.expired():
                raise timed_out(seconds) from error
            raise

    return call
