"""From a finished plan's records to its result, for a whole job or for a part of one."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any

import anyio

from amr.engine.loop.context import Context
from amr.engine.loop.execution import Execution
from amr.engine.loop.journal import Journals
from amr.engine.loop.outlet import Outlet
from amr.engine.loop.stage import Branch, Stage
from amr.engine.task.calls import Call
from amr.engine.task.reducer import Collect
from amr.errors import JobError, NoRecordsError
from amr.flow import results
from amr.flow.plan import Finished
from amr.inputs.items import Items
from amr.report import Report

Lists = AsyncIterator[Sequence[Any]]
Consumer = Callable[[Lists, Report], Awaitable[Any]]
"""Takes a job's records as they come, and returns its result."""


def consumer_for(plan: Finished, context: Context) -> Consumer:
    """What gives the result that awaiting the plan's flow does."""
    if plan.tree:
        return partial(_reduce_in_a_tree, *plan.tree, context)
    return partial(results.collect, plan.shape)


async def consume(execution: Execution, consumer: Consumer, outlet: Outlet, report: Report) -> Any:
    async with anyio.create_task_group() as group, aclosing(outlet.lists()) as lists:
        group.start_soon(execution.run)
        return await consumer(lists, report)


def sparing(output: str, consumer: Consumer) -> Consumer:
    """The same consumer, which fails before it replaces a file with nothing but failures."""

    async def checked(lists: Lists, report: Report) -> AsyncGenerator[Sequence[Any]]:
        is_empty = True
        async for records in lists:
            is_empty = is_empty and not records
            yield records
        calls = [step.done + step.reused for step in report.steps.values() if step.failed]
        calls = calls or [sum(step.done + step.reused for step in report.steps.values())]
        if is_empty and report.failures and not all(calls):  # or else a filter left none
            first = report.failures[0]
            message = (
                f"{first}. No record is left ({report.failed:,} failed), so {output} is as it was"
            )
            raise JobError(message, first) from first.error

    async def consume_checked(lists: Lists, report: Report) -> Any:
        async with aclosing(checked(lists, report)) as some:
            return await consumer(some, report)

    return consume_checked


async def result_of_part(plan: Finished, context: Context, records: object) -> Any:
    """Run a plan that starts from `Items(None)` on these records, as a part of a job."""
    with context.part(records) as part:
        outlet = Outlet(len(plan.last.branches), None)
        execution = Execution(part, plan.last, outlet, Journals())
        return await consume(execution, consumer_for(plan, part), outlet, part.report)


async def _reduce_in_a_tree(
    step: Call, size: int, context: Context, lists: Lists, report: Report
) -> Any:
    """The first level is reduced as its records come, and only its results are kept."""
    level = Finished(_stage_for(step), "list", None, None)
    values: list[Any] = []
    while len(values) < 2 and (records := await anext(lists, None)) is not None:
        values += records
    if len(values) > 1:
        values = await result_of_part(level, context, _batches(values, lists, size))
    while len(values) > 1:
        batches = [values[at : at + size] for at in range(0, len(values), size)]
        values = await result_of_part(level, context, batches)
    if not values:
        raise NoRecordsError("reduce_batches() has no records")
    return values[0]


def _stage_for(step: Call) -> Stage:
    return Stage((Branch(Items(None), (step,)),), Collect())  # type: ignore[arg-type]


async def _batches(held: list[Any], lists: Lists, size: int) -> AsyncIterator[list[Any]]:
    records: Sequence[Any] | None = ()
    while records is not None:
        held += records
        whole = len(held) - len(held) % size
        for at in range(0, whole, size):
            yield held[at : at + size]
        del held[:whole]
        records = await anext(lists, None)
    if held:
        yield held
