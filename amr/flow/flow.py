"""The verbs. Each checks its arguments and returns a new flow; nothing runs until it is awaited."""

from __future__ import annotations

import os
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Generator, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, NoReturn, Unpack, overload

from typing_extensions import TypeVar

from amr import checks
from amr.engine.reducers import by_key
from amr.engine.reducers.sorting import Sort
from amr.engine.reducers.whole import Reduce, Top
from amr.flow import adapters
from amr.flow.document import Document
from amr.flow.functions import check_callable, check_plain, step_for
from amr.flow.job import Rows
from amr.flow.options import Options
from amr.flow.plan import Plan
from amr.flow.reading import Lines, Words
from amr.flow.results import CounterResult, DictResult, ListResult
from amr.flow.runtime import runtime_for
from amr.formats.words import Tokenizer, WordOptions
from amr.report import Report
from amr.tasks import async_with

T_co = TypeVar("T_co", covariant=True)
R_co = TypeVar("R_co", covariant=True, default=Any)
U = TypeVar("U")
K = TypeVar("K")
V = TypeVar("V")


class Runnable(Generic[R_co]):
    """Something to await: a flow, or a flow that `reduce` has ended."""

    __slots__ = ("_plan",)

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def __repr__(self) -> str:
        return "<amr flow: await it, or pass it to amr.run>"

    def __await__(self) -> Generator[Any, None, R_co]:
        return self.run().__await__()

    async def run(self, **options: Unpack[Options]) -> R_co:
        """Run it with options. Those of `Runtime` make a private runtime for this run."""
        runtime, for_run = runtime_for(options)
        async with runtime as opened:
            return await opened.run(self, **for_run)


class Flow(Runnable[R_co], Generic[T_co, R_co]):
    """An immutable, lazy and reusable plan for records of one type.

    The second type parameter, which may be left out, is what awaiting it gives. A step that is
    `async def` runs on the caller's loop; any other runs in a worker process, on copies.
    """

    __slots__ = ()

    def __add__(self, other: Flow[U]) -> Flow[T_co | U, ListResult[T_co | U]]:
        if not isinstance(other, Flow):
            raise TypeError(
                f"+ joins two flows; write amr.items(...) around {type(other).__name__}"
            )
        return Flow(Plan(self._plan.branches + other._plan.branches))

    # Formats

    def words(
        self: Flow[Document | str], **options: Unpack[WordOptions]
    ) -> Flow[str, ListResult[str]]:
        """The words of each document or string, as `amr.words` gives them."""
        return Flow(self._plan.then(Words(Tokenizer.from_options(**options))))

    def lines(self: Flow[Document | str]) -> Flow[str, ListResult[str]]:
        """Each line, without its ending."""
        return Flow(self._plan.then(Lines()))

    @overload
    def jsonl(self: Flow[Document | str], type: None = None) -> Flow[Any, ListResult[Any]]: ...
    @overload
    def jsonl(self: Flow[Document | str], type: type[U]) -> Flow[U, ListResult[U]]: ...
    def jsonl(self, type: Any = None) -> Flow[Any]:  # noqa: A002
        """A value for each line of JSON, checked against `type` (a dataclass or the like)."""
        from amr.flow.records import JsonLines

        return Flow(self._plan.then(JsonLines.of(type)))

    def csv(self: Flow[Document | str]) -> Flow[dict[str, str], ListResult[dict[str, str]]]:
        """A dict for each row under the header. The separator is detected."""
        from amr.flow.records import Csv

        return Flow(self._plan.then(Csv()))

    # Steps

    @overload
    def map(self, function: Callable[[T_co], Awaitable[U]]) -> Flow[U, ListResult[U]]: ...
    @overload
    def map(self, function: Callable[[T_co], U]) -> Flow[U, ListResult[U]]: ...
    def map(self, function: Any) -> Flow[Any]:
        """What the function returns for each record."""
        return Flow(self._plan.then(step_for("map", function)))

    def flat_map(
        self, function: Callable[[T_co], Iterable[U] | Awaitable[Iterable[U]] | AsyncIterable[U]]
    ) -> Flow[U, ListResult[U]]:
        """All that the function yields, or returns in an iterable, for each record."""
        return Flow(self._plan.then(step_for("flat_map", function)))

    def filter(self, function: Callable[[T_co], object]) -> Flow[T_co, ListResult[T_co]]:
        """The records for which the function is true."""
        return Flow(self._plan.then(step_for("filter", function)))

    def map_batches(
        self,
        function: Callable[[list[T_co]], Iterable[U] | Awaitable[Iterable[U]] | AsyncIterable[U]],
        size: int | None = None,
    ) -> Flow[U, ListResult[U]]:
        """Like `flat_map`, for lists of at most `size` neighbouring records."""
        if size is not None:
            checks.whole_number("size", size, 1)
        return Flow(self._plan.then(step_for("map_batches", function, size)))

    # By key

    def frequencies(self: Flow[K]) -> Flow[tuple[K, int], CounterResult[K]]:
        """(record, how often it occurs)."""
        return Flow(self._plan.frequencies())

    def reduce_by_key(
        self: Flow[tuple[K, V]], function: Callable[[V, V], V]
    ) -> Flow[tuple[K, V], DictResult[K, V]]:
        """Each key's values, combined in input order by an associative function."""
        check_plain("reduce_by_key", function)
        return Flow(self._plan.shuffle(by_key.ReduceByKey(function), "dict", live=True))

    def fold_by_key(
        self: Flow[tuple[K, V]],
        initial: Callable[[], U],
        step: Callable[[U, V], U],
        merge: Callable[[U, U], U] | None = None,
    ) -> Flow[tuple[K, U], DictResult[K, U]]:
        """Each key's values, folded into a new `initial()`. With `merge`, which joins two partial
        folds, values are folded before they are shuffled."""
        if not callable(initial):
            raise TypeError(f"fold_by_key takes a factory, such as `list` or `lambda: {initial!r}`")
        for function in (initial, step, merge or step):
            check_plain("fold_by_key", function)
        fold = by_key.Fold(initial, step)
        return Flow(
            self._plan.shuffle(by_key.FoldThenMerge(merge, fold) if merge else fold, "dict")
        )

    def group_by_key(self: Flow[tuple[K, V]]) -> Flow[tuple[K, list[V]], DictResult[K, list[V]]]:
        """Each key's values, in input order."""
        return Flow(self._plan.shuffle(by_key.GroupByKey(), "dict"))

    def join(
        self: Flow[tuple[K, V]], other: Flow[tuple[K, U]]
    ) -> Flow[tuple[K, tuple[V, U]], ListResult[tuple[K, tuple[V, U]]]]:
        """(key, (left, right)) for every pair of records with equal keys."""
        if not isinstance(other, Flow):
            raise TypeError(
                f"join takes a flow; write amr.items(...) around {type(other).__name__}"
            )
        return Flow(self._plan.join(other._plan))

    # Whole flow

    def distinct(self) -> Flow[T_co, ListResult[T_co]]:
        """The first of each set of equal records, in input order."""
        return Flow(self._plan.shuffle(by_key.FirstSeen()).shuffle(Sort(keyed=True)))

    def sort(self, key: Callable[[T_co], Any] | None = None) -> Flow[T_co, ListResult[T_co]]:
        """Ascending and stable."""
        return Flow(self._with_keys("sort", key).shuffle(Sort(keyed=key is not None)))

    def top(self, n: int, key: Callable[[T_co], Any] | None = None) -> Flow[T_co, ListResult[T_co]]:
        """The `n` largest, largest first. Straight after `frequencies`, the most common."""
        checks.whole_number("n", n, 0)
        if self._plan.shape == "counter" and key is None:
            return Flow(self._plan.most_common(n))
        reducer = Top(n, keyed=key is not None)
        return Flow(replace(self._with_keys("top", key).shuffle(reducer), live=self._plan.live))

    def reduce(self: Flow[U], function: Callable[[U, U], U]) -> Runnable[U]:
        """All records, combined in input order by an associative function. It ends the flow."""
        check_plain("reduce", function)
        return Runnable(self._plan.shuffle(Reduce(function), "value"))

    # Running

    @async_with
    async def stream(self, **options: Unpack[Options]) -> AsyncIterator[Rows[T_co]]:
        """`async with flow.stream() as rows`, then `async for`. Leaving cancels the rest."""
        runtime, for_run = runtime_for(options)
        async with runtime as opened, opened.stream(self, **for_run) as rows:
            yield rows

    async def write(self, path: str | os.PathLike[str], **options: Unpack[Options]) -> Report:
        """Replace a file, atomically, with the records in the format that its suffix names."""
        runtime, for_run = runtime_for(options)
        async with runtime as opened:
            return await opened.write(self, path, **for_run)

    def _with_keys(self, verb: str, key: Any) -> Plan:
        """A key function is a step like any other, so its failures are retried and blamed."""
        if key is None:
            return self._plan
        check_callable(verb, key)
        return self._plan.then(step_for("map", adapters.adapted(key, adapters.with_record)))

    if not TYPE_CHECKING:

        def __iter__(self) -> NoReturn:
            raise TypeError("a flow is a plan: `await flow`, `amr.run(flow)` or use flow.stream()")

        __aiter__ = __iter__

        def __getattr__(self, name: str) -> NoReturn:
            hint = "; it is a plan, so await it first" if hasattr(CounterResult, name) else ""
            raise AttributeError(f"a flow has no {name!r}{hint}", name=name, obj=self)
