"""A process pool that survives a dead worker, stops a single call and shares fairly."""

from __future__ import annotations

import asyncio
from collections.abc import Hashable, Sequence
from typing import Any

import anyio

from amr.common.limits import FairSemaphore
from amr.workers import pickling
from amr.workers.executor import Executor, Interrupted, Stopwatch
from amr.workers.job_code import PickledFunction
from amr.workers.process import Worker
from amr.workers.protocol import CALL
from amr.workers.supervisor import Supervisor

_PATIENCE = 0.12  # how long a job with no worker waits behind other jobs' slow calls
_GRACE = 0.1  # a cancelled batch often ends by itself, which is cheaper than a new worker


class ProcessPool(Executor):
    """The executor for worker processes on this machine."""

    def __init__(self, slots: int, supervisor: Supervisor) -> None:
        self.slots = slots
        self._supervisor = supervisor
        self._gate = FairSemaphore(slots)
        self._finished = 0

    @property
    def busy(self) -> int:
        return self._gate.size - self._gate.free

    def warm_up(self, preload: Sequence[str]) -> None:
        self._supervisor.warm(self.slots, preload)

    async def run(self, function: PickledFunction, argument: object, timeout: float | None) -> Any:
        owner = function.job
        await self._wait_for_turn(owner)
        try:
            worker = self._supervisor.borrow()
            try:
                request = worker.request(function, argument)
            except BaseException:
                self._supervisor.give_back(worker)
                raise
            body, *buffers = await self._supervise(worker, request, Stopwatch(timeout))
        finally:
            self._finished += 1
            self._gate.release(owner)
        result, error = pickling.loads(body, buffers)
        if error is not None:
            raise error.unpack()
        return result

    async def _wait_for_turn(self, owner: Hashable) -> None:
        if self._gate.free > 0:
            await self._gate.acquire(owner)
            return
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def lose_patience(finished: int) -> None:
            nonlocal timer
            if finished == self._finished:
                self._gate.overbook()
            timer = loop.call_later(_PATIENCE, lose_patience, self._finished)

        timer = loop.call_later(_PATIENCE, lose_patience, self._finished)
        try:
            await self._gate.acquire(owner)
        finally:
            timer.cancel()

    async def _supervise(
        self, worker: Worker, request: list[pickling.Buffer], stopwatch: Stopwatch
    ) -> list[bytearray]:
        loop = asyncio.get_running_loop()
        # Its own task, so that cancelling us never leaves half a message in the socket.
        exchange = loop.create_task(worker.exchange(request))
        try:
            while not (await asyncio.wait([exchange], timeout=stopwatch.interval))[0]:
                if worker.process.poll() is not None:
                    break  # a child that it forked keeps the socket open
                stopwatch.check(worker.cursor, loop.time())
        except asyncio.CancelledError:
            with anyio.CancelScope(shield=True):
                await asyncio.wait([exchange], timeout=_GRACE)
            raise
        finally:
            reply = exchange.result() if exchange.done() and not exchange.cancelled() else None
            if reply is None:
                await self._dismiss(worker, exchange)
            else:
                self._supervisor.give_back(worker)
        if reply is None:
            raise Interrupted(worker.exit_error(), worker.cursor[CALL])
        return reply

    async def _dismiss(self, worker: Worker, exchange: asyncio.Task[object]) -> None:
        worker.kill()
        exchange.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.wait([exchange])
            await anyio.to_thread.run_sync(self._supervisor.discard, worker)
