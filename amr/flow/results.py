"""What awaiting a flow gives: ordinary containers that also carry the job's report."""

from __future__ import annotations

from collections import Counter
from collections.abc import AsyncIterator, Sequence
from typing import Any, TypeVar

from amr.errors import JobError
from amr.flow.plan import Shape
from amr.report import Report

T = TypeVar("T")
V = TypeVar("V")


class ListResult(list[T]):
    report: Report


class DictResult(dict[T, V]):
    report: Report


class CounterResult(Counter[T]):
    report: Report

    def __repr__(self) -> str:
        return repr(Counter(self))


async def collect(shape: Shape, lists: AsyncIterator[Sequence[Any]], report: Report) -> Any:
    result: Any = {"counter": CounterResult, "dict": DictResult}.get(shape, ListResult)()
    add = dict.update if isinstance(result, dict) else list.extend
    async for records in lists:
        add(result, records)
    result.report = report
    if shape != "value":
        return result
    if not result:
        raise JobError("reduce() has no records; for a start value, use amr.items([start]) + flow")
    return result[0]
