"""The by-key operators."""

from __future__ import annotations

import copy
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count, islice, repeat
from operator import add
from typing import Any

from amr.common.copying import Copier, is_frozen
from amr.common.mutable_types import ATOMS, mutable_kind
from amr.engine.reducers.hashed import Columns, Hashed, Table, tables
from amr.engine.reducers.keys import checked_keys, checked_pairs
from amr.engine.task.chunks import Chunk, add_up
from amr.engine.task.reducer import ReducerError, function_identity
from amr.engine.task.task import Task
from amr.workers.exceptions import PackedError

ColumnBatches = Iterator[tuple[list[Any], list[Any]]]
_NOTHING: Any = object()


class Frequencies(Hashed):
    """`frequencies`: counts equal records."""

    commutes = True
    merge_at = 16

    def identity(self) -> object:
        return "Frequencies"

    def columns(self, chunks: Iterator[Chunk], task: Task) -> ColumnBatches:
        keys = ((some,) for some in checked_keys(chunks, task))
        return tables(Counter.update, keys, task, Counter)

    def absorb(self, table: Table, keys: list[Any], values: list[Any]) -> None:
        add_up(table, keys, values)


@dataclass(frozen=True, eq=False, repr=False)
class ReduceByKey(Hashed):
    """`reduce_by_key`: combines values before the shuffle, and again after it."""

    function: Callable[[Any, Any], Any]
    builtin = False
    merge_at = 16

    def identity(self) -> object:
        return "ReduceByKey", function_identity(self.function)

    def columns(self, chunks: Iterator[Chunk], task: Task) -> ColumnBatches:
        return tables(self.absorb, checked_pairs(chunks, task), task)

    def absorb(self, table: Table, keys: list[Any], values: list[Any]) -> None:
        function, get = self.function, table.get
        try:
            for key, value in zip(keys, values, strict=True):
                so_far = get(key, _NOTHING)
                table[key] = value if so_far is _NOTHING else function(so_far, value)
        except BaseException as error:
            raise ReducerError(key, PackedError.pack(error)) from error


@dataclass(frozen=True, eq=False, repr=False)
class Fold(Hashed):
    """`fold_by_key` without `merge`: every value travels, and is folded where its key ends up."""

    initial: Callable[[], Any]
    step: Callable[[Any, Any], Any]
    builtin = False

    def identity(self) -> object:
        return "Fold", function_identity(self.initial), function_identity(self.step)

    def absorb(self, table: Table, keys: list[Any], values: list[Any]) -> None:
        initial, step, get = self.initial, self.step, table.get
        try:
            for key, value in zip(keys, values, strict=True):
                so_far = get(key, _NOTHING)
                table[key] = step(initial() if so_far is _NOTHING else so_far, value)
        except BaseException as error:
            raise ReducerError(key, PackedError.pack(error)) from error


@dataclass(frozen=True, eq=False, repr=False)
class FoldThenMerge(ReduceByKey):
    """`fold_by_key` with `merge`: folds values before the shuffle, and merges the folds after."""

    fold: Fold

    def identity(self) -> object:
        return "FoldThenMerge", function_identity(self.function), self.fold.identity()

    def columns(self, chunks: Iterator[Chunk], task: Task) -> ColumnBatches:
        return tables(self.fold.absorb, checked_pairs(chunks, task), task)


class GroupByKey(Hashed):
    """`group_by_key`: lists each key's values."""

    def identity(self) -> object:
        return "GroupByKey"

    def table(self, pieces: Iterable[Columns], task: Task) -> Table:
        groups: defaultdict[Any, list[Any]] = defaultdict(list)
        for keys, values, _ in pieces:
            deque(map(list.append, map(groups.__getitem__, keys), values), maxlen=0)
        return groups


@dataclass(frozen=True, eq=False, repr=False)
class Join(GroupByKey):
    """`join`: the right side's branches come first, and fill a table that the left streams past."""

    right_branches: int
    how: str = "inner"

    def identity(self) -> object:
        return "Join", self.right_branches, *[self.how] * (self.how != "inner")

    def rows(self, pieces: Iterator[Columns], task: Task) -> Iterator[Any]:
        return chain.from_iterable(self._joined(pieces, task))

    def _joined(self, pieces: Iterator[Columns], task: Task) -> Iterator[Iterator[Any]]:
        first_left: list[Columns] = []

        def right_side() -> Iterator[Columns]:
            for piece in pieces:
                if piece.label >= self.right_branches:
                    first_left.append(piece)
                    return
                yield piece

        table = self.table(right_side(), task)
        frozen = all(map(is_frozen, chain.from_iterable(table.values())))
        repeats = any(len(values) > 1 for values in table.values())
        matches, unmatched = table.get, (None,) if self.how in ("left", "outer") else ()
        unused = dict(table) if self.how in ("right", "outer") else {}
        for keys, values, _ in chain(first_left, pieces):
            pairs = zip(keys, values, strict=True)
            if unused:
                deque(map(unused.pop, keys, repeat(None)), maxlen=0)
            if frozen and not (repeats and not all(map(is_frozen, values))):
                yield ((k, (left, right)) for k, left in pairs for right in matches(k, unmatched))
            else:  # each record gets objects of its own, which later steps are free to change
                yield (
                    (key, (_own(left) if repeats else left, _own(right)))
                    for key, left in pairs
                    for right in matches(key, unmatched)
                )
        yield ((key, (None, right)) for key, rights in unused.items() for right in rights)


def _own(value: object) -> Any:
    return value if is_frozen(value) else _DeepCopier().copy(value)


class _DeepCopier(Copier):
    """Copies any object. Values in a shuffle have been pickled, so none is a client or a lock."""

    def copy(self, value: object) -> Any:
        is_plain = type(value) in ATOMS or mutable_kind(type(value))  # type: ignore[arg-type]
        return super().copy(value) if is_plain else copy.deepcopy(value)


class FirstSeen(Hashed):
    """`distinct`: yields (place in the input, record), which a sort then puts back in order.

    Places are too wide to pickle quickly, so a task sends them as offsets from its label.
    """

    merge_at = 16

    def identity(self) -> object:
        return "FirstSeen"

    def label(self, task: Task) -> int:
        return ((task.settings.branch << 120) + int(task.start * (1 << 64))) << 40

    def columns(self, chunks: Iterator[Chunk], task: Task) -> ColumnBatches:
        def note(table: Table, keys: Sequence[object]) -> None:
            table.update(zip(keys, repeat(None)))

        offsets = count()
        for keys, _ in tables(note, ((keys,) for keys in checked_keys(chunks, task)), task):
            yield keys, list(islice(offsets, len(keys)))

    def absorb(self, table: Table, keys: list[Any], values: Iterable[Any]) -> None:
        deque(map(table.setdefault, keys, values), maxlen=0)

    def table(self, pieces: Iterable[Columns], task: Task) -> Table:
        table: Table = {}
        for keys, values, label in pieces:
            self.absorb(table, keys, self._with_places(values, label) if label else values)
        return table

    def rows(self, pieces: Iterator[Columns], task: Task) -> Iterable[Any]:
        table = self.table(pieces, task)
        return zip(table.values(), table, strict=True)

    def _with_places(self, values: list[Any], label: int) -> Iterator[Any]:
        return map(add, values, repeat(label))


class FirstByKey(FirstSeen):
    """`distinct` with a key: takes (key, record), and yields (place in the input, record)."""

    def identity(self) -> object:
        return "FirstByKey"

    def columns(self, chunks: Iterator[Chunk], task: Task) -> ColumnBatches:
        offsets = count()

        def note(table: Table, keys: list[Any], records: list[Any]) -> None:
            self.absorb(table, keys, zip(offsets, records, strict=False))

        return tables(note, checked_pairs(chunks, task), task)

    def rows(self, pieces: Iterator[Columns], task: Task) -> Iterable[Any]:
        return self.table(pieces, task).values()

    def _with_places(self, values: list[Any], label: int) -> Iterator[Any]:
        return ((label + offset, record) for offset, record in values)
