"""A process pool that survives a dead worker, stops a single call and shares fairly."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import Hashable
from typing import Any

import anyio

from amr.fairness import FairGate
from amr.workers import pickling
from amr.workers.executor import Interrupted, Shipment, Stopwatch, Surroundings, surroundings
from amr.workers.nursery import Nursery
from amr.workers.process import Worker
from amr.workers.protocol import CALL, PULSE

_PATIENCE = 0.12  # how long a job with no worker waits behind other jobs' slow calls
_GRACE = 0.1  # a cancelled batch often ends by itself, which is cheaper than a new worker


class ProcessPool:
    def __init__(self, slots: int, nursery: Nursery) -> None:
        self.slots = slots
        self._nursery = nursery
        self._gate = FairGate(slots)
        self._finished = 0
        self._surroundings: weakref.WeakKeyDictionary[Hashable, Surroundings]
        self._surroundings = weakref.WeakKeyDictionary()

    async def run(
        self, shipment: Shipment, argument: Any, owner: Hashable, timeout: float | None
    ) -> Any:
        if owner not in self._surroundings:
            self._surroundings[owner] = surroundings()
        await self._wait_for_turn(owner)
        try:
            worker = self._nursery.borrow()
            try:
                request = worker.request(shipment, self._surroundings[owner], argument)
            except BaseException:
                self._nursery.give_back(worker)
                raise
            body, *buffers = await self._supervise(worker, request, Stopwatch(timeout))
        finally:
            self._finished += 1
            self._gate.release(owner)
        result, error = pickling.loads(body, buffers)
        if error:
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
                stopwatch.check(worker.cursor[CALL], worker.cursor[PULSE], loop.time())
        except asyncio.CancelledError:
            with anyio.CancelScope(shield=True):
                await asyncio.wait([exchange], timeout=_GRACE)
            raise
        finally:
            reply = exchange.result() if exchange.done() and not exchange.cancelled() else None
            if reply is None:
                await self._dismiss(worker, exchange)
            else:
                self._nursery.give_back(worker)
        if reply is None:
            raise Interrupted(worker.obituary(), worker.cursor[CALL])
        return reply

    async def _dismiss(self, worker: Worker, exchange: asyncio.Task[Any]) -> None:
        worker.kill()
        exchange.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.wait([exchange])
            await anyio.to_thread.run_sync(self._nursery.bury, worker)
