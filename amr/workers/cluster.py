"""Runs functions on Dask distributed, which schedules, moves data and recomputes what is lost."""

from __future__ import annotations

import asyncio
import concurrent.futures
import pickle
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import anyio

from amr.errors import JobError, WorkerLostError, missing_extra
from amr.report import describe
from amr.workers import pickling
from amr.workers.dask_worker import SplittingPickler, call, collect, kept, restore, some_of, summary
from amr.workers.executor import Executor, Interrupted, Profile
from amr.workers.job_code import JobCode, PickledFunction, unpicklable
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


@dataclass(eq=False, repr=False)
class _Futures:
    """The Dask futures that one job holds."""

    functions: dict[tuple[int, int], Any]
    alive: weakref.WeakSet[Any]


class Cluster(Executor):
    """The executor for a Dask cluster."""

    profile = Profile(remote=True, batch_seconds=0.5, queued_per_slot=2)

    def __init__(self, client: Any, owned: bool) -> None:
        self._client, self._owned = client, owned
        self._jobs: weakref.WeakKeyDictionary[JobCode, _Futures] = weakref.WeakKeyDictionary()
        self._waiting: set[asyncio.Task[Any]] = set()

    @property
    def busy(self) -> int:
        return min(len(self._waiting), self.slots)

    async def run(self, function: PickledFunction, argument: Any, timeout: float | None) -> Any:
        """Run a function as a Dask task. Dask cannot stop one, so there is no timeout."""
        job, pickled = function.job, function.pickled
        met: pickling.Met = []
        try:
            data, remotes = SplittingPickler.split(argument, Remote, met)
        except Exception as error:
            raise unpicklable("a record", error) from error
        job.note(met)
        futures, submit = self._futures(job), partial(self._submit, job)
        version = function.number, len(job.module_states)
        if version not in futures.functions:  # a task, so that it can be recomputed too
            code = job.module_states, job.surroundings.decimal_context, pickled
            futures.functions[version] = submit(bytes, pickle.dumps(code))
        tickets, inputs = _claims(remotes)
        result = submit(call, futures.functions[version], data, tickets, *inputs)
        reply, sizes = await self._wait(submit(summary, result))

        def remote(index: int) -> Remote:
            place = _Place(result, index, len(sizes))
            return Remote(place, sizes[index], partial(self._fetch, job, place))

        value, failure = restore(reply, remote)
        if failure is not None:
            raise failure.unpack()
        return value

    def bundle(self, job: JobCode, groups: Sequence[Sequence[Remote]]) -> None:
        tickets, inputs = _claims([remote for group in groups for remote in group])
        gathered = self._submit(job, collect, tickets, *inputs)
        start = 0
        for group in groups:
            bundle = self._submit(job, some_of, gathered, start, start := start + len(group))
            for index, remote in enumerate(group):
                place: _Place = remote.handle
                place.future, place.index, place.among = bundle, index, len(group)

    def release(self, job: JobCode) -> None:
        """Let go of a job's futures.

        Not by `Client.cancel`: a task that is already released fails an assertion in the
        scheduler, which then drops the client, and with it every other job.
        """
        super().release(job)
        if (futures := self._jobs.pop(job, None)) and self._client.status == "running":
            for future in list(futures.alive):
                future.release()

    async def close(self) -> None:
        with anyio.CancelScope(shield=True):
            if self._waiting:  # the last fetches of cancelled jobs
                await asyncio.wait(self._waiting, timeout=5)
            for waiting in self._waiting:
                waiting.cancel()
            if self._owned:
                await self._client.close()

    def _futures(self, job: JobCode) -> _Futures:
        return self._jobs.setdefault(job, _Futures({}, weakref.WeakSet()))

    def _submit(self, job: JobCode, function: Any, *arguments: Any) -> Any:
        future = self._client.submit(function, *arguments, pure=False)
        self._futures(job).alive.add(future)
        return future

    def _forget(self, waiting: asyncio.Task[Any]) -> None:
        self._waiting.discard(waiting)
        if not waiting.cancelled():
            waiting.exception()  # or asyncio logs it, if its job was cancelled

    async def _fetch(self, job: JobCode, place: _Place) -> Any:
        return await self._wait(self._submit(job, kept, place.future, place.index, place.among))

    async def _wait(self, future: Any) -> Any:
        async def result() -> Any:
            return await future

        # In a task of its own, so that Dask's cancellations and ours cannot be confused.
        self._waiting.add(waiting := asyncio.ensure_future(result()))
        waiting.add_done_callback(self._forget)
        try:
            await asyncio.wait([waiting])
        finally:
            # Dask fetches finished results in shared requests, so one job may not cancel those.
            if not future.done():
                waiting.cancel()
        try:
            return waiting.result()
        except distributed.KilledWorker:
            raise Interrupted(WorkerLostError("it killed one Dask worker after another")) from None
        except ModuleNotFoundError as error:
            raise JobError(f"the cluster's workers need amr and your modules: {error}") from error
        except (asyncio.CancelledError, concurrent.futures.CancelledError):
            raise JobError("lost the connection to the Dask scheduler") from None


@dataclass(eq=False, repr=False)
class _Place:
    """Where a remote value is: among those that a future's result keeps."""

    future: Any
    index: int
    among: int


def _claims(remotes: Sequence[Remote]) -> tuple[bytes, list[Any]]:
    """Tickets for these values, and the futures that hold them. Dask would search a plain list."""
    places: list[_Place] = [remote.handle for remote in remotes]
    futures = {place.future.key: place.future for place in places}
    numbers = {key: number for number, key in enumerate(futures)}
    tickets = [(numbers[place.future.key], place.index, place.among) for place in places]
    return pickle.dumps(tickets), list(futures.values())
