"""Users' iterables, pulled lazily, and `amr.items`."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterable, Iterator, Sized
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

import anyio

from amr.engine.inbox import Signal
from amr.engine.intake import Intake
from amr.engine.parts import Records
from amr.errors import JobError, UsageError, describe
from amr.tasks import wait_out

_TURN = 0.004  # seconds that a user's iterator may hold the loop at a time
_MOST_PENDING = 1_000_000


class Inputs:
    def __init__(self, source: str, values: Iterable[Any] | AsyncIterable[Any]) -> None:
        if isinstance(values, str | bytes) or not isinstance(values, Iterable | AsyncIterable):
            raise TypeError(
                f"amr.{source} takes an iterable or async iterable, not {type(values).__name__}"
                "; for a single value, write [value]"
            )
        self.values = values
        self._spent = False

    @asynccontextmanager
    async def open(self, intake: Intake) -> AsyncIterator[Puller]:
        if self._spent:
            raise UsageError(
                "this flow's source is a one-shot iterator, and it has been read already; "
                "pass a list, or build the flow again"
            )
        self._spent = isinstance(self.values, Iterator | AsyncIterator)
        is_async = isinstance(self.values, AsyncIterable)
        puller = (_AsyncPuller if is_async else Puller)(self.values)
        intake.unread = puller.unread
        try:
            yield puller
        finally:
            await puller.close()


class Puller:
    """It runs on the loop, because an iterator may belong to its thread, as a cursor does."""

    def __init__(self, values: Any) -> None:
        self._values = values
        self._iterator: Any = None
        self._pulled = 0
        self._affordable = 1

    async def pull(self, most: int) -> list[Any] | range:
        """Some values, or none at the end."""
        await anyio.lowlevel.checkpoint()
        if type(self._values) in (range, list, tuple):
            some = self._values[self._pulled : self._pulled + most]
            self._pulled += len(some)
            return some if isinstance(some, range | list) else list(some)
        started = time.perf_counter()
        try:
            self._iterator = self._iterator or iter(self._values)
            some = list(islice(self._iterator, min(most, self._affordable)))
        except (Exception, SystemExit) as error:
            raise _source_failed(error) from error
        quick = time.perf_counter() - started < _TURN / 2
        self._affordable = 2 * len(some) if quick else len(some) // 2 + 1
        self._pulled += len(some)
        return some

    def unread(self) -> list[Any]:
        if not isinstance(self._values, Sized) or isinstance(self._values, Iterator):
            return [...]
        rest = list(islice(self._values, self._pulled, self._pulled + _MOST_PENDING + 1))  # type: ignore[call-overload]
        return [*rest[:-1], ...] if len(rest) > _MOST_PENDING else rest

    async def close(self) -> None:
        pass


class _AsyncPuller(Puller):
    """Its own task reads, so that values can be taken as they are ready, and so that stopping
    cancels the user's generator once and lets its cleanup await."""

    def __init__(self, values: Any) -> None:
        super().__init__(values)
        self._ready: list[Any] = []
        self._wanted = 1
        self._error: BaseException | None = None
        self._arrived, self._taken = Signal(), Signal()
        self._reader = asyncio.get_running_loop().create_task(self._read())
        self._reader.add_done_callback(lambda _: self._arrived.notify())

    async def pull(self, most: int) -> list[Any]:
        self._wanted = min(most, 4096)
        while not self._ready and not self._reader.done():
            await self._arrived.wait()
        if self._error is not None:
            raise _source_failed(self._error) from self._error
        some, self._ready = self._ready[:most], self._ready[most:]
        self._taken.notify()
        return some

    def unread(self) -> list[Any]:
        return [*self._ready, ...]

    async def close(self) -> None:
        self._reader.cancel()
        await wait_out(self._reader)

    async def _read(self) -> None:
        try:
            iterator = aiter(self._values)
            try:
                async for value in iterator:
                    self._ready.append(value)
                    if len(self._ready) == 1:
                        self._arrived.notify()
                    while len(self._ready) >= self._wanted:
                        await self._taken.wait()
            finally:
                if isinstance(iterator, AsyncGenerator):
                    await iterator.aclose()
        except BaseException as error:
            self._error = error


def _source_failed(error: BaseException) -> JobError:
    return JobError(f"the source iterator failed: {describe(error)}")


@dataclass(frozen=True)
class Items:
    inputs: Inputs
    yields_records = True

    async def feed(self, intake: Intake) -> None:
        pace, each, wanted = intake.inbox.pace, 1, 1
        async with self.inputs.open(intake) as puller:
            while values := await puller.pull(min(wanted, await intake.room())):
                first = intake.admit(values[:])  # a copy, since the part's list may grow
                part = Records.of(first, first + len(values), values)
                each = part.weight // len(values)
                await (_put_new(part, intake) if intake.journal else intake.put(part))
                # Enough for a batch, without trusting a few values to show how large the rest are.
                wanted = max(min(pace.weight // each + 1, 16 * intake.ledger.admitted), pace.grain)


async def _put_new(part: Records, intake: Intake) -> None:
    """With a checkpoint, an item is known by its value."""
    journal = intake.journal
    assert journal
    for number, value in enumerate(part.values, int(part.start)):
        if await journal.resume(number, journal.key(value), version=""):
            await intake.put(Records.of(number, number + 1, [value]))
