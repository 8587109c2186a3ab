"""Runs functions on Dask distributed, which schedules, moves data and recomputes what is lost."""

from __future__ import annotations

import asyncio
import concurrent.futures
import weakref
from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

import anyio

from amr.errors import JobError, WorkerLostError, describe, missing_extra
from amr.workers.executor import Interrupted, Shipment, unpicklable
from amr.workers.far_side import Keeper, Ticket, bulky, call, restore, summary
from amr.workers.remote import Remote

try:
    import distributed
except ImportError:
    raise missing_extra("a cluster", "dask") from None

CONNECT_SECONDS = 10


async def connect(target: Any) -> Cluster:
    owned = isinstance(target, str)
    if not owned and not (isinstance(target, distributed.Client) and target.asynchronous):
        raise TypeError("cluster takes an address, or a distributed.Client(asynchronous=True)")
    client, name = target, target if owned else "the cluster"
    try:
        if owned:
            client = distributed.Client(
                target, asynchronous=True, set_as_default=False, timeout=CONNECT_SECONDS
            )
        await client
    except (OSError, ValueError) as error:
        raise JobError(f"cannot reach the Dask scheduler at {name}: {describe(error)}") from error
    cluster = Cluster(client, owned)
    try:
        with anyio.move_on_after(CONNECT_SECONDS):
            while not (threads := await client.nthreads()):  # noqa: ASYNC110
                await anyio.sleep(0.1)
            cluster.slots = sum(threads.values())
            return cluster
        raise JobError(f"the Dask scheduler at {name} has no workers")
    except BaseException:
        await cluster.close()
        raise


@dataclass
class _Futures:
    """One job's."""

    functions: dict[int, Any]
    alive: weakref.WeakSet[Any]


class Cluster:
    slots = 1

    def __init__(self, client: Any, owned: bool) -> None:
        self._client, self._owned = client, owned
        self._jobs: weakref.WeakKeyDictionary[Hashable, _Futures] = weakref.WeakKeyDictionary()

    async def run(
        self, shipment: Shipment, argument: Any, owner: Hashable, timeout: float | None
    ) -> Any:
        """Dask cannot stop a running task, so there is no timeout."""
        futures = self._jobs.setdefault(owner, _Futures({}, weakref.WeakSet()))

        def submit(function: Any, *arguments: Any) -> Any:
            futures.alive.add(future := self._client.submit(function, *arguments, pure=False))
            return future

        if shipment.number not in futures.functions:  # a task, so that it can be recomputed too
            futures.functions[shipment.number] = submit(bytes, shipment.pickled)
        try:
            data, remotes = Keeper.dumps(argument, Remote)
        except Exception as error:
            raise unpicklable("a record", error) from error
        tickets = [remote.handle.ticket for remote in remotes]
        inputs = [remote.handle.future for remote in remotes]
        result = submit(call, futures.functions[shipment.number], data, tickets, *inputs)
        reply, sizes = await self._wait(submit(summary, result))

        def remote(index: int) -> Remote:
            place = _Place(result, Ticket(index, len(sizes)))
            if len(sizes) > 1:  # on its own, it moves only to where it is needed
                place = _Place(submit(bulky, place.ticket, result), None)
            return Remote(place, sizes[index], partial(self._fetch, place))

        value, failure = restore(reply, remote)
        if failure:
            raise failure.unpack()
        return value

    async def release(self, owner: Hashable) -> None:
        if (futures := self._jobs.pop(owner, None)) and self._client.status == "running":
            with anyio.move_on_after(2, shield=True):
                await self._client.cancel(list(futures.alive), force=True)

    async def close(self) -> None:
        if self._owned:
            with anyio.CancelScope(shield=True):
                await self._client.close()

    async def _fetch(self, place: _Place) -> Any:
        return await self._wait(self._client.submit(bulky, place.ticket, place.future, pure=False))

    async def _wait(self, future: Any) -> Any:
        async def result() -> Any:
            return await future

        # In a task of its own, so that Dask's cancellations and ours cannot be confused.
        waiting = asyncio.ensure_future(result())
        try:
            await asyncio.wait([waiting])
        finally:
            if not waiting.cancel() and not waiting.cancelled():
                waiting.exception()  # or asyncio logs it, if we were cancelled just as it failed
        try:
            return waiting.result()
        except distributed.KilledWorker:
            raise Interrupted(WorkerLostError("it killed one Dask worker after another")) from None
        except ModuleNotFoundError as error:
            raise JobError(f"the cluster's workers need amr and your modules: {error}") from error
        except (asyncio.CancelledError, concurrent.futures.CancelledError):
            raise JobError("lost the connection to the Dask scheduler") from None


@dataclass(frozen=True)
class _Place:
    future: Any
    ticket: Ticket | None
