"""A segment that runs in workers: it takes batches, supervises each attempt and passes it on."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence

import anyio

from amr.checks import KIB, MIB
from amr.engine.context import log
from amr.engine.inbox import Inbox, Pace
from amr.engine.intake import Intake
from amr.engine.parts import Part
from amr.engine.reducers.base import Reducer, Reduction
from amr.engine.steps import Call
from amr.engine.task import Assignment, Loss, Outcome, Output, Step
from amr.workers.executor import Interrupted, Shipment
from amr.workers.protocol import UNSTARTED

FREE_LOSSES = 3
"""Lost workers that cost no input a retry, because no user's function was running."""
_LONG_BATCH = 0.5
_PATIENT_LINGER = 0.15  # fuller batches combine more, but a deadline would find more unfinished
_TRIVIAL_CALL = 10e-6


class Computing:
    def __init__(
        self,
        intake: Intake,
        steps: Sequence[Step],
        sink: Reducer,
        emit: Callable[[Output], Awaitable[None]],
        is_last: bool,
    ) -> None:
        self._intake, self._context, self._emit = intake, intake.context, emit
        context = intake.context
        program = context.program(steps, sink, intake.branch, is_last, bool(intake.journal))
        self._shipment = Shipment(program)
        self._wants_long_batches = sink.wants_long_batches
        self._builtin = sink.builtin and all(step.builtin for step in steps)
        most = max(min(context.resources.memory // 16 // context.slots, 16 * MIB), KIB)
        # A kill loses all that later steps have done for a batch, unless they have done it all.
        self._paced_by_later_steps = bool(intake.journal) and not is_last
        if self._builtin and not self._paced_by_later_steps:
            self.inbox = Inbox(Pace.for_builtins(most))
        else:
            grain = steps[0].size if steps and isinstance(steps[0], Call) else None
            self.inbox = Inbox(Pace.for_user_code(min(most, 8 * MIB), grain or 1))
            if context.resources.executor is not context.resources.thread:
                _ = self._shipment.pickled  # misuse fails at once, at every input size

        if self._builtin and self._wants_long_batches and not context.policy.deadline:
            self.inbox.pace.linger = _PATIENT_LINGER
        if context.resources.cluster:  # a round trip there costs tens of milliseconds
            self.inbox.pace.seconds, self.inbox.pace.most = 0.5, 32 * MIB

    async def run(self) -> None:
        queued = 2 if self._context.resources.cluster else 1  # so that no worker waits for us
        lanes = anyio.Semaphore(queued * self._context.slots, fast_acquire=True)

        async def process(parts: list[Part]) -> None:
            await self._process(parts)
            lanes.release()

        async with anyio.create_task_group() as attempts:
            while True:
                await lanes.acquire()
                await self._intake.sink.room_to_work(self._intake.branch)
                if not (parts := await self.inbox.take(self._context.slots)):
                    return
                attempts.start_soon(process, parts)

    async def _process(self, parts: list[Part]) -> None:
        """Run a batch until it has an outcome. A call that takes its worker along is known by its
        number, so the next run of the batch retries or drops that call alone."""
        context, intake = self._context, self._intake
        losses: dict[int, Loss] = {}
        unexplained = 0
        if intake.journal:
            await intake.journal.prepare(parts)
        while True:
            try:
                async with intake.around_attempts(parts):
                    outcome = await self._attempt(parts, losses)
                break
            except Interrupted as lost:
                error, call = lost.error, lost.call
            log.info("running a batch again: %s", error)
            if call >= 0:
                losses[call] = Loss(losses[call].attempts + 1 if call in losses else 1, error)
                continue
            unexplained += 1
            if len(parts) > 1 and unexplained > 1 and call != UNSTARTED:
                await self._process(parts[: len(parts) // 2])
                await self._process(parts[len(parts) // 2 :])
                return
            if unexplained > max(context.policy.retries, FREE_LOSSES):
                for part in parts:
                    intake.blame(part, error, unexplained)
                    await intake.commit([(part.start, part.end)], [])
                return
            context.report.retries += 1
        intake.record(outcome)
        for output in outcome.outputs:
            for _, block in output.blocks:
                context.hold(block)
        if intake.journal:
            await intake.journal.note(parts, outcome, from_source=self.inbox is intake.inbox)
        started = anyio.current_time()
        for output in outcome.outputs:
            await self._emit(output)
        self._adapt(sum(part.weight for part in parts), outcome, anyio.current_time() - started)

    def _adapt(self, weight: int, outcome: Outcome, waited: float) -> None:
        if self._paced_by_later_steps:
            self.inbox.pace.observe(weight, outcome.seconds + waited)
            return
        # Longer batches combine more before the shuffle, but would keep other jobs waiting.
        stretch = self._wants_long_batches and self._context.resources.jobs == 1
        seconds = outcome.seconds * (self.inbox.pace.seconds / _LONG_BATCH if stretch else 1)
        self.inbox.pace.observe(weight, seconds, trivial=outcome.slowest_calls < _TRIVIAL_CALL)

    async def _attempt(self, parts: list[Part], losses: dict[int, Loss]) -> Outcome:
        context = self._context
        builtin = self._builtin and all(
            part.reducer.builtin for part in parts if isinstance(part, Reduction)
        )
        weight = sum(part.weight for part in parts)
        executor, folder = context.place(builtin, weight, self._intake.first_stage)
        assignment = Assignment(parts, context.allowance(), folder, losses)
        outcome: Outcome = await executor.run(
            self._shipment, assignment, context, context.policy.timeout
        )
        return outcome
