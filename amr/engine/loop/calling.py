"""One call of a step on the loop, from its first attempt to its result or its failure."""

from __future__ import annotations

import asyncio
import math
import sys
from collections.abc import AsyncIterable, Awaitable, Callable
from contextlib import suppress
from time import perf_counter
from typing import Any

from amr.common import checks
from amr.common.copying import Copier, SavedArguments, SavedState
from amr.common.pace import Ticket
from amr.common.read_ahead import ReadAhead
from amr.common.retry import Attempts, error_to_report
from amr.common.service_errors import answer_in
from amr.common.throttle import Charge
from amr.engine.loop.context import Context
from amr.engine.loop.failures import log
from amr.engine.loop.stage import Await
from amr.engine.task import counters
from amr.engine.task.calls import COLLECTIONS, Call
from amr.engine.task.program import OneCall
from amr.engine.task.reducer import Collect
from amr.engine.task.task import FailedAttempts
from amr.errors import CtrlC, InputError
from amr.report import describe
from amr.workers import logs
from amr.workers.executor import Interrupted, timed_out

Function = Callable[[Any], Awaitable[Any]]

_CALM = 2000  # calls without a refusal, after which quick calls are spared the throttle's counting


class Caller:
    """Makes one step's attempts: in turn, within `timeout`, and again if they fail."""

    def __init__(self, step: Call, context: Context) -> None:
        self._step, self._context = step, context
        self.running = context.running_step(step)
        self.arguments = SavedArguments(calls_overlap=True)
        self.is_stopping = False
        self.function = _as_function(step, context)

    @property
    def is_unthrottled(self) -> bool:
        """Whether a first attempt may just call `function`, and report to `failed`."""
        return self.running.calm_calls >= _CALM and not self._step.options.rates

    async def attempt(self, argument: object, refusals: int = 0) -> Any:
        running, figures = self.running, self.running.figures
        ticket = await running.throttle.enter(self, refusals, self._charges(argument))
        figures.in_flight, started = figures.in_flight + 1, perf_counter()
        try:
            result = await self.function(argument)
        except Exception as error:
            self.failed(error, ticket)
            raise
        finally:
            figures.in_flight -= 1
            figures.seconds += perf_counter() - started
        running.throttle.serve(ticket)
        running.calm_calls += running.throttle.is_idle
        figures.done += 1
        return result

    def failed(self, error: BaseException, ticket: Ticket | None = None) -> None:
        """If the service wants fewer calls, it gets them from the whole step."""
        throttle = self.running.throttle
        if not (answer := answer_in(error)) or answer.is_final:
            if ticket:
                throttle.serve(ticket)
            return
        throttle.pause(answer.wait)
        if answer.wait or answer.means_slow_down:
            self.running.calm_calls = 0
        if ticket and answer.means_slow_down:
            throttle.refuse(ticket)

    async def retry(
        self,
        argument: object,
        error: BaseException,
        saved: SavedState | None,
        increments: counters.Increments,
    ) -> Any:
        """The result of a later attempt, or else `FailedAttempts`."""
        running, attempts, latest = self.running, Attempts(), error
        while True:
            increments.clear()
            if isinstance(latest, KeyboardInterrupt):
                raise CtrlC from latest
            if self.is_stopping:
                return FailedAttempts(attempts.made + 1, error)
            answer = answer_in(latest)
            served = running.figures.done if answer and answer.means_slow_down else None
            delay = attempts.delay(running.retry, latest, served)
            if delay is None or (saved and saved.iterators):
                self._restore(saved)
                return FailedAttempts(attempts.made, error)
            try:
                log.debug("retrying %s after %r", self._step.name, describe(latest))
                self._context.report.retries += 1
                running.figures.retried += 1
                await asyncio.sleep(0 if answer and answer.wait else delay)
                self._restore(saved)  # only now have other calls shown what they share with it
                return await self.attempt(argument, attempts.refusals)
            except BaseException as raised:
                error, latest = error_to_report(error, raised), raised

    def _restore(self, saved: SavedState | None) -> None:
        if saved:
            self.arguments.restore(saved)

    def _charges(self, argument: Any) -> list[Charge]:
        try:
            seen = argument[1] if self._step.takes_values else argument
            return [
                (rate, checks.positive("a cost", rate.cost(seen), or_zero=True) if rate.cost else 1)
                for rate in self._step.options.rates
            ]
        except Exception as error:
            raise InputError(f"its cost cannot be worked out: {describe(error)}") from error


def _as_function(step: Call, context: Context) -> Function:
    if not isinstance(step, Await):
        return _in_a_worker(step, context)
    function = _collecting(step) if step.expands else step.function
    timeout = step.options.timeout or context.policy.timeout
    return _with_timeout(function, timeout) if timeout else function


def _collecting(step: Call) -> Function:
    async def collect(argument: object) -> list[Any]:
        """All that one call of `flat_map` or `map_batches` gives."""
        result = step.invoke(argument)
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
            records.read(step.iterate(result), sys.maxsize, math.inf)
        records.check()
        return records.ready

    return collect


def _with_timeout(function: Function, seconds: float) -> Function:
    async def call(argument: object) -> Any:
        try:
            async with asyncio.timeout(seconds) as limit:
                return await function(argument)
        except TimeoutError as error:
            if limit.expired():
                raise timed_out(seconds) from error
            raise

    return call


def _in_a_worker(step: Call, context: Context) -> Function:
    """A `def`, called from the loop so that each call can be stored."""
    settings = context.settings_for(Collect(), builtin=False)
    program = context.prepare(OneCall(step, settings), False, step)

    async def call(batch: list[object]) -> list[object]:
        executor, _ = context.place(False, 0, first_stage=False)
        given = batch if context.profile.pickles else list(map(Copier().copy, batch))
        try:
            records, increments, result = await executor.run(program, given, context.policy.timeout)
        except Interrupted as lost:
            raise lost.error from None
        logs.replay(result.log_entries)
        counters.uncommitted.get().extend(increments)
        return list(records)

    return call
