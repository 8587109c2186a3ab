"""A segment that runs a user's `async def` on the caller's loop, many calls at a time."""

from __future__ import annotations

import asyncio
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from itertools import count, repeat
from time import perf_counter
from types import CoroutineType
from typing import Any

import anyio
from anyio.abc import TaskGroup

from amr.common.aio import Signal
from amr.common.copying import SavedState, is_frozen
from amr.common.mutable_types import ATOMS
from amr.common.read_ahead import FirstResults
from amr.engine.loop.batch_replay import CallBatch
from amr.engine.loop.branch import BranchState, Route
from amr.engine.loop.call_sets import RUNNING, CallSet, OneByOne
from amr.engine.loop.calling import Caller
from amr.engine.loop.inbox import BatchSizer, Inbox
from amr.engine.loop.ledger import Ledger, Stored
from amr.engine.loop.stage import Await
from amr.engine.task import counters
from amr.engine.task.calls import DROPPED, Call, may_split
from amr.engine.task.chunks import Chunk
from amr.engine.task.counters import CounterName
from amr.engine.task.faults import Fault
from amr.engine.task.parts import RECORD_WEIGHT, Records
from amr.engine.task.task import FailedAttempts

_STRAGGLER_WAIT = 0.02
_QUICK_CALL = 0.02


class AsyncSegment:
    """Runs one step's calls from the loop, and gives its records to `emit`.

    A fixed set of runners takes calls from one queue: a task per call would cost more than most
    calls do.
    """

    def __init__(
        self,
        state: BranchState,
        step: Call,
        emit: Callable[[Records], Awaitable[None]],
        route: Route,
    ) -> None:
        self._state, self._step, self._emit, self._route = state, step, emit, route
        self._caller = Caller(step, context := state.context)
        self._running = self._caller.running
        self.concurrency = context.slots
        if isinstance(step, Await):
            self.concurrency = step.options.concurrency or context.policy.concurrency
        grain = step.size or 1
        # Two rounds, or quick calls would run out before the source could refill it.
        weight = max(2 * self.concurrency // grain, 1) * grain * RECORD_WEIGHT
        self.inbox = Inbox(BatchSizer(weight, 0, 0, weight, weight, grain))
        self._queue: deque[tuple[CallSet, int, Any]] = deque()
        self._sets: list[CallSet] = []
        self._runners: set[asyncio.Task[Any]] = set()
        self._variables = copy_context()
        self._spawned = self._unfinished = 0
        self._work, self._hungry, self._progress, self._freed = (Signal() for _ in range(4))
        self._passing_on = anyio.Lock(fast_acquire=True)
        self._fed = self._is_awaited = False
        self._first_results = FirstResults(step.name, is_watching=step.verb == "map")

    async def run(self) -> None:
        async with anyio.create_task_group() as group:
            try:
                group.start_soon(self._feed, group)
                await self._pass_on_results()
            finally:
                # One native cancellation each, and not anyio's repeated one, which would cut
                # short every await in a user's `finally`.
                self._caller.is_stopping = True
                for runner in self._runners:
                    runner.cancel()

    async def room(self) -> int:
        """Wait until more calls could be made at once, and say how many.

        Quick calls get as many again in reserve, or they would spend their time waiting for those.
        """
        figures = self._running.figures
        while True:
            is_quick = figures.seconds < _QUICK_CALL * figures.done and not self._step.options.rates
            waiting = self._unfinished + self.inbox.records // (self._step.size or 1)
            if (room := self.concurrency * (1 + is_quick) - waiting) > 0:
                return room
            self._is_awaited = True
            await self._freed.wait()

    async def _feed(self, group: TaskGroup) -> None:
        while True:
            while len(self._queue) >= self.concurrency:
                await self._hungry.wait()
            await self._state.sink.room_to_work(self._state.branch)
            if not (parts := await self.inbox.take()):
                break
            sets = [CallSet(part, self._step) for part in parts if isinstance(part, Records)]
            self._unfinished += sum(calls.left for calls in sets)
            async with self._passing_on:  # so a full queue downstream holds us back
                for calls in sets:
                    self._enqueue(calls)
            self._progress.notify()
            wanted = len(self._queue) - self._work.notify(len(self._queue))
            for _ in range(min(wanted, self.concurrency - self._spawned)):
                self._spawned += 1
                self._spawn(group)
        self._fed = True
        self._progress.notify()

    def _enqueue(self, calls: CallSet) -> None:
        self._sets.append(calls)
        entries = zip(repeat(calls), count(), calls.arguments.records)
        if not (self._running.ledger and calls.left and self._reuse(calls, self._running.ledger)):
            self._queue.extend(entries)
        elif calls.left:
            self._queue.extend(entry for entry in entries if calls.results[entry[1]] is RUNNING)

    def _reuse(self, calls: CallSet, ledger: Ledger) -> bool:
        """Fill in the results that are stored, and say whether there are any."""
        stored: dict[int, Stored] = {}
        if not isinstance(part := calls.part, CallBatch):
            calls.keys = ledger.keys_for(part.values)
            self._state.journal.note_keys(part, calls.keys)
            stored = ledger.look_up(calls.keys)
        else:
            calls.keys = part.keys
            if part.stored and (call := ledger.look_up_batch(part.keys)):
                stored = {0: call}
        for index, (calls.results[index], increments) in stored.items():
            if increments:
                self._credit(calls.part, calls.arguments, index, list(increments))
        if len(stored) in (0, calls.left):
            self._state.note_calls(calls.inputs(), were_stored=bool(stored))
        else:
            self._state.note_calls(calls.inputs(list(stored)), were_stored=True)
            missing = [index for index in range(calls.left) if index not in stored]
            self._state.note_calls(calls.inputs(missing), were_stored=False)
        calls.left -= len(stored)
        self._unfinished -= len(stored)
        self._running.figures.reused += len(stored)
        self._freed.notify()
        return bool(stored)

    async def _pass_on_results(self) -> None:
        last_sweep = anyio.current_time()
        while self._sets or not self._fed:
            if not self._sets:
                await self._progress.wait()
            elif all(calls.left for calls in self._sets):
                await self._progress.wait_at_most(_STRAGGLER_WAIT)
            if sweep := anyio.current_time() - last_sweep >= _STRAGGLER_WAIT / 2:
                last_sweep = anyio.current_time()
            async with self._passing_on:
                ready = [calls for calls in self._sets if sweep or not calls.left]
                self._sets = [calls for calls in self._sets if calls.left]
                for calls in ready:
                    for part in calls.finished_parts():
                        await self._emit(part)

    async def _runner(self, group: TaskGroup) -> None:
        caller, context = self._caller, self._state.context
        if caller.is_stopping:
            return
        task = asyncio.current_task()
        assert task
        self._runners.add(task)
        increments: counters.Increments = []
        counters.uncommitted.set(increments)
        queue, function, figures = self._queue, caller.function, self._running.figures
        places, first_results = self._running.places, self._first_results
        if (
            not places
            and isinstance(self._step, Await)
            and (context.sharers > 1 or context.is_part)
        ):
            places = context.places
        untouched = copy_context()
        with anyio.CancelScope(shield=True):
            # No call may see the context variables that another one set.
            while not caller.is_stopping and copy_context() == untouched:
                try:
                    if not queue:
                        await self._work.wait()
                        continue
                    if places:
                        await places.acquire(self)
                        if not queue:
                            places.release(self)
                            continue
                except asyncio.CancelledError:
                    break
                calls, index, argument = queue.popleft()
                if not index or not queue:
                    self._hungry.notify()
                is_plain = type(argument) in ATOMS or is_frozen(argument)
                saved = None if is_plain else caller.arguments.save(argument)
                try:
                    if caller.is_unthrottled:  # the hot path: `attempt`, without its coroutine
                        figures.in_flight, started = figures.in_flight + 1, perf_counter()
                        try:
                            result = await function(argument)
                        except Exception as error:
                            caller.failed(error)
                            raise
                        finally:
                            figures.in_flight -= 1
                            figures.seconds += perf_counter() - started
                        figures.done += 1
                    else:
                        result = await caller.attempt(argument)
                except BaseException as error:
                    result = await self._recover(calls, index, error, saved, increments)
                finally:
                    if saved:
                        caller.arguments.release(saved)
                    if places:
                        places.release(self)
                if type(result) is CoroutineType:
                    self._step.refuse_awaitables([result])
                if first_results.is_watching and result is not DROPPED:
                    first_results.see(result, argument)
                if calls.keys and result is not DROPPED and type(result) is not OneByOne:
                    self._store(calls, index, result, increments)
                if increments:
                    self._credit(calls.part, calls.arguments, index, increments)
                calls.results[index] = result
                calls.left -= 1
                self._unfinished -= 1
                if self._is_awaited:
                    self._is_awaited = False
                    self._freed.notify()
                if not calls.left:
                    self._progress.notify()
                    self._hungry.notify()
        self._runners.remove(task)
        if not caller.is_stopping:
            self._spawn(group)

    def _spawn(self, group: TaskGroup) -> None:
        self._variables.run(group.start_soon, self._runner, group)

    def _store(
        self, calls: CallSet, index: int, result: Any, increments: counters.Increments
    ) -> None:
        assert self._running.ledger
        if self._step.size:
            self._running.ledger.store_batch(calls.keys, (result, increments))
            return
        if self._step.verb in ("filter", "for_each"):
            result = self._step.verb == "filter" and bool(result)
        self._running.ledger.store(calls.keys[index], (result, increments))

    async def _recover(
        self,
        calls: CallSet,
        index: int,
        error: BaseException,
        saved: SavedState | None,
        increments: counters.Increments,
    ) -> Any:
        """The result of a call that has failed once, or DROPPED."""
        caller, records = self._caller, calls.records_of(index)
        result = await caller.retry(calls.arguments.records[index], error, saved, increments)
        if not isinstance(result, FailedAttempts):
            return result
        if not may_split(records.records, result.error):
            return await self._blame(records, result, calls.part)
        each = OneByOne([] for _ in records.records)
        for place, record in enumerate(records.records):  # so that only bad records are blamed
            if caller.is_stopping:
                break
            try:
                result = await caller.attempt([record])
            except BaseException as raised:
                result = await caller.retry(
                    [record], raised, saved and saved.of(record), increments
                )
            if isinstance(result, FailedAttempts):
                await self._blame(records.slice(place, place + 1), result, calls.part)
                continue
            each[place] = result
            if calls.keys and self._running.ledger:
                self._running.ledger.store_batch([calls.keys[place]], (result, increments))
            self._credit(calls.part, records, place, increments)
        return each

    async def _blame(self, records: Chunk, failed: FailedAttempts, part: Records) -> Any:
        if self._caller.is_stopping:
            return DROPPED
        self._running.figures.failed += 1
        for index, record in enumerate(records.records):
            origin = records.locate(index)
            self._state.journal.mark_failed(origin[0], part)
            fault = Fault(origin, failed.error, failed.attempts, False, record, self._running.label)
            await self._route.fail(fault, max(part.start, origin[0]))
        return DROPPED

    def _credit(
        self, part: Records, arguments: Chunk, index: int, increments: counters.Increments
    ) -> None:
        totals: Counter[CounterName] = Counter()
        for name, amount in increments:
            totals[name] += amount
        increments.clear()
        number, _ = arguments.locate(index)
        self._state.count(number, totals)
        self._state.journal.count(number, part, totals)
