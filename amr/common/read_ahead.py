"""Reading a user's iterator ahead, with the answer of a loop that uses each record at once.

Such a loop lets an iterator refill one buffer, or clear what it has yielded. So records are
copied as they come, and where a copy is impossible or too late, the job is refused.
"""

from __future__ import annotations

import copy
import gc
import time
import types
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby, islice, takewhile
from typing import Any, TypeVar, cast

from amr.common.copying import Copier, SavedState, is_frozen, is_large
from amr.common.mutable_types import ATOMS, Buffer, Container, mutable_kind
from amr.errors import UsageError

T = TypeVar("T")

_GROUP = type(next(groupby("a"))[1])
_VIEWS = frozenset({_GROUP, chain, islice, takewhile})  # they read the iterator that yields them
_MOST_TABLES = 16
_WATCHED = 2  # records that an iterator has yielded last, and may still be working on


def once_through(values: Iterable[T]) -> Iterator[T]:
    """An iterator that calls `__iter__` once, as a for-loop does. Some rewind at each call."""
    return values if type(values) is types.GeneratorType else (value for value in values)


def read_into(
    records: list[Any],
    iterator: Iterator[object],
    keep: Callable[[Any], Any],
    most: int,
    until: float,
) -> bool:
    """Add up to so many records, and say whether the iterator has ended.

    It also stops when `time.perf_counter()` passes `until`. Large records take time to make, so
    this bounds memory without weighing each record.
    """
    append, count = records.append, 0
    for count, record in enumerate(islice(iterator, most), 1):
        if type(record) is tuple:  # the usual record, spared the calls of `keep`
            for item in record:
                if type(item) not in ATOMS:
                    record = keep(record)
                    break
        elif type(record) not in ATOMS:
            record = keep(record)
        append(record)
        if not count & 3 and time.perf_counter() > until:
            return False
    return count < most


def refuse_table(values: object, what: str) -> None:
    """Raise for a data frame: iterating over one gives its columns, which nobody means."""
    if hasattr(type(values), "columns") and hasattr(type(values), "shape"):
        raise UsageError(
            f"{what} is a {type(values).__name__}, which yields columns and not rows; use "
            '.to_dict("records") (pandas), .iter_rows(named=True) (Polars) or .to_pylist() (Arrow)'
        )


def is_view(value: object) -> bool:
    """Whether it is an iterator that reads the one which yielded it, as a `groupby` group does."""
    return type(value) in _VIEWS or (_is_built_in_iterator(value) and _reads_a_group(value))


def _is_built_in_iterator(value: object) -> bool:
    return type(value).__module__ in ("builtins", "itertools") and isinstance(value, Iterator)


def _reads_a_group(value: object, depth: int = 4) -> bool:
    """Whether a `groupby` group is among what it refers to, such as what a `map` reads from."""
    for part in gc.get_referents(value) if depth else ():
        may_lead_on = type(part) in (tuple, types.CellType) or _is_built_in_iterator(part)
        if type(part) is _GROUP or (may_lead_on and _reads_a_group(part, depth - 1)):
            return True
    return False


class ReusedResults:
    """Copies the results of a function that returns one object again, and so may refill it.

    What that object holds is copied too, once the function has been seen to refill it.
    """

    def __init__(self) -> None:
        self.reuses = self._refills = False
        self._keeper = Keeper()
        self._last: dict[int, tuple[object, object]] = {}
        """By `id`: the objects in the last result, each with its copy."""

    def call(self, function: Callable[[object], object], argument: object) -> object:
        result = function(argument)
        if type(result) is not tuple:
            return self._kept((result,))[0]
        return result if is_frozen(result) else self._kept(result)

    def _kept(self, parts: tuple[object, ...]) -> tuple[object, ...]:
        last, self._last = self._last, {}
        return tuple([self._copy(part, last.get(id(part))) for part in parts])

    def _copy(self, part: object, before: tuple[object, object] | None) -> object:
        kind = mutable_kind(type(part))  # type: ignore[arg-type]
        if not kind or (isinstance(kind, Container) and is_large(part)):
            return part
        self._refills = self._refills or bool(before and not _equal(*before))
        is_deep = self._refills or not self.reuses
        copied = self._keeper.keep(part, watch=False) if is_deep else copy.copy(part)
        self.reuses, self._last[id(part)] = self.reuses or bool(before), (part, copied)
        return copied


class FirstResults:
    """Refuses a coroutine whose second result is its first one, refilled. Its calls overlap, so
    no copy would be sure to hold what one call put there."""

    def __init__(self, name: str, is_watching: bool) -> None:
        self.is_watching = is_watching
        self._name = name
        self._first: list[SavedState] | None = None

    def see(self, result: object, argument: object) -> None:
        parts = result if type(result) is tuple else (result,)
        if self._first is None:
            given = SavedState(argument).states
            self._first = [SavedState(part, given) for part in parts]
            return
        self.is_watching, first, self._first = False, self._first, []
        for before, part in zip(first, parts, strict=False):
            if before.value is part and before.changed():
                raise UsageError(
                    f"{self._name} returned the same {type(part).__name__} twice, with other "
                    "contents, but its calls overlap. Return a new one each time"
                )


def _reused(value: object) -> UsageError:
    return UsageError(
        f"an iterator changed a {type(value).__name__} that it had yielded, before amr was done "
        "with it. amr reads ahead, so yield a new object each time, or `copy.deepcopy(record)`"
    )


@dataclass(eq=False, repr=False)
class _Group(Iterator[Any]):
    """What is left of an `itertools.groupby` group. As plain data, it is restored for a retry."""

    rest: deque[Any]

    def __next__(self) -> Any:
        if not self.rest:
            raise StopIteration
        return self.rest.popleft()


class Keeper(Copier):
    """Makes each record safe from the iterator that yielded it.

    A large object that is found unchanged in a second record is taken for a lookup table. It is
    not copied for each record, and `check` makes sure that it has stayed as it was.
    """

    def __init__(self) -> None:
        super().__init__()
        self._candidates: dict[int, tuple[Any, Any]] = {}
        self._tables: dict[int, tuple[Any, Any]] = {}
        self._objects: dict[int, tuple[object, dict[str, object]]] = {}
        """The latest record's objects that cannot be copied, with their plain attributes."""
        self._objects_before = self._objects
        self._root: object = None
        self._watch = True
        self._unchecked: set[int] = set()
        self.has_new_tables = False

    def keep(self, record: object, watch: bool = True) -> Any:
        """A copy of the record. With `watch`, a reused object that cannot be copied is refused."""
        if type(record) is tuple and ATOMS.issuperset(map(type, record)):
            return record
        if type(record) is dict and ATOMS.issuperset(map(type, record.values())):
            return record.copy()
        self._root, self._watch = record, watch
        self._objects_before, self._objects = self._objects, {}
        try:
            return self.copy(record)
        except RecursionError:
            return record
        finally:
            if self._candidates:
                self._candidates = {k: v for k, v in self._candidates.items() if k in self.copies}
            self.copies, self._root = {}, None

    def copy_other(self, value: object) -> object:
        if is_view(value):
            return _Group(deque(cast(Iterator[object], value)))
        if self._watch and type(getattr(value, "__dict__", None)) is dict:
            # Only plain values, and not a cache that is filled on first use.
            now = {k: v for k, v in vars(value).items() if type(v) in ATOMS}
            _, then = self._objects_before.get(id(value), (None, now))
            if any(now.get(k, v) is not v and now[k] != v for k, v in then.items()):
                raise _reused(value)
            self._objects[id(value)] = value, now
        return value

    def copy_new(self, value: object, kind: Container | Buffer) -> Any:
        if value is self._root or not is_large(value):
            return super().copy_new(value, kind)
        if (key := id(value)) in self._tables:
            self._unchecked.add(key)
            return value
        if (seen := self._candidates.get(key)) and _equal(*seen):
            if len(self._tables) == _MOST_TABLES:
                self.check()
                del self._tables[next(iter(self._tables))]
            self._tables[key] = seen
            self._unchecked.add(key)
            self.has_new_tables = True
            return value
        self._candidates[key] = value, (copied := super().copy_new(value, kind))
        return copied

    def check(self) -> None:
        """Refuse the job if a table has changed since it was yielded."""
        unchecked, self._unchecked, self.has_new_tables = self._unchecked, set(), False
        for table, copied in map(self._tables.__getitem__, unchecked):
            if not _equal(table, copied):
                raise _reused(table)


def _equal(value: object, copied: object) -> bool:
    kind = mutable_kind(type(value))  # type: ignore[arg-type]
    try:
        return kind.equal(value, copied) if isinstance(kind, Buffer) else bool(value == copied)
    except Exception:  # as from an array in a list
        return False


class ReadAhead:
    """A source's records that have been read and not yet taken.

    With `originals`, records are not copied until the source is seen to change one: a coroutine
    should get the caller's own objects, as the body of a loop would.
    """

    def __init__(self, originals: bool) -> None:
        self.ready: list[Any] = []
        self._keeper, self._originals = Keeper(), originals
        self._taken = 0
        self._recent: deque[tuple[int, Any]] = deque(maxlen=_WATCHED)
        self._watched: list[tuple[int, SavedState]] = []
        self._tables: dict[int, Any] = {}

    def read(self, iterator: Iterator[object], most: int, until: float) -> bool:
        """Read up to so many records, as `read_into` does."""
        self._start_watching()
        ended = read_into(self.ready, iterator, self._keep, most, until)
        self._stop_watching()
        return ended

    async def read_one(self, iterator: AsyncIterator[Any]) -> None:
        """Add a record, or raise StopAsyncIteration."""
        step = anext(iterator)
        record = await (self._watching(step) if self._recent else step)
        self.ready.append(record if type(record) in ATOMS else self._keep(record))
        self._watched.clear()

    def take(self, most: int) -> list[Any]:
        some, self.ready[:most] = self.ready[:most], []
        self._taken += len(some)
        return some

    def check(self) -> None:
        """When the source has ended, refuse the job if it changed a table that it had yielded."""
        self._keeper.check()

    def _keep(self, record: object) -> Any:
        if not self._originals:
            return self._keeper.keep(record)
        if is_frozen(record):
            return record
        number, state = self._taken + len(self.ready), SavedState(record, self._tables)
        if any(map(is_view, state.iterators)):
            record = self._keeper.keep(record, watch=False)
            state = SavedState(record, self._tables)
        elif not (state.states or type(record) is tuple):
            self._keeper.keep(record)  # not plain data, so this only checks it for reuse
        if state.states:
            self._recent.append((number, record))
            self._watched.append((number, state))
            if len(self._watched) == 8:  # enough to tell a table from a buffer
                self._note_tables()
        return record

    def _note_tables(self) -> None:
        for _, state in self._watched[:1]:
            large = {key: node for key, (node, _, _) in state.states.items() if is_large(node)}
            shared = large.keys() & self._watched[-1][1].states.keys()
            if shared and len(self._watched) > 1 and not state.changed():
                self._tables |= {key: large[key] for key in shared if large[key] is not state.value}

    def _start_watching(self) -> None:
        self._watched = [(n, SavedState(record, self._tables)) for n, record in self._recent]

    def _stop_watching(self) -> None:
        """Only the source has run since `_start_watching`, so any change is its doing."""
        self._note_tables()
        watched, self._watched = self._watched, []
        if not any(state.changed() for _, state in watched):
            return
        self._originals = False
        self._recent.clear()
        for number, state in watched:
            if (instance := state.changed_instance()) is not None:
                raise _reused(instance)
            if number >= self._taken:
                self.ready[number - self._taken] = state.as_it_was()
            elif state.changed():
                raise _reused(state.value)

    @types.coroutine
    def _watching(self, awaitable: Awaitable[Any]) -> Generator[Any, Any, Any]:
        """Await it, and watch only while its own code runs, since other tasks run in between."""
        steps = awaitable.__await__()
        advance: Callable[[Any], Any] = steps.send
        given = None
        while True:
            self._start_watching()
            try:
                signal = advance(given)
            except StopIteration as stop:
                return stop.value
            finally:
                self._stop_watching()
            try:
                advance, given = steps.send, (yield signal)
            except BaseException as error:
                advance, given = steps.throw, error
