"""A segment that runs in workers: it takes batches, supervises each attempt and passes it on."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import replace

import anyio

from amr.common.aio import Signal
from amr.common.checks import KIB, MIB
from amr.engine.loop.branch import BranchState, Route
from amr.engine.loop.failures import log
from amr.engine.loop.inbox import BatchSizer, Inbox
from amr.engine.task.calls import Call
from amr.engine.task.finishing import Finish, deferred_parts
from amr.engine.task.parts import Part
from amr.engine.task.program import Program, TaskInput
from amr.engine.task.reducer import Reducer
from amr.engine.task.steps import QUICK_CALL, Apply
from amr.engine.task.task import Allotment, FailedAttempts, Output, Step, TaskResult
from amr.report import StepReport, describe
from amr.workers.executor import Interrupted
from amr.workers.protocol import UNSTARTED, UNTRACKED

_LONG_BATCH, _LONG_QUICK_BATCH = 0.5, 1.5
_PROBE_WAIT = 0.003
_PATIENT_LINGER = 0.15  # fuller batches combine more, but a deadline would find more unfinished
# Batches are this small at first, or when calls are slow. Then saving arguments costs little.
_SMALL_BATCH, _SAVED_CALLS = 128 * KIB, 2000


class WorkerSegment:
    """Runs neighbouring plain steps and their `sink`, and gives each batch's output to `emit`."""

    def __init__(
        self,
        state: BranchState,
        steps: Sequence[Step],
        sink: Reducer,
        emit: Callable[[Output], Awaitable[None]],
        is_last: bool,
        route: Route,
        key: Hashable,
        defers_failures: bool = False,
    ) -> None:
        self._route = route
        running = {
            step: state.context.running_step(step) for step in steps if isinstance(step, Apply)
        }
        self._figures = {step.label: step.figures for step in running.values()}
        steps = [replace(s, label=running[s].label) if isinstance(s, Apply) else s for s in steps]
        self._state, self._context, self._emit = state, state.context, emit
        context, recorder, stores = state.context, state.journal.recorder, state.journal.stores
        self._builtin = sink.builtin and all(step.builtin for step in steps)
        settings = replace(
            context.settings_for(sink, self._builtin),
            skip_errors=context.policy.skip_errors or defers_failures,
            branch=state.branch,
            is_last=is_last,
            separate_inputs=stores,
            copy_input=not (self._builtin or context.profile.pickles),
        )
        program = Program(tuple(steps), sink, settings, recorder if is_last else None)
        self._program = context.prepare(program, self._builtin, key)
        self._wants_long_batches = sink.wants_long_batches
        self._saves_arguments = False
        # A kill loses all that later steps have done for a batch, unless they have done it all.
        self._paced_by_later_steps = stores and not is_last
        self.inbox = Inbox(self._sizer_for(steps))

    def _sizer_for(self, steps: Sequence[Step]) -> BatchSizer:
        context = self._context
        most = max(min(context.resources.memory // 16 // context.slots, 16 * MIB), KIB)
        if self._builtin and not self._paced_by_later_steps:
            sizer = BatchSizer.for_builtins(most)
        else:
            first = next((step for step in steps if not isinstance(step, Finish)), None)
            grain = first.size if isinstance(first, Call) else None
            sizer = BatchSizer.for_user_code(most, grain or 1)
        if self._builtin and self._wants_long_batches and not context.policy.deadline:
            sizer.linger = _PATIENT_LINGER
        if context.profile.batch_seconds:
            sizer.seconds, sizer.most = context.profile.batch_seconds, 32 * MIB
        return sizer

    async def room(self) -> int:
        """Its inbox holds the source back."""
        return sys.maxsize

    async def run(self) -> None:
        slots = self._context.slots
        size = self._context.profile.queued_per_slot * slots
        lanes, freed = anyio.Semaphore(size, fast_acquire=True), Signal()

        is_probe = not self._builtin

        async def process(parts: list[Part]) -> None:
            await self._process(parts)
            lanes.release()
            freed.notify()

        async with anyio.create_task_group() as attempts:
            while True:
                await lanes.acquire()
                await self._state.sink.room_to_work(self._state.branch)
                if parts := await self.inbox.take(slots):
                    attempts.start_soon(process, parts)
                    if is_probe:  # if it is quick, one batch can take the rest
                        await freed.wait_at_most(_PROBE_WAIT)
                    is_probe = False
                    continue
                lanes.release()
                if lanes.value == size:
                    return
                await freed.wait()  # a batch that is still running may defer some of its records

    async def _process(self, parts: list[Part]) -> None:
        await self._state.journal.before(parts)
        if not (result := await self._run_to_a_result(parts)):
            return
        state, context = self._state, self._context
        for output in result.outputs:
            for _, block in output.blocks:
                context.hold(block)
        for label, figures in result.steps.items():
            _add_up(self._figures[label], figures)
        await state.record(result, self._route, min(part.start for part in parts))
        await state.journal.after(parts, result, from_source=self.inbox is state.inbox)
        for deferred in reversed(result.deferred):
            state.keep_until_whole(int(deferred.span[0]), context.hold(deferred.block))
            self.inbox.put_back(list(deferred_parts(deferred)))
            self.inbox.sizer.start_again()
        started = anyio.current_time()
        for output in result.outputs:
            await self._emit(output)
        self._adapt(sum(part.weight for part in parts), result, anyio.current_time() - started)

    async def _run_to_a_result(self, parts: list[Part]) -> TaskResult | None:
        """Run a batch, with retries. None if its parts were put back or failed instead.

        A call that takes its worker along is known by its number, so the next run of the batch
        retries or drops that call alone. An untracked one is known when it does so again.
        """
        failures: dict[int, FailedAttempts] = {}
        unexplained, policy = 0, self._context.policy.retry.for_lost_workers()
        untracked = 0
        while True:
            try:
                async with self._state.around_attempts(parts):
                    result = await self._attempt(
                        parts, failures, is_rerun=bool(failures or unexplained)
                    )
                if not result.unsaved_failure:
                    return result
                self._saves_arguments = True
                call, error = result.unsaved_failure[0], result.unsaved_failure[1].unpack()
            except Interrupted as lost:
                call, error = lost.call, lost.error
            log.info("running a batch again: %s", describe(error))
            if call >= 0:
                before = failures[call].attempts if call in failures else untracked
                failures[call], untracked = FailedAttempts(before + 1, error), 0
                continue
            untracked = int(call == UNTRACKED)
            unexplained += 1
            if len(parts) > 1 and unexplained > 1 and call != UNSTARTED:
                await self._process(parts[: len(parts) // 2])
                await self._process(parts[len(parts) // 2 :])
                return None
            if policy.delay(error, unexplained) is None:
                for part in parts:
                    await self._state.blame(part, error, unexplained, self._route)
                return None
            self._context.report.retries += 1

    async def _attempt(
        self, parts: list[Part], failures: dict[int, FailedAttempts], is_rerun: bool
    ) -> TaskResult:
        context, weight = self._context, sum(part.weight for part in parts)
        executor, folder = context.place(self._builtin, weight, self._state.first_stage)
        saved_calls = _SAVED_CALLS if weight < _SMALL_BATCH else 0
        if is_rerun or self._saves_arguments:
            saved_calls = sys.maxsize
        is_recorded = self._state.journal.is_recording
        given = TaskInput(
            parts, Allotment(context.allowance(), folder, failures, saved_calls, is_recorded)
        )
        for figures in self._figures.values():
            figures.in_flight += 1
        try:
            result: TaskResult = await executor.run(self._program, given, context.policy.timeout)
        finally:
            for figures in self._figures.values():
                figures.in_flight -= 1
        return result

    def _adapt(self, weight: int, result: TaskResult, waited: float) -> None:
        sizer, context = self.inbox.sizer, self._context
        if self._paced_by_later_steps:
            sizer.observe(weight, result.seconds + waited)
        elif not result.deferred:
            # Longer batches combine more before the shuffle, but would keep other jobs waiting.
            stretch = self._wants_long_batches and context.resources.jobs == 1
            are_quick = result.slowest_calls < QUICK_CALL
            is_cheap_to_lose = are_quick and not (
                context.policy.deadline or context.is_checkpointed
            )
            longest = _LONG_QUICK_BATCH if is_cheap_to_lose else _LONG_BATCH
            seconds = result.seconds * (sizer.seconds / longest if stretch else 1)
            # A function's first call is slower than the rest.
            sizer.observe(weight, seconds, trivial=result.slowest_calls < 3 * QUICK_CALL)


def _add_up(total: StepReport, more: StepReport) -> None:
    total.done += more.done
    total.failed += more.failed
    total.retried += more.retried
    total.seconds += more.seconds
