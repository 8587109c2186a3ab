"""Plain functions as steps in a worker. Each call is an attempt, retried and blamed alone.

A retry must see its argument as the first attempt did. Saving every argument would cost more than
a quick function does, so a step saves only as many as `Task.saved_calls`. If a later call fails,
the batch starts again from the caller's copy of its input, and saves them all.
"""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from amr.common.copying import SavedArguments, SavedState, is_frozen
from amr.common.mutable_types import ATOMS, KindOf, kind_among_clients, kind_among_copies
from amr.common.read_ahead import ReusedResults, read_into
from amr.common.retry import Attempts, RetryPolicy, error_to_report
from amr.common.service_errors import answer_in
from amr.common.sizes import weigh_all, weigh_one
from amr.engine.task.blocks import Block, write_block
from amr.engine.task.calls import COLLECTIONS, DROPPED, Call, may_retry, may_split
from amr.engine.task.chunks import CHUNK_BYTES, CHUNK_RECORDS, Chunk, each_input, in_lists, regroup
from amr.engine.task.task import FailedAttempts, StopTask, Task
from amr.report import StepReport
from amr.workers.exceptions import PackedError
from amr.workers.protocol import CALL, TIMEOUT, UNTIMED, UNTRACKED

Attempt = Callable[[Any], Any]
Recover = Callable[[int, FailedAttempts], Any]
"""From the index of a call that has failed to its result, or DROPPED."""

_FEW = 256
_STRIDE, _QUICK_STRIDE = 24, 96  # calls between looks at the clock
QUICK_CALL = 10e-6
"""Seconds. Making such calls again costs less than the care that slower ones get."""


class _Runner(NamedTuple):
    """One step in one task, as retrying needs it."""

    task: Task
    policy: RetryPolicy
    label: str | None
    figures: StepReport


@dataclass(frozen=True, eq=False, repr=False)
class Apply(Call):
    """A plain `def`, run in a worker."""

    label: str = ""
    """Its name in `report.steps`."""

    def __call__(self, chunks: Iterator[Chunk], task: Task) -> Iterator[Chunk]:
        figures = task.result.steps.setdefault(self.label, StepReport())
        runner = _Runner(task, self.retry_policy(task.settings.retry), self.label, figures)
        timeout = math.ceil(1000 * (self.options.timeout or 0))
        unsaved = partial(self._drain, task) if self.expands else self.function
        saved = partial(_call_and_restore, unsaved, SavedArguments(False, _kind_of(task)))
        if self.verb == "map_batches":
            runs = each_input(chunks) if task.settings.separate_inputs else [chunks]
            chunks = (c for run in runs for c in regroup(run, self.size or 1, self.size or _FEW))
        first = number = task.number_calls()
        count = 16  # calls between looks at how much they return
        results_of = ReusedResults()
        is_timed, are_quick = bool(timeout or task.settings.has_timeout), False
        for chunk in chunks:
            arguments, start = self.arguments(chunk), 0
            while start < len(arguments.records):
                some = arguments.slice(start, start + count)
                is_saved = number - first < task.saved_calls and _may_change(some.records)
                recover: Recover = partial(_retry, saved, some, runner)
                if self.verb == "map_batches":
                    recover = partial(self._retry_batch, saved, chunk, start, runner)
                if not is_saved:
                    recover = partial(self._unless_changed, recover, some, runner)
                call = saved if is_saved else unsaved
                if self.verb == "map" and (number == first or results_of.reuses):
                    call = partial(results_of.call, call)
                task.cursor[TIMEOUT], started = timeout, time.perf_counter()
                is_tracked = is_timed or not are_quick or number - first < task.saved_calls
                results, any_dropped = _call_each(
                    call, some, number, recover, task, is_tracked=is_tracked
                )
                figures.seconds += (seconds := time.perf_counter() - started)
                are_quick = seconds < QUICK_CALL * len(results)
                figures.done += len(results) - (any_dropped and sum(r is DROPPED for r in results))
                start, number = start + len(results), number + len(results)
                if len(results) == count or len(results) < len(some.records):
                    count = max(1, min(4 * count, CHUNK_RECORDS, CHUNK_BYTES // weigh_one(results)))
                    some = some.slice(0, len(results))
                if self.expands and Block in set(map(type, results)):
                    yield from self._replay(some, results)
                    continue
                if not self.expands:  # to a filter, a stray one would pass for True
                    self.refuse_awaitables(results if self.verb != "map" else results[:1])
                yield self.shape(some, results, any_dropped)

    def _unless_changed(
        self,
        recover: Recover,
        arguments: Chunk,
        runner: _Runner,
        index: int,
        failed: FailedAttempts,
    ) -> Any:
        """Recover from a failure whose argument was not saved, if that argument cannot change."""
        argument, (attempts, error), task = arguments.records[index], failed, runner.task
        records = argument if self.verb == "map_batches" else [argument]
        calls_again = len(records) > 1 or runner.policy.delay(error, attempts) is not None
        if calls_again and any(SavedState(record, (), _kind_of(task)).states for record in records):
            task.result.unsaved_failure = task.cursor[CALL], PackedError.pack(error)
            raise StopTask
        return recover(index, failed)

    def _retry_batch(
        self,
        call: Attempt,
        chunk: Chunk,
        offset: int,
        runner: _Runner,
        index: int,
        failed: FailedAttempts,
    ) -> Any:
        """Retry a batch whole, and then record by record, so that only bad ones are blamed."""
        batch = self.batch(chunk, offset + index)
        whole, task = Chunk([list(batch.records)], batch.locate), runner.task
        result = _retried(call, whole, runner, 0, failed)
        if not isinstance(result, FailedAttempts):
            return result
        if not may_split(batch.records, result.error):
            return _blame(batch, result, runner)
        # Numbered apart from other calls, because they happen only on some runs of this batch.
        number = (1 << 61) + hash((task.cursor[CALL],)) % (1 << 61)
        singles = Chunk([[record] for record in batch.records], batch.locate)
        recover = partial(_retry, call, singles, runner, records=batch)
        results, _ = _call_each(call, singles, number, recover, task, to_the_end=True)
        return [record for one in self._replay(singles, results) for record in one.records]

    def _drain(self, task: Task, argument: object) -> Sequence[Any] | Block:
        """All that one call yields. None of it moves on before the call has succeeded."""
        result = self.function(argument) if self.verb == "flat_map" else self.invoke(argument)
        if type(result) in COLLECTIONS:
            return [*result]  # the next call may refill it
        iterator, held, keeper = self.iterate(result), list[Any](), task.keeper
        ended, weight = read_into(held, iterator, keeper.keep, *task.next_slice(_FEW)), 0
        drained: Sequence[Any] | Block = held
        for some in () if ended else (rest := _lists_from(iterator, task)):
            held += some
            if (weight := weight + weigh_all(some)) > task.memory // 8:
                drained = write_block(chain(in_lists(held), rest), 0, task.folder)
                break
        if keeper.has_new_tables:
            keeper.check()
        return drained

    def _replay(self, arguments: Chunk, results: list[Any]) -> Iterator[Chunk]:
        for index, result in enumerate(results):
            one = arguments.slice(index, index + 1)
            lists: Iterable[Any] = result if isinstance(result, Block) else [result]
            for records in lists:
                yield self.shape(one, [records], records is DROPPED)
            if isinstance(result, Block):
                result.discard()


def attempt_each(call: Attempt, chunks: Iterator[Chunk], task: Task) -> Iterator[Chunk]:
    """Run a built-in step's calls as a user's are run: with retries, blame and counters."""
    number, runner = task.number_calls(), _Runner(task, task.settings.retry, None, StepReport())
    task.cursor[TIMEOUT] = 0
    for chunk in chunks:
        for index in range(len(chunk.records)):
            one = chunk.slice(index, index + 1)
            results, dropped = _call_each(
                call, one, number, partial(_retry, call, one, runner), task
            )
            number += 1
            if not dropped:
                yield Chunk(results, one.locate)


def _lists_from(iterator: Iterator[object], task: Task) -> Iterator[list[Any]]:
    ended, count = False, _FEW
    while not ended:
        some: list[Any] = []
        ended = read_into(some, iterator, task.keeper.keep, *task.next_slice(count))
        if some:
            count = max(1, min(CHUNK_RECORDS, CHUNK_BYTES // weigh_one(some)))
            yield some


def _kind_of(task: Task) -> KindOf:
    return kind_among_clients if task.settings.copy_input else kind_among_copies


def _may_change(records: Sequence[object]) -> bool:
    return not ATOMS.issuperset(map(type, records)) and not all(map(is_frozen, records))


def _call_and_restore(call: Attempt, arguments: SavedArguments, argument: object) -> Any:
    saved = arguments.save(argument)
    try:
        return call(argument)
    except BaseException:
        arguments.restore(saved)
        raise
    finally:
        arguments.release(saved)


def _call_each(
    call: Attempt,
    arguments: Chunk,
    first: int,
    recover: Recover,
    task: Task,
    to_the_end: bool = False,
    is_tracked: bool = True,
) -> tuple[list[Any], bool]:
    """Results for the first arguments, and whether any is DROPPED. This is the hot loop.

    Only tracked calls show in the cursor. If the worker dies in another, the batch runs again with
    all of them tracked.
    """
    results: list[Any] = []
    cursor, increments, earlier = task.cursor, task.increments, task.earlier_failures
    records, clock = arguments.records, time.perf_counter
    most, until = (len(records), math.inf) if to_the_end else task.next_slice(len(records))

    def tracked(argument: object) -> Any:
        cursor[CALL] = number = first + len(results)
        if earlier and number in earlier:
            raise _FailedEarlier
        return call(argument)

    attempt, stride = (tracked, _STRIDE) if is_tracked else (call, _QUICK_STRIDE)
    cursor[CALL], any_dropped, started = UNTIMED if is_tracked else UNTRACKED, False, clock()
    for start in range(0, most, stride):
        for argument in records[start : min(start + stride, most)]:
            try:
                results.append(attempt(argument))
                if increments:
                    task.credit(arguments, len(results) - 1)
            except BaseException as error:
                cursor[CALL] = number = first + len(results)
                failed = earlier.get(number) or FailedAttempts(1, error)
                results.append(recover(len(results), failed))
                failed.error.__traceback__ = None  # it refers to this frame, and so to every record
                task.saved_calls, attempt = sys.maxsize, tracked
                any_dropped |= results[-1] is DROPPED
        if clock() > until:
            break
    cursor[CALL] = UNTIMED
    task.result.slowest_calls = max(task.result.slowest_calls, (clock() - started) / len(results))
    return results, any_dropped


class _FailedEarlier(Exception):
    """Stands for the attempt at a call that ended an earlier run of the batch."""


def _retry(
    call: Attempt,
    arguments: Chunk,
    runner: _Runner,
    index: int,
    failed: FailedAttempts,
    records: Chunk | None = None,
) -> Any:
    """The result of a later attempt, or else DROPPED, with the record named as failed.

    `records` are those behind the arguments, if they are not the arguments themselves.
    """
    result = _retried(call, arguments, runner, index, failed)
    if isinstance(result, FailedAttempts):
        return _blame((records or arguments).slice(index, index + 1), result, runner)
    return result


def _retried(
    call: Attempt, arguments: Chunk, runner: _Runner, index: int, failed: FailedAttempts
) -> Any:
    """The result of a later attempt, or else `FailedAttempts`.

    A `def` is retried at once, unless its error is the answer of a service, which needs time.
    """
    task, argument = runner.task, arguments.records[index]
    attempts, error, latest = Attempts(failed.attempts - 1), failed.error, failed.error
    try:
        while True:
            task.increments.clear()
            answer = answer_in(latest)
            served = 0 if answer and answer.means_slow_down else None
            if (delay := attempts.delay(runner.policy, latest, served)) is None or not may_retry(
                argument
            ):
                return FailedAttempts(attempts.made, error)
            task.result.retries += 1
            runner.figures.retried += 1
            task.attempt = attempts.made
            if answer:
                number, task.cursor[CALL] = task.cursor[CALL], UNTIMED
                time.sleep(answer.wait or delay)
                task.cursor[CALL] = number
            task.pulse()
            try:
                result = call(argument)
            except BaseException as raised:
                error, latest = error_to_report(error, raised), raised
            else:
                if task.increments:
                    task.credit(arguments, index)
                return result
    finally:
        task.attempt = 0


def _blame(records: Chunk, failed: FailedAttempts, runner: _Runner) -> Any:
    runner.figures.failed += 1
    for index, record in enumerate(records.records):
        given = record if runner.label else None
        runner.task.fail(
            records.locate(index), failed.error, failed.attempts, False, given, runner.label
        )
    return DROPPED
