"""A user's function as a step, wherever it runs: its arguments, and what its results mean."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain, compress
from types import GeneratorType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from amr.common.copying import SavedState, is_frozen
from amr.common.read_ahead import once_through, refuse_table
from amr.common.retry import RetryPolicy
from amr.common.service_errors import answer_in
from amr.engine.task.chunks import Chunk, Origin
from amr.errors import InputError, UsageError

if TYPE_CHECKING:
    from amr.common.throttle import Rate

Verb = Literal["map", "filter", "flat_map", "map_batches", "for_each"]


COLLECTIONS = frozenset({list, tuple, set, frozenset, type({}.items()), type({}.values())})
"""Results that hold all their records already, so that none can change as the next is read."""
DROPPED: Any = object()
"""The result of a call that failed for good."""


class CallOptions(NamedTuple):
    """One step's own options. Where one is None, the run's applies."""

    concurrency: int | None = None
    rates: tuple[Rate, ...] = ()
    retries: int | None = None
    timeout: float | None = None
    retry_if: Callable[[Any], object] | None = None
    store: bool = True


@dataclass(frozen=True, eq=False, repr=False)
class Call:
    """A user's function, and what its results mean."""

    verb: Verb
    function: Callable[[Any], Any]
    name: str
    size: int | None = None
    """The most records in one call of `map_batches`."""
    options: CallOptions = field(default_factory=CallOptions)
    takes_values: bool = False
    """Whether the user's function sees only the value of each pair."""
    builtin = False
    _for_an_awaitable = (
        ", but a plain `def` or lambda runs in a worker process. Write "
        "`async def step(x): return await ...`, or use functools.partial"
    )

    def identity(self) -> object:
        return self.verb, self.name, self.size

    @property
    def function_name(self) -> str:
        return self.name.partition(" function ")[2]

    @property
    def expands(self) -> bool:
        return self.verb in ("flat_map", "map_batches")

    def arguments(self, chunk: Chunk) -> Chunk:
        """What each call is given: a record, or for `map_batches` a list of them."""
        if self.verb != "map_batches":
            return chunk
        records, locate = chunk
        size = self.size or len(records) or 1
        batches = [list(records[at : at + size]) for at in range(0, len(records), size)]
        return Chunk(batches, lambda index: locate(index * size))

    def invoke(self, argument: Any) -> Any:
        """Call the function. For `map_batches` it gets a new list, which it is free to use up."""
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
        if self.verb == "for_each":
            return Chunk((), arguments.locate)
        if self.verb == "filter":
            return arguments.where(results)
        ends: list[int] = []

        def locate(index: int) -> Origin:
            if not ends:
                ends.extend(accumulate(map(len, results)))
            return arguments.locate(bisect_right(ends, index))

        return Chunk(list(chain.from_iterable(results)), locate)

    def iterate(self, result: Any) -> Iterator[Any]:
        """An iterator over what one call of `flat_map` or `map_batches` gave."""
        if type(result) is not GeneratorType:
            refuse_table(result, f"the result of {self.name}")
            if self.verb == "map_batches":
                self._refuse_one_value(result)
        try:
            return once_through(result)
        except TypeError:
            self.refuse_awaitables([result])
            raise InputError(
                f"{self.name} must return an iterable or yield, but it returned "
                f"{type(result).__name__}; return [] for no records"
            ) from None

    def _refuse_one_value(self, result: object) -> None:
        """No record is to blame if `map_batches` gives no records, so none is called again."""
        if isinstance(result, str | bytes | Mapping | None) or hasattr(result, "model_dump"):
            raise UsageError(
                f"{self.name} must return a list of records or yield them, but it returned "
                f"{type(result).__name__}. For one value from each batch, use .batch(n).map(f), "
                "and for none, .batch(n).for_each(f)"
            )

    def retry_policy(self, of_run: RetryPolicy) -> RetryPolicy:
        retries = self.options.retries
        return RetryPolicy(of_run.retries if retries is None else retries, self.options.retry_if)

    def refuse_awaitables(self, results: Sequence[object]) -> None:
        if any(issubclass(kind, Awaitable) for kind in set(map(type, results))):
            for result in results:
                getattr(result, "close", object)()  # or Python warns that it was never awaited
            raise UsageError(f"{self.name} returned an awaitable{self._for_an_awaitable}")


def may_retry(argument: object) -> bool:
    """False if a failed attempt may have used up an iterator, so that a retry would get less."""
    return is_frozen(argument) or not SavedState(argument).iterators


def may_split(batch: Sequence[object], error: BaseException) -> bool:
    """Whether to call a batch that has failed for good record by record, to find the bad ones."""
    answer = answer_in(error)
    return (
        len(batch) > 1 and (not answer or answer.may_be_about_content) and may_retry(tuple(batch))
    )
