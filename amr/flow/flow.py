"""The verbs. Each checks its arguments and returns a new flow; nothing runs until it is awaited."""

from __future__ import annotations

import os
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Generator, Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Literal, NoReturn, Unpack, overload

from typing_extensions import TypeVar

from amr.common import checks
from amr.common.aio import async_with
from amr.engine.loop.stage import PerWindow, Take
from amr.engine.loop.windows import Window
from amr.engine.reducers import by_key
from amr.engine.reducers.sorting import ReverseSort, Sort
from amr.engine.reducers.whole import Reduce, Top
from amr.flow import adapters
from amr.flow.evaluation import result_of_part
from amr.flow.functions import adapted, check_callable, check_plain, on_values, step_for
from amr.flow.job import Rows
from amr.flow.options import Options
from amr.flow.plan import Plan, Planned, PlannedRecords, plan_of
from amr.flow.results import CounterResult, DictResult, ListResult
from amr.flow.runtime import runtime_for
from amr.flow.step_options import StepOptions, checked_batch, checked_windowing
from amr.inputs.items import Items
from amr.readers.document import Document
from amr.readers.lines import Lines
from amr.readers.words import Words
from amr.report import Report
from amr.text.words import Tokenizer, WordOptions

T_co = TypeVar("T_co", covariant=True)
R_co = TypeVar("R_co", covariant=True, default=Any)
U = TypeVar("U")
K = TypeVar("K")
V = TypeVar("V")

_UNSIZED_WAIT = 0.05


class Runnable(Planned[R_co]):
    """Something to await: a `Flow`, or a flow that `reduce` has ended.

    >>> total: amr.Runnable[int] = amr.items([1, 2]).reduce(operator.add)
    >>> await total
    3
    """

    __slots__ = ()

    def __repr__(self) -> str:
        return "<amr flow: await it, or pass it to amr.run>"

    def __await__(self) -> Generator[Any, None, R_co]:
        return self.run().__await__()

    async def run(self, **options: Unpack[Options]) -> R_co:
        """Run it with options. Awaiting gives what awaiting the flow itself would.

        :param retries: attempts after the first (3).
        :param timeout: seconds for each attempt (30 for a fetch, otherwise no limit).
        :param on_error: "raise" ends the job at a failure; "skip" lists it in the report.
        :param on_failure: called with each `Failure`; it may be a coroutine function.
        :param deadline: seconds until reading stops. What is left is in `report.pending`.
        :param concurrency: coroutines and fetches in flight (100).
        :param checkpoint: a folder from which a later run resumes; `version` names your code's.
        :param on_change: "raise", "redo" or "keep", if a coroutine with stored calls has changed.
        :param prune: delete what this run does not use from the checkpoint.
        :param max_failures: fail the job after so many failures have been skipped.
        :param progress: show each step's figures in the terminal or notebook.

        `workers`, `memory`, `per_host`, `per_host_rate`, `allow_private` and `cluster` make a
        private `Runtime`.

        >>> await amr.items(["1", "two"]).map(int).run(on_error="skip", retries=0)
        [1]
        """
        runtime, for_run = runtime_for(options)
        async with runtime as opened:
            return await opened.run(self, **for_run)


class Flow(Runnable[R_co], PlannedRecords[T_co, R_co], Generic[T_co, R_co]):
    """An immutable, lazy and reusable plan for records of one type.

    Awaiting it runs it, and gives a `list` of its records or, after a by-key step, a `dict` or
    `Counter`; that is its second type parameter, which may be left out. A step that is `async def`
    runs on the caller's loop. Any other runs in a worker process, on copies.

    >>> lengths: amr.Flow[int] = amr.items(["tea", "cake"]).map(len)
    >>> await lengths
    [3, 4]
    """

    __slots__ = ()

    def __add__(self, other: Flow[U]) -> Flow[T_co | U, ListResult[T_co | U]]:
        """This flow's records, and then the other's. Awaiting gives a `list`.

        >>> await (amr.items([1]) + amr.items([2]))
        [1, 2]
        """
        if not isinstance(other, Flow):
            raise TypeError(
                f"+ joins two flows; write amr.items(...) around {type(other).__name__}"
            )
        return Flow(Plan(self._plan.branches + other._plan.branches))

    # Formats

    def words(
        self: Flow[Document | str], **options: Unpack[WordOptions]
    ) -> Flow[str, ListResult[str]]:
        """Yield the words of each document or string. Awaiting gives a `list`.

        It takes the options of `amr.words`: `tokenizer`, `keep_case`, `nouns`, `stopwords`,
        `min_length` and `ngram`.

        >>> await amr.items(["The cat sat."]).words(stopwords=["the"])
        ['cat', 'sat']
        """
        return Flow(self._plan.then(Words(Tokenizer.from_options(**options))))

    def lines(self: Flow[Document | str]) -> Flow[str, ListResult[str]]:
        """Yield each line of each document or string, without its ending. Awaiting gives a `list`.

        >>> await amr.files("notes.txt").lines()
        ['The cat sat.', 'The end.']
        """
        return Flow(self._plan.then(Lines()))

    @overload
    def jsonl(self: Flow[Document | str], type: None = None) -> Flow[Any, ListResult[Any]]: ...
    @overload
    def jsonl(self: Flow[Document | str], type: type[U]) -> Flow[U, ListResult[U]]: ...
    def jsonl(self, type: Any = None) -> Flow[Any]:  # noqa: A002
        """Yield a value for each line of JSON that is not blank. Awaiting gives a `list`.

        :param type: a dataclass, a pydantic model or anything that msgspec decodes, for each line.

        >>> await amr.items(['{"n": 1}\\n{"n": 2}']).jsonl()
        [{'n': 1}, {'n': 2}]
        """
        from amr.readers.records import JsonLines

        return Flow(self._plan.then(JsonLines.of(type)))

    def csv(
        self: Flow[Document | str], separator: str | None = None, header_row: int | None = None
    ) -> Flow[dict[str, str], ListResult[dict[str, str]]]:
        """Yield a `dict` of strings for each row under the header. Awaiting gives a `list`.

        :param separator: by default, whichever of comma, tab, `;` and `|` divides the rows evenly.
        :param header_row: the header's line, from 1; by default, the first that is not a title.

        >>> await amr.items([amr.Document("a.csv", "item;price\\ntea;3\\n")]).csv()
        [{'item': 'tea', 'price': '3'}]
        """
        from amr.formats.table_header import TableOptions
        from amr.readers.records import Csv

        return Flow(self._plan.then(Csv(TableOptions.of(separator, header_row))))

    def parquet(
        self: Flow[Document], columns: Iterable[str] | None = None
    ) -> Flow[dict[str, Any], ListResult[dict[str, Any]]]:
        """Yield a `dict` for each row of Parquet files. Awaiting gives a `list`.

        It needs the `parquet` extra.

        :param columns: the only ones to read, which is much quicker.

        >>> _ = await amr.items([{"item": "tea", "price": 3}]).write("menu.parquet")
        >>> await amr.files("menu.parquet").parquet(columns=["price"])
        [{'price': 3}]
        """

        from amr.readers.parquet import Parquet

        return Flow(self._plan.then(Parquet.of(columns)))

    def warc(self: Flow[Document]) -> Flow[Document, ListResult[Document]]:
        """Yield a `Document` for each successful response in WARC files, or each text in WET files.

        It needs the `warc` extra. Awaiting gives a `list`.

        >>> await amr.files("site.warc").warc().map(lambda page: page.location)
        ['https://example.com/']
        """
        from amr.formats import warc
        from amr.readers.archives import Warc

        warc.check_installed()
        return Flow(self._plan.then(Warc()))

    # Steps

    @overload
    def map(
        self, function: Callable[[T_co], Awaitable[U]], **options: Unpack[StepOptions]
    ) -> Flow[U, ListResult[U]]: ...
    @overload
    def map(
        self, function: Callable[[T_co], U], **options: Unpack[StepOptions]
    ) -> Flow[U, ListResult[U]]: ...
    def map(self, function: Any, **options: Unpack[StepOptions]) -> Flow[Any]:
        """Yield what a function or coroutine returns for each record. Awaiting gives a `list`.

        Like the other steps, it takes `StepOptions`: `concurrency` and `rate` for a coroutine, and
        `retries`, `timeout`, `retry_if` and `store`.

        >>> await amr.items([1, 2]).map(lambda n: n * 10)
        [10, 20]
        """
        return Flow(self._plan.then(step_for("map", function, options)))

    def flat_map(
        self,
        function: Callable[[T_co], Iterable[U] | Awaitable[Iterable[U]] | AsyncIterable[U]],
        **options: Unpack[StepOptions],
    ) -> Flow[U, ListResult[U]]:
        """Yield all that a function yields, or returns in an iterable. Awaiting gives a `list`.

        >>> await amr.items(["a b", "c"]).flat_map(str.split)
        ['a', 'b', 'c']
        """
        return Flow(self._plan.then(step_for("flat_map", function, options)))

    def filter(
        self, function: Callable[[T_co], object], **options: Unpack[StepOptions]
    ) -> Flow[T_co, ListResult[T_co]]:
        """Yield the records for which a function or coroutine is true. Awaiting gives a `list`.

        >>> await amr.items(range(5)).filter(lambda n: n % 2)
        [1, 3]
        """
        return Flow(self._plan.then(step_for("filter", function, options)))

    def map_batches(
        self,
        function: Callable[[list[T_co]], Iterable[U] | Awaitable[Iterable[U]] | AsyncIterable[U]],
        size: int | None = None,
        wait: float | None = None,
        **options: Unpack[StepOptions],
    ) -> Flow[U, ListResult[U]]:
        """Like `flat_map`, but each call gets a list of records. Awaiting gives a `list`.

        :param size: the records in each call but the last. By default a coroutine gets up to 100,
            and a `def` as many as suit a worker, which is quickest.
        :param wait: seconds until a short batch goes on: 1 if the source is async, else no limit.

        >>> await amr.items([1, 2, 3]).map_batches(lambda batch: [-n for n in batch], size=2)
        [-1, -2, -3]
        """
        step = step_for(
            "map_batches",
            function,
            options,
            None if size is None else checks.whole_number("size", size, 1),
        )
        if not step.size:
            if wait is not None:
                raise ValueError("wait needs a size")
            return Flow(self._plan.then(step))
        wait = _UNSIZED_WAIT if size is None and wait is None else wait
        return Flow(self._plan.in_order(checked_batch(step.size, wait, as_lists=False)).then(step))

    @overload
    def map_values(
        self: Flow[tuple[K, V], DictResult[K, V] | CounterResult[K]],
        function: Callable[[V], Awaitable[U] | U],
        **options: Unpack[StepOptions],
    ) -> Flow[tuple[K, U], DictResult[K, U]]: ...
    @overload
    def map_values(
        self: Flow[tuple[K, V]],
        function: Callable[[V], Awaitable[U] | U],
        **options: Unpack[StepOptions],
    ) -> Flow[tuple[K, U], ListResult[tuple[K, U]]]: ...
    def map_values(self, function: Any, **options: Unpack[StepOptions]) -> Flow[Any]:
        """Yield `(key, function(value))` for each pair.

        Awaiting gives a `dict` straight after a by-key step, and otherwise a `list`.

        >>> await amr.items([("a", 1), ("a", 2)]).group_by_key().map_values(sum)
        {'a': 3}
        """
        check_callable("map_values", function)
        step = replace(step_for("map", on_values(function), options), takes_values=True)
        is_keyed = self._plan.shape in ("dict", "counter")
        return Flow(replace(self._plan.then(step), shape="dict" if is_keyed else "list"))

    def for_each(
        self, function: Callable[[T_co], object], **options: Unpack[StepOptions]
    ) -> Runnable[Report]:
        """Call a function or coroutine for each record, and keep nothing. It ends the flow.

        Awaiting gives the `Report`.

        >>> (await amr.items([0, 0]).for_each(asyncio.sleep)).done
        2
        """
        return Runnable(
            replace(self._plan.then(step_for("for_each", function, options)), shape="report")
        )

    # In order

    def batch(
        self, size: int, wait: float | None = None
    ) -> Flow[list[T_co], ListResult[list[T_co]]]:
        """Yield lists of `size` records, and a short one at the end. Awaiting gives a `list`.

        :param wait: seconds until a short list goes on: 1 if the source is async, else no limit.

        >>> await amr.items(range(5)).batch(2)
        [[0, 1], [2, 3], [4]]
        """
        return Flow(self._plan.in_order(checked_batch(size, wait, as_lists=True)))

    def take(self, n: int) -> Flow[T_co, ListResult[T_co]]:
        """Yield the first `n` records, and then stop the source. Awaiting gives a `list`.

        A coroutine before it makes at most `concurrency` spare calls.

        >>> await amr.items(itertools.count()).take(3)
        [0, 1, 2]
        """
        return Flow(self._plan.ranked().in_order(Take(checks.whole_number("n", n, 0))))

    def per_window(
        self,
        build: Callable[[Flow[T_co, ListResult[T_co]]], Planned[U]],
        seconds: float | None = None,
        count: int | None = None,
        time: Callable[[T_co], Any] | None = None,
        late: float = 0,
    ) -> Flow[tuple[Window, U], ListResult[tuple[Window, U]]]:
        """Yield `(Window, result)` for each window that has records, in order, as it closes.

        Awaiting gives a `list`.

        :param build: from a flow of one window's records to the flow that gives its result.
        :param seconds: each window's length, by the clock or by `time`.
        :param count: or the records in each window.
        :param time: gives a record's own time, as a number or a datetime. It runs on the loop.
        :param late: a window stays open until a record is this much later than its end. A record
            for a window that has closed is a failure.

        >>> await amr.items([1, 2, 11]).per_window(lambda ns: ns.reduce(max), seconds=10, time=int)
        [(Window(start=0, end=10), 2), (Window(start=10, end=20), 11)]
        """
        windowing = checked_windowing(seconds, count, time, late)
        check_plain("per_window", build)
        check_plain("per_window's time", time or bool)
        built = build(Flow(Plan.of(Items(None))))
        if not isinstance(built, Planned):
            raise TypeError(f"per_window's function must return a flow, not {type(built).__name__}")
        inner = plan_of(built).finished()
        step = PerWindow(windowing, inner.last, partial(result_of_part, inner), inner.more_calls)
        return Flow(self._plan.in_order(step))

    # By key

    def frequencies(self: Flow[K]) -> Flow[tuple[K, int], CounterResult[K]]:
        """Count equal records, and yield `(record, count)`.

        Awaiting gives a `Counter`, most common first.

        >>> await amr.items([7, 8, 7]).frequencies()
        Counter({7: 2, 8: 1})
        """
        return Flow(self._plan.frequencies())

    def reduce_by_key(
        self: Flow[tuple[K, V]], function: Callable[[V, V], V]
    ) -> Flow[tuple[K, V], DictResult[K, V]]:
        """Combine each key's values, in input order, by an associative function.

        It takes and yields `(key, value)` pairs. Awaiting gives a `dict`.

        >>> await amr.items([("a", 1), ("a", 2)]).reduce_by_key(operator.add)
        {'a': 3}
        """
        check_plain("reduce_by_key", function)
        return Flow(self._plan.shuffle(by_key.ReduceByKey(function), "dict", live=True))

    def fold_by_key(
        self: Flow[tuple[K, V]],
        initial: Callable[[], U],
        step: Callable[[U, V], U],
        merge: Callable[[U, U], U] | None = None,
    ) -> Flow[tuple[K, U], DictResult[K, U]]:
        """Fold each key's values, and yield `(key, folded)`. Awaiting gives a `dict`.

        :param initial: makes a new start value for each key.
        :param step: from the fold so far and a value to the next fold.
        :param merge: joins two partial folds. With it, values are folded before they are shuffled.

        >>> await amr.items([("a", "x"), ("a", "y")]).fold_by_key(int, lambda n, _: n + 1)
        {'a': 2}
        """
        if not callable(initial):
            raise TypeError(f"fold_by_key takes a factory, such as `list` or `lambda: {initial!r}`")
        for function in (initial, step, merge or step):
            check_plain("fold_by_key", function)
        fold = by_key.Fold(initial, step)
        return Flow(
            self._plan.shuffle(by_key.FoldThenMerge(merge, fold) if merge else fold, "dict")
        )

    def group_by_key(self: Flow[tuple[K, V]]) -> Flow[tuple[K, list[V]], DictResult[K, list[V]]]:
        """Yield `(key, values)`, with each key's values in input order. Awaiting gives a `dict`.

        >>> await amr.items([("a", 1), ("a", 2)]).group_by_key()
        {'a': [1, 2]}
        """
        return Flow(self._plan.shuffle(by_key.GroupByKey(), "dict"))

    @overload
    def join(
        self: Flow[tuple[K, V]], other: Flow[tuple[K, U]], how: Literal["inner"] = "inner"
    ) -> Flow[tuple[K, tuple[V, U]], ListResult[tuple[K, tuple[V, U]]]]: ...
    @overload
    def join(
        self: Flow[tuple[K, V]], other: Flow[tuple[K, U]], how: Literal["left"]
    ) -> Flow[tuple[K, tuple[V, U | None]], ListResult[tuple[K, tuple[V, U | None]]]]: ...
    @overload
    def join(
        self: Flow[tuple[K, V]], other: Flow[tuple[K, U]], how: Literal["right", "outer"]
    ) -> Flow[
        tuple[K, tuple[V | None, U | None]], ListResult[tuple[K, tuple[V | None, U | None]]]
    ]: ...
    def join(self, other: Any, how: str = "inner") -> Flow[Any]:
        """Yield `(key, (left, right))` for every two records with equal keys.

        Awaiting gives a `list`.

        :param how: "left", "right" or "outer" also yields that side's unmatched records, with None.

        >>> await amr.items([("a", 1), ("b", 2)]).join(amr.items([("a", "x")]))
        [('a', (1, 'x'))]
        """
        if not isinstance(other, Flow):
            raise TypeError(
                f"join takes a flow; write amr.items(...) around {type(other).__name__}"
            )
        checks.one_of("how", how, ("inner", "left", "right", "outer"))
        return Flow(self._plan.join(other._plan, how))

    # Whole flow

    def distinct(self, key: Callable[[T_co], Any] | None = None) -> Flow[T_co, ListResult[T_co]]:
        """Yield the first of each set of equal records, in input order. Awaiting gives a `list`.

        :param key: records are equal if this gives them equal keys.

        >>> await amr.items([2, 1, 2]).distinct()
        [2, 1]
        """
        reducer = by_key.FirstSeen() if key is None else by_key.FirstByKey()
        return Flow(self._with_keys("distinct", key).shuffle(reducer).shuffle(Sort(keyed=True)))

    def sort(
        self, key: Callable[[T_co], Any] | None = None, reverse: bool = False
    ) -> Flow[T_co, ListResult[T_co]]:
        """Yield the records in stable order, as `sorted` does. Awaiting gives a `list`.

        :param key: what to sort each record by. A record whose key is NaN fails.

        >>> await amr.items(["cake", "tea"]).sort(key=len)
        ['tea', 'cake']
        """
        reducer = ReverseSort if checks.flag("reverse", reverse) else Sort
        return Flow(self._with_keys("sort", key).shuffle(reducer(keyed=key is not None)))

    def top(self, n: int, key: Callable[[T_co], Any] | None = None) -> Flow[T_co, ListResult[T_co]]:
        """Yield the `n` largest records by `key`, largest first. Awaiting gives a `list`.

        Straight after `frequencies`, and with no `key`, they are the most common.

        >>> await amr.items([3, 9, 5]).top(2)
        [9, 5]
        """
        checks.whole_number("n", n, 0)
        if self._plan.shape == "counter" and key is None:
            return Flow(self._plan.most_common(n))
        reducer = Top(n, keyed=key is not None)
        return Flow(replace(self._with_keys("top", key).shuffle(reducer), live=self._plan.live))

    def reduce(self: Flow[U], function: Callable[[U, U], U]) -> Runnable[U]:
        """Combine all records, in input order, by an associative function. It ends the flow.

        Awaiting gives the value, or raises `JobError` if there are no records.

        >>> await amr.items([1, 2, 3]).reduce(operator.add)
        6
        """
        check_plain("reduce", function)
        return Runnable(self._plan.shuffle(Reduce(function), "value"))

    def reduce_batches(
        self,
        function: Callable[[list[Any]], Awaitable[U] | U],
        size: int,
        **options: Unpack[StepOptions],
    ) -> Runnable[U]:
        """Make one value of up to `size` neighbours, level by level, until one is left.

        It ends the flow, as `reduce` does. The function may be a coroutine, as in summarising
        summaries. A single record is the result as it is.

        >>> await amr.items(["a", "b", "c"]).reduce_batches(lambda x: f"({''.join(x)})", 2)
        '((ab)(c))'
        """
        check_callable("reduce_batches", function)
        tree = step_for("map", function, options), checks.whole_number("size", size, 2)
        return Runnable(Plan(self._plan.branches, "value", tree=tree))

    # Running

    @async_with
    async def stream(self, **options: Unpack[Options]) -> AsyncIterator[Rows[T_co]]:
        """Run it in an `async with` block that gives the records as `Rows`, for `async for`.

        It takes the options of `run`. Leaving the block cancels the rest.

        >>> async with amr.items(range(3)).stream() as rows:
        ...     print([row async for row in rows])
        [0, 1, 2]
        """
        runtime, for_run = runtime_for(options)
        async with runtime as opened, opened.stream(self, **for_run) as rows:
            yield rows

    async def write(self, path: str | os.PathLike[str], **options: Unpack[Options]) -> Report:
        """Run it, and replace a file atomically with its records. Awaiting gives the `Report`.

        The suffix names the format: .jsonl, .ndjson, .json, .csv, .tsv or .txt, and then perhaps
        .gz, .bz2, .xz or .zst; or .parquet. It takes the options of `run`. If a source of files or
        URLs reads no input, or every record fails, the old file stays and `JobError` is raised.

        >>> (await amr.items([{"n": 1}]).write("numbers.csv")).complete
        True
        """
        runtime, for_run = runtime_for(options)
        async with runtime as opened:
            return await opened.write(self, path, **for_run)

    def _with_keys(self, verb: str, key: Any) -> Plan:
        """A key function is a step like any other, so its failures are retried and blamed."""
        if key is None:
            return self._plan
        check_callable(verb, key)
        return self._plan.then(step_for("map", adapted(key, adapters.with_record)))

    if not TYPE_CHECKING:

        def __iter__(self) -> NoReturn:
            raise TypeError("a flow is a plan: `await flow`, `amr.run(flow)` or use flow.stream()")

        __aiter__ = __iter__

        def __getattr__(self, name: str) -> NoReturn:
            hint = "; it is a plan, so await it first" if hasattr(CounterResult, name) else ""
            raise AttributeError(f"a flow has no {name!r}{hint}", name=name, obj=self)
