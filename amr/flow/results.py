"""What awaiting a flow gives: ordinary containers that also carry the job's report."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from typing import Any, Self, TypeVar

from amr.errors import InternalError, NoRecordsError
from amr.flow.plan import Shape
from amr.report import Report

T = TypeVar("T")
V = TypeVar("V")


class ListResult(list[T]):
    """A `list` of a flow's records, with the job's `report`.

    >>> result: amr.ListResult[int] = await amr.items([1, 2])
    >>> result, result.report.complete
    ([1, 2], True)
    """

    report: Report

    def copy(self) -> ListResult[T]:
        return copy.copy(self)


class DictResult(dict[T, V]):
    """A `dict` from a by-key step, with the job's `report`.

    >>> result: amr.DictResult[str, list[int]] = await amr.items([("a", 1)]).group_by_key()
    >>> result, result.report.done
    ({'a': [1]}, 1)
    """

    report: Report

    def copy(self) -> DictResult[T, V]:
        return copy.copy(self)


class CounterResult(Counter[T]):
    """A `Counter` from `frequencies`, most common first, with the job's `report`.

    >>> result: amr.CounterResult[str] = await amr.items(["a", "b", "b"]).frequencies()
    >>> result, result.report.done
    (Counter({'b': 2, 'a': 1}), 3)
    """

    report: Report

    def __repr__(self) -> str:
        return repr(Counter(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),), vars(self)  # Counter's own leaves attributes out

    def copy(self) -> Self:
        return copy.copy(self)


async def collect(shape: Shape, lists: AsyncIterator[Sequence[Any]], report: Report) -> Any:
    """The result of a flow of this shape."""
    if shape == "report":
        async for _ in lists:
            pass
        return report
    result: Any = {"counter": CounterResult, "dict": DictResult}.get(shape, ListResult)()
    add = dict.update if isinstance(result, dict) else list.extend
    async for records in lists:
        expected = len(result) + len(records)
        add(result, records)
        if len(result) != expected:
            raise InternalError("a key came out of the shuffle twice, so one value would be lost")
    result.report = report
    if shape != "value":
        return result
    if not result:
        raise NoRecordsError(
            "reduce() has no records; for a start value, use amr.items([start]) + flow"
        )
    return result[0]
