"""Copies and snapshots of plain data, so that one piece of code cannot change another's."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Container as Collection
from collections.abc import Iterator
from operator import is_
from typing import Any, TypeVar, cast

from amr.common.mutable_types import (
    ATOMS,
    INSTANCE,
    Buffer,
    Container,
    KindOf,
    kind_among_clients,
    mutable_kind,
)

T = TypeVar("T")

LARGE = 256
"""Entries in a container from which it may be a table that many records share."""


def is_frozen(value: object) -> bool:
    """Whether it is a number or string, or a tuple of them: a quick test, not a complete one."""
    if type(value) is tuple:
        return ATOMS.issuperset(map(type, value)) or all(map(is_frozen, value))
    return type(value) in ATOMS


def is_large(value: object) -> bool:
    try:
        return max(len(value), getattr(value, "nbytes", 0) // 256) > LARGE  # type: ignore[arg-type]
    except TypeError:
        return False


class Copier:
    """Copies the plain data in values. An object that occurs twice is copied once."""

    def __init__(self) -> None:
        self.copies: dict[int, Any] = {}

    def copy(self, value: T) -> T:
        if type(value) in ATOMS:
            return value
        if not (kind := mutable_kind(type(value))):  # type: ignore[arg-type]
            return cast(T, self.copy_other(value))
        if id(value) not in self.copies:
            self.copies[id(value)] = self.copy_new(value, kind)
        copied: T = self.copies[id(value)]
        return copied

    def copy_other(self, value: object) -> object:
        """What stands for a value that is not plain data: by default, itself."""
        return value

    def copy_new(self, value: object, kind: Container | Buffer) -> Any:
        if isinstance(kind, Buffer):
            return kind.copy(value)
        parts = kind.read(value)
        if ATOMS.issuperset(map(type, parts)):
            return copy.copy(value) if type(value) is not dict else value.copy()
        return self.rebuild(value, kind, parts)

    def rebuild(self, value: object, kind: Container, parts: list[Any]) -> Any:
        """A value like this one that holds copies of these parts."""
        if isinstance(value, tuple):
            copies = list(map(self.copy, parts))
            return value if all(map(is_, copies, parts)) else tuple.__new__(type(value), copies)
        new = self.copies[id(value)] = copy.copy(value)  # noted first, in case it holds itself
        copies, present = list(map(self.copy, parts)), kind.read(new)
        if not _same_parts(copies, present):
            kind.write(new, copies)
        return new


class SavedState(Copier):
    """The state of the plain data in a value at one moment, without the objects in `skip`."""

    def __init__(
        self, value: object, skip: Collection[int] = (), kind_of: KindOf = kind_among_clients
    ) -> None:
        super().__init__()
        self.value = value
        self.states: dict[int, tuple[Any, Any, Any]] = {}
        """By `id`: each mutable object, its kind and its contents."""
        self.skipped: list[Any] = []
        self.iterators: list[object] = []
        """The generators and the like in it, which nothing can rewind."""
        instances, met = self._save([value], skip, kind_of), set[type]()
        while instances:
            # One that is reached through another of its class is a neighbour, and not a part.
            instances = [node for node in instances if type(node) not in met]
            met.update(map(type, instances))
            self.states |= {id(node): (node, INSTANCE, INSTANCE.read(node)) for node in instances}
            parts = [part for node in instances for part in self.states[id(node)][2]]
            instances = self._save([p for p in parts if type(p) not in ATOMS], skip, kind_of)

    def _save(self, todo: list[Any], skip: Collection[int], kind_of: KindOf) -> list[object]:
        """Save these values, as far as instances of ordinary classes, which it returns."""
        instances = []
        while todo:
            node = todo.pop()
            if not (kind := kind_of(node, node is self.value)):
                built_in = type(node).__module__ in ("builtins", "itertools", "_csv")
                if built_in and isinstance(node, Iterator):
                    self.iterators.append(node)
            elif id(node) in skip:
                self.skipped.append(node)
            elif id(node) in self.states:
                continue
            elif kind is INSTANCE:
                instances.append(node)
            elif isinstance(kind, Buffer):
                self.states[id(node)] = node, kind, kind.copy(node)
            else:
                parts = kind.read(node)
                if not isinstance(node, tuple):
                    self.states[id(node)] = node, kind, parts
                if not ATOMS.issuperset(map(type, parts)):
                    todo += [part for part in parts if type(part) not in ATOMS]
        return instances

    def changed(self) -> bool:
        return not all(map(_unchanged, self.states.values()))

    def changed_instance(self) -> object:
        """An instance of an ordinary class that has changed, which `as_it_was` cannot copy."""
        changed = (state[0] for state in self.states.values() if not _unchanged(state))
        return next((node for node in changed if not mutable_kind(node.__class__)), None)

    def restore(self, skip: Collection[int] = ()) -> None:
        """Undo every change in place, except in the objects in `skip` and what they hold."""
        todo, seen = [self.value], set[int]()
        while todo:
            if id(node := todo.pop()) in skip or id(node) in seen:
                continue
            seen.add(id(node))
            if state := self.states.get(id(node)):
                _, kind, contents = state
                if not _unchanged(state):
                    kind.write(node, contents)
                todo += contents if isinstance(kind, Container) else ()
            elif isinstance(node, tuple):
                todo += node

    def of(self, part: object) -> SavedState:
        """The same snapshot, for restoring only one part of its value."""
        narrowed = copy.copy(self)
        narrowed.value = part
        return narrowed

    def as_it_was(self) -> Any:
        """A copy of the value as it was at that moment."""
        return self.copy(self.value)

    def copy_new(self, value: object, kind: Container | Buffer) -> Any:
        if id(value) not in self.states:
            return super().copy_new(value, kind) if isinstance(value, tuple) else value
        contents = self.states[id(value)][2]
        return contents if isinstance(kind, Buffer) else self.rebuild(value, kind, contents)


class SavedArguments:
    """Snapshots of one step's arguments, from which a failed attempt's changes are undone.

    An object that is in the arguments of neighbouring calls is shared, like a client, and is left
    alone: undoing one call's changes would undo the others' too. Where calls do not overlap, that
    holds only for large objects, which would take too long to save for each call.
    """

    def __init__(self, calls_overlap: bool, kind_of: KindOf = kind_among_clients) -> None:
        self._calls_overlap, self._kind_of = calls_overlap, kind_of
        self._users: Counter[int] = Counter()
        self._shared: set[int] = set()
        self._previous: SavedState | None = None

    def save(self, argument: object) -> SavedState:
        """Call `release` when the last attempt has ended."""
        saved = SavedState(argument, self._users, self._kind_of)
        self._shared.update(map(id, saved.skipped))
        saved.skipped += [
            node for node, _, _ in saved.states.values() if self._calls_overlap or is_large(node)
        ]
        for node in saved.skipped:
            self._users[id(node)] += 1
        return saved

    def restore(self, saved: SavedState) -> None:
        saved.restore(self._shared)

    def release(self, saved: SavedState) -> None:
        older, self._previous = self._previous, saved  # kept until the next call has been compared
        for key in map(id, older.skipped if older else ()):
            if self._users[key] > 1:
                self._users[key] -= 1
            else:
                self._users.pop(key)
                self._shared.discard(key)


def _same_parts(a: list[Any], b: list[Any]) -> bool:
    return len(a) == len(b) and all(map(is_, a, b))


def _unchanged(state: tuple[Any, Container | Buffer, Any]) -> bool:
    node, kind, contents = state
    if isinstance(kind, Buffer):
        return kind.equal(node, contents)
    return _same_parts(kind.read(node), contents)
