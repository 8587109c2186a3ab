"""The by-key operators."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, repeat
from operator import add
from typing import Any

from amr.engine.keys import checked_keys, checked_pairs
from amr.engine.parts import Chunk
from amr.engine.reducers.base import ReducerError
from amr.engine.reducers.hashed import Columns, Hashed, Table, tables
from amr.engine.task import Task
from amr.workers.pickling import PackedError

Helpings = Iterator[tuple[list[Any], list[Any]]]
_NOTHING: Any = object()


def add_up(table: Table, keys: list[Any], numbers: Iterable[Any]) -> None:
    """A loop in C: `update` stores each sum before it asks for the next."""
    dict.update(table, zip(keys, map(add, map(table.get, keys, repeat(0)), numbers), strict=True))


class Frequencies(Hashed):
    commutes = True
    merge_at = 16

    def columns(self, chunks: Iterator[Chunk], task: Task) -> Helpings:
        keys = ((some,) for some in checked_keys(chunks, task))
        return tables(Counter.update, keys, task, Counter)

    def absorb(self, table: Table, keys: list[Any], values: list[Any]) -> None:
        add_up(table, keys, values)


@dataclass(frozen=True)
class ReduceByKey(Hashed):
    function: Callable[[Any, Any], Any]
    builtin = False
    merge_at = 16

    def columns(self, chunks: Iterator[Chunk], task: Task) -> Helpings:
        return tables(self.absorb, checked_pairs(chunks, task), task)

    def absorb(self, table: Table, keys: list[Any], values: list[Any]) -> None:
        function, get = self.function, table.get
        try:
            for key, value in zip(keys, values, strict=True):
                so_far = get(key, _NOTHING)
                table[key] = value if so_far is _NOTHING else function(so_far, value)
        except BaseException as error:
            raise ReducerError(key, PackedError.pack(error)) from error


@dataclass(frozen=True)
class Fold(Hashed):
    """With no way to merge, every value travels, and is folded where its key ends up."""

    initial: Callable[[], Any]
    step: Callable[[Any, Any], Any]
    builtin = False

    def absorb(self, table: Table, keys: list[Any], values: list[Any]) -> None:
        initial, step, get = self.initial, self.step, table.get
        try:
            for key, value in zip(keys, values, strict=True):
                so_far = get(key, _NOTHING)
                table[key] = step(initial() if so_far is _NOTHING else so_far, value)
        except BaseException as error:
            raise ReducerError(key, PackedError.pack(error)) from error


@dataclass(frozen=True)
class FoldThenMerge(ReduceByKey):
    fold: Fold

    def columns(self, chunks: Iterator[Chunk], task: Task) -> Helpings:
        return tables(self.fold.absorb, checked_pairs(chunks, task), task)


class GroupByKey(Hashed):
    def table(self, pieces: Iterable[Columns], task: Task) -> Table:
        groups: defaultdict[Any, list[Any]] = defaultdict(list)
        for keys, values, _ in pieces:
            deque(map(list.append, map(groups.__getitem__, keys), values), maxlen=0)
        return groups


@dataclass(frozen=True)
class Join(GroupByKey):
    """The right side's branches come first. They fill a table that the left side streams past."""

    right_branches: int

    def rows(self, pieces: Iterator[Columns], task: Task) -> Iterator[Any]:
        first_left: list[Columns] = []

        def right_side() -> Iterator[Columns]:
            for piece in pieces:
                if piece.branch >= self.right_branches:
                    first_left.append(piece)
                    return
                yield piece

        matches = self.table(right_side(), task).get
        return (
            (key, (left, right))
            for side in (first_left, pieces)
            for keys, values, _ in side
            for key, left in zip(keys, values, strict=True)
            for right in matches(key, ())
        )


class FirstSeen(Hashed):
    """(place in the input, record) for each distinct record. Sorting that restores the order."""

    merge_at = 16

    def columns(self, chunks: Iterator[Chunk], task: Task) -> Helpings:
        places = count(((task.program.branch << 120) + int(task.start * (1 << 64))) << 40)

        def note(table: Table, keys: Sequence[Any]) -> None:
            deque(map(table.setdefault, keys, places), maxlen=0)

        return tables(note, ((keys,) for keys in checked_keys(chunks, task)), task)

    def absorb(self, table: Table, keys: list[Any], values: list[Any]) -> None:
        deque(map(table.setdefault, keys, values), maxlen=0)

    def rows(self, pieces: Iterator[Columns], task: Task) -> Iterable[Any]:
        table = self.table(pieces, task)
        return zip(table.values(), table, strict=True)
