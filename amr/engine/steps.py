"""Users' functions as steps. Each call is an attempt of its own, retried and blamed alone."""

from __future__ import annotations

import time
from bisect import bisect_right
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain, compress, islice
from typing import Any, Literal

from amr.engine.blocks import Block, write_block
from amr.engine.parts import (
    CHUNK_BYTES,
    CHUNK_RECORDS,
    Chunk,
    Origin,
    each_input,
    in_lists,
    regroup,
    weigh,
    weigh_one,
)
from amr.engine.task import Loss, Task
from amr.errors import DiskFullError, InputError, UsageError
from amr.workers.protocol import CALL, UNTIMED

Verb = Literal["map", "filter", "flat_map", "map_batches"]

DROPPED: Any = object()
"""The result of a call that failed for good."""
_FEW = 256


@dataclass(frozen=True)
class Call:
    """A user's function, and what its results mean."""

    verb: Verb
    function: Callable[[Any], Any]
    name: str
    size: int | None = None
    """The most records in one call of `map_batches`."""
    builtin = False

    @property
    def expands(self) -> bool:
        return self.verb in ("flat_map", "map_batches")

    def arguments(self, chunk: Chunk) -> Chunk:
        """One record for each call."""
        if self.verb != "map_batches":
            return chunk
        records, locate = chunk
        size = self.size or len(records) or 1
        batches = [list(records[at : at + size]) for at in range(0, len(records), size)]
        return Chunk(batches, lambda index: locate(index * size))

    def invoke(self, argument: Any) -> Any:
        """Each attempt at a batch gets a list of its own, which it is free to use up."""
        return self.function(argument.copy() if self.verb == "map_batches" else argument)

    def batch(self, chunk: Chunk, index: int) -> Chunk:
        """The records behind one of `map_batches`' arguments."""
        size = self.size or len(chunk.records)
        return chunk.slice(index * size, (index + 1) * size)

    def shape(self, arguments: Chunk, results: list[Any], any_dropped: bool) -> Chunk:
        """The records that these calls pass on."""
        if any_dropped:
            kept = [result is not DROPPED for result in results]
            arguments, results = arguments.where(kept), list(compress(results, kept))
        if self.verb == "map":
            return Chunk(results, arguments.locate)
        if self.verb == "filter":
            return arguments.where(results)
        ends: list[int] = []

        def locate(index: int) -> Origin:
            if not ends:
                ends.extend(accumulate(map(len, results)))
            return arguments.locate(bisect_right(ends, index))

        return Chunk(list(chain.from_iterable(results)), locate)

    def iterate(self, result: Any) -> Iterator[Any]:
        try:
            iterator: Iterator[Any] = iter(result)
        except TypeError:
            self.refuse_awaitables([result])
            raise InputError(
                f"{self.name} must return an iterable or yield, but it returned "
                f"{type(result).__name__}; return [] for no records"
            ) from None
        return iterator

    def refuse_awaitables(self, results: Sequence[Any]) -> None:
        if any(issubclass(kind, Awaitable) for kind in set(map(type, results))):
            for result in results:
                getattr(result, "close", object)()  # or Python warns that it was never awaited
            raise UsageError(
                f"{self.name} returned an awaitable, but a plain `def` or lambda runs in a worker "
                "process. Write `async def step(x): return await ...`, or use functools.partial"
            )


def is_final(error: BaseException, attempts: int, retries: int) -> bool:
    """Whether to give up on a call. An error that no record is to blame for is raised."""
    if isinstance(error, UsageError | DiskFullError):
        raise error
    return attempts > retries or isinstance(error, InputError)


@dataclass(frozen=True)
class Apply(Call):
    """A plain `def`, run in a worker."""

    def __call__(self, chunks: Iterator[Chunk], task: Task) -> Iterator[Chunk]:
        call = partial(self._drain, task) if self.expands else self.function
        if self.verb == "map_batches":
            # A checkpoint stores each input's output apart, so there no call may mix two.
            runs = each_input(chunks) if task.program.checkpointed else [chunks]
            chunks = (c for run in runs for c in regroup(run, self.size or 1, self.size or _FEW))
        number = task.number_calls()
        count = 16  # calls between looks at how much they return
        for chunk in chunks:
            arguments, start = self.arguments(chunk), 0
            while start < len(arguments.records):
                some = arguments.slice(start, start + count)
                recover = partial(_retry, call, some)
                if self.verb == "map_batches":
                    recover = partial(self._retry_batch, call, chunk, start)
                results, any_dropped = _call_each(call, some, number, recover, task)
                start += len(results)
                number += len(results)
                if len(results) == count:
                    count = max(1, min(4 * count, CHUNK_RECORDS, CHUNK_BYTES // weigh_one(results)))
                if self.expands and Block in set(map(type, results)):
                    yield from self._replay(some, results)
                    continue
                if not self.expands:  # to a filter, a stray one would pass for True
                    self.refuse_awaitables(results if self.verb == "filter" else results[:1])
                yield self.shape(some, results, any_dropped)

    def _retry_batch(
        self, call: Any, chunk: Chunk, offset: int, index: int, loss: Loss, task: Task
    ) -> Any:
        """Again as a whole; failing that, record by record, so that only bad ones are blamed."""
        batch = self.batch(chunk, offset + index)
        alone = len(batch.records) == 1
        whole = Chunk([list(batch.records)], batch.locate)
        result = _retry(call, whole, 0, loss, task, blame=alone)
        if alone or result is not DROPPED:
            return result
        # Numbered apart from other calls, because they happen only on some runs of this batch.
        number = (1 << 61) + hash((task.cursor[CALL],)) % (1 << 61)
        singles = Chunk([[record] for record in batch.records], batch.locate)
        results, _ = _call_each(call, singles, number, partial(_retry, call, singles), task)
        return [record for one in self._replay(singles, results) for record in one.records]

    def _drain(self, task: Task, argument: Any) -> Sequence[Any] | Block:
        """All that one call yields. None of it moves on before the call has succeeded."""
        result = self.function(argument) if self.verb == "flat_map" else self.invoke(argument)
        if type(result) is list or type(result) is tuple:
            return result
        iterator = self.iterate(result)
        held = list(islice(iterator, _FEW))
        if len(held) < _FEW:
            return held
        rest = in_lists(iterator)
        for some in rest:
            held += some
            if weigh(held) > task.memory // 8:
                return write_block(chain(in_lists(held), rest), 0, task.folder)
        return held

    def _replay(self, arguments: Chunk, results: list[Any]) -> Iterator[Chunk]:
        for index, result in enumerate(results):
            one = arguments.slice(index, index + 1)
            lists: Iterable[Any] = result if isinstance(result, Block) else [result]
            for records in lists:
                yield self.shape(one, [records], records is DROPPED)
            if isinstance(result, Block):
                result.discard()


def attempt_each(
    call: Callable[[Any], Any], chunks: Iterator[Chunk], task: Task
) -> Iterator[Chunk]:
    """For a built-in step whose calls need what a user's get: retries, blame and counters."""
    number = task.number_calls()
    for chunk in chunks:
        for index in range(len(chunk.records)):
            one = chunk.slice(index, index + 1)
            results, dropped = _call_each(call, one, number, partial(_retry, call, one), task)
            number += 1
            if not dropped:
                yield Chunk(results, one.locate)


def _call_each(
    call: Callable[[Any], Any],
    arguments: Chunk,
    first: int,
    recover: Callable[[int, Loss, Task], Any],
    task: Task,
) -> tuple[list[Any], bool]:
    """A result for each argument, and whether any is DROPPED. This is the hot loop."""
    results: list[Any] = []
    append, cursor, increments, losses = results.append, task.cursor, task.increments, task.losses
    any_dropped, started = False, time.perf_counter()
    for number, argument in enumerate(arguments.records, first):
        cursor[CALL] = number
        if losses and number in losses:
            loss = losses[number]
        else:
            try:
                append(call(argument))
                if increments:
                    task.credit(arguments, number - first)
                continue
            except BaseException as error:
                loss = Loss(1, error)
        append(recover(number - first, loss, task))
        any_dropped |= results[-1] is DROPPED
    cursor[CALL] = UNTIMED
    each = (time.perf_counter() - started) / len(results)
    task.outcome.slowest_calls = max(task.outcome.slowest_calls, each)
    return results, any_dropped


def _retry(
    call: Callable[[Any], Any],
    arguments: Chunk,
    index: int,
    loss: Loss,
    task: Task,
    blame: bool = True,
) -> Any:
    """A failed `def` waits for nothing outside, so it is tried again at once."""
    attempts, error = loss
    try:
        while True:
            task.increments.clear()
            if is_final(error, attempts, task.program.retries):
                if blame:
                    task.fail(arguments.locate(index), error, attempts)
                return DROPPED
            task.outcome.retries += 1
            task.attempt = attempts
            task.pulse()
            try:
                result = call(arguments.records[index])
            except BaseException as raised:
                # Unless it is final, the first error is the one to show: a step that changed
                # its record may fail differently the second time.
                attempts += 1
                if isinstance(raised, InputError | UsageError | DiskFullError):
                    error = raised
            else:
                if task.increments:
                    task.credit(arguments, index)
                return result
    finally:
        task.attempt = 0
