"""Users' iterables, pulled lazily on the loop."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterable, Iterator, Sized
from contextlib import asynccontextmanager, contextmanager
from itertools import islice
from typing import Any

import anyio

from amr.common.aio import Signal, wait_out
from amr.common.checks import MIB
from amr.common.read_ahead import ReadAhead, once_through, refuse_table
from amr.common.sizes import weigh
from amr.engine.loop.feed import Feed
from amr.errors import CtrlC, JobError, UsageError
from amr.report import brief, describe

_TURN = 0.002  # seconds that a user's iterator may hold the loop at a time
_FEWEST = 4  # read at once, so that a reused object shows before any is passed on
_MOST_PENDING = 1_000_000


class Inputs:
    """What a user gave to a source. An iterator can be opened once."""

    def __init__(self, source: str, values: Iterable[Any] | AsyncIterable[Any]) -> None:
        if isinstance(values, str | bytes) or not isinstance(values, Iterable | AsyncIterable):
            raise TypeError(
                f"amr.{source} takes an iterable or async iterable, not {type(values).__name__}"
                f"; {_advice_for(values)}"
            )
        refuse_table(values, f"the argument of amr.{source}")
        self.values = values
        self._spent = False

    @property
    def is_async(self) -> bool:
        return isinstance(self.values, AsyncIterable)

    @property
    def is_one_shot(self) -> bool:
        return isinstance(self.values, Iterator | AsyncIterator)

    @asynccontextmanager
    async def open(self, feed: Feed) -> AsyncIterator[Puller]:
        if self._spent:
            raise UsageError(
                "this flow's source is a one-shot iterator, and it has been read already; "
                "pass a list, or build the flow again"
            )
        self._spent = self.is_one_shot
        puller = (_AsyncPuller if self.is_async else Puller)(self.values, feed.goes_to_coroutine)
        feed.unread = puller.unread
        feed.context.when_stopped(puller.stop)
        try:
            yield puller
        finally:
            await puller.close()


class Puller:
    """Reads an iterable on the loop, because it may belong to that thread, as a cursor does."""

    def __init__(self, values: Any, originals: bool) -> None:
        self._values, self._ahead = values, ReadAhead(originals)
        self._iterator: Iterator[Any] | None = None
        self._pulled = 0
        self._ended = self._is_stopped = False

    def stop(self) -> None:
        """Read no more. What has been read is still given."""
        self._is_stopped = True

    async def pull(self, most: int, room: int) -> list[Any] | range:
        """Up to `most` values, or none at the end. It reads ahead only as far as `room` allows."""
        most = min(most, room)
        await anyio.lowlevel.checkpoint()
        if type(self._values) in (range, list, tuple):
            most = 0 if self._is_stopped else most
            some = self._values[self._pulled : self._pulled + most]
            self._pulled += len(some)
            return some if isinstance(some, range | list) else list(some)
        if not (self._ended or self._is_stopped) and len(self._ahead.ready) < most:
            with _as_the_sources_fault():
                self._iterator = self._iterator or once_through(self._values)
                ready, until = len(self._ahead.ready), time.perf_counter() + _TURN
                wanted = min(max(most - ready, _FEWEST), room - ready)
                self._ended = self._ahead.read(self._iterator, wanted, until)
                if self._ended:
                    self._ahead.check()
        self._pulled += len(some := self._ahead.take(most))
        return some

    def unread(self) -> list[Any]:
        """What has not been pulled. A last `...` stands for whatever cannot be listed."""
        if not isinstance(self._values, Sized) or isinstance(self._values, Iterator):
            return [*self._ahead.ready, *[...] * (not self._ended)]
        rest = list(islice(self._values, self._pulled, self._pulled + _MOST_PENDING + 1))  # type: ignore[call-overload]
        return [*rest[:-1], ...] if len(rest) > _MOST_PENDING else rest

    async def close(self) -> None:
        pass


class _AsyncPuller(Puller):
    """Reads an async iterable.

    Reads in a task of its own, so that values can be taken as they are ready, and so that
    stopping cancels the user's generator once and lets its cleanup await.
    """

    def __init__(self, values: Any, originals: bool) -> None:
        super().__init__(values, originals)
        self._wanted = 0
        self._error: BaseException | None = None
        self._arrived, self._taken = Signal(), Signal()
        self._reader = asyncio.get_running_loop().create_task(self._read())
        self._reader.add_done_callback(lambda _: self._arrived.notify())

    async def pull(self, most: int, room: int) -> list[Any]:
        most = min(most, room)
        self._wanted = min(max(_FEWEST, min(most, 4096)), room)
        self._taken.notify()
        while not self._ahead.ready and not self._reader.done():
            await self._arrived.wait()
        if self._error is not None:
            with _as_the_sources_fault():
                raise self._error
        some = self._ahead.take(most)
        self._wanted = min(self._wanted, room - len(some))
        self._taken.notify()
        return some

    def stop(self) -> None:
        if not self._is_stopped:
            self._is_stopped = True
            self._reader.cancel()

    def unread(self) -> list[Any]:
        return [*self._ahead.ready, *[...] * (not self._ended)]

    async def close(self) -> None:
        self.stop()
        await wait_out(self._reader)

    async def _read(self) -> None:
        ahead, weight, heaviest = self._ahead, 0, 8 * MIB
        try:
            iterator = aiter(self._values)
            try:
                while not self._is_stopped:
                    while len(ahead.ready) >= (
                        self._wanted if weight < heaviest else min(self._wanted, 1)
                    ):
                        await self._taken.wait()
                    await ahead.read_one(iterator)
                    if (count := len(ahead.ready)) == 1:
                        self._arrived.notify()
                        weight = 0
                    weight += 0 if count & 3 else 4 * weigh(ahead.ready[-1])
            except StopAsyncIteration:
                self._ended = True
                ahead.check()
            finally:
                if isinstance(iterator, AsyncGenerator):
                    await iterator.aclose()
        except BaseException as error:
            if not (self._is_stopped and isinstance(error, asyncio.CancelledError)):
                self._error = error


@contextmanager
def _as_the_sources_fault() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt as error:
        raise CtrlC from error
    except UsageError:
        raise
    except BaseException as error:
        raise JobError(f"the source iterator failed: {describe(error)}") from error


def as_location(name: object) -> str:
    if isinstance(name, str) or type(name).__name__ == "URL":  # yarl's or httpx's
        return str(name)
    if isinstance(name, os.PathLike):
        return os.fsdecode(name)
    raise UsageError(f"a location is a string or a path, not {brief(name)}")


def _advice_for(value: object) -> str:
    if callable(value):
        return "if it yields the values, call it"
    if hasattr(value, "get_nowait"):
        return "for a queue, pass an async generator that gets from it, and ends at a last None"
    return "for a single value, write [value]"
