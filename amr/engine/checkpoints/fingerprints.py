"""What a step's results depend on, beside its argument, as digests that can be compared later.

That is its code and the code of the user's own functions that it calls, its bound arguments, and
the plain data that it reads but never assigns or fills. A client is taken for the state of the
world. So is a flag, or a collection that only decides whether to raise, unless its name is in
capitals.
"""

from __future__ import annotations

import functools
import hashlib
import inspect
import re
import sys
import typing
from argparse import Namespace
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, time, timedelta
from enum import Enum
from numbers import Number
from pathlib import PurePath
from string import Template
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple, cast
from uuid import UUID

from amr.common.own_code import is_own_class, is_own_function
from amr.common.records import field_names
from amr.engine.checkpoints import bytecode
from amr.workers.user_modules import captured_by, is_own, names_in

PYTHON = "the version of Python"
_SECRET = re.compile(
    r"(?i)(?:api|access|auth|bearer|subscription)[-_]?(?:key|token)|^token$"
    r"|(?:secret|password|passwd|authorization|cookie)$"
)
_CREDENTIAL = re.compile(r"(?:Bearer|Basic) \S+").fullmatch
STATE = ""
"""In place of the digest of a variable that was seen to change while the job ran."""
_DEEPEST = 20


class Fingerprint(NamedTuple):
    """What one function depends on."""

    digests: dict[str, str]
    """By a phrase that names the thing for a person, such as "its argument model"."""
    classes: list[type]
    """The classes that it mentions."""
    may_be_state: set[str]
    """The phrases for its numbers and collections whose names are not in capitals."""


def fingerprints(functions: list[object]) -> list[Fingerprint]:
    """One for each function or type. What any of them assigns, none depends on."""
    surveys = list(map(_Survey, functions))
    assigned = set[str]().union(*(survey.assigned for survey in surveys))
    return [survey.fingerprint(assigned) for survey in surveys]


def differences(old: dict[str, str], new: dict[str, str]) -> list[str]:
    """What has changed. Code cannot be compared between versions of Python."""
    names = [name for name in {**old, **new} if old.get(name) not in (new.get(name), STATE)]
    if PYTHON not in names:
        return names
    return [name for name in names if "code" not in name.split() and name != PYTHON]


class _Survey:
    """Follows one function to all that it depends on."""

    def __init__(self, function: object) -> None:
        self.assigned: set[str] = set()
        self._parts: list[tuple[str, str | None, object]] = []
        """Each a phrase, a path such as `settings.model` if it is a variable, and a value."""
        self._bound: list[tuple[str, str, object]] = []
        self._mentioned: set[str] = set()
        self._used: set[str] = set()
        self._seen: dict[int, object] = {}
        self._classes: list[type] = []
        self._visit(function)
        for phrase, name, value in self._bound:  # which grows
            self._visit_bound(phrase, name, value)

    def fingerprint(self, assigned: set[str]) -> Fingerprint:
        texts: dict[str, list[str]] = {PYTHON: [str(sys.version_info[:2])]}
        for phrase, name, value in self._parts:
            if name is None or not _is_left_out(name, value, assigned):
                texts.setdefault(phrase, []).append(_text(value))
        digests = {
            phrase: hashlib.blake2b(ascii(sorted(each)).encode(), digest_size=12).hexdigest()
            for phrase, each in texts.items()
        }
        may_be_state = {
            phrase
            for phrase, name, value in self._parts
            if name and not name.rpartition(".")[2].isupper() and not isinstance(value, str)
        }
        return Fingerprint(digests, self._classes, may_be_state)

    def _visit(self, value: Any) -> None:
        if id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, functools.partial):
            self._visit_partial(value)
        elif isinstance(value, FunctionType):
            self._visit_function(value)
        elif isinstance(value, MethodType):
            self._bound.append(("its object", "self", value.__self__))
            self._visit(value.__func__)
        elif isinstance(value, type) or typing.get_origin(value):
            self._visit_type(value)
        elif inner := inspect.getattr_static(value, "__wrapped__", None):
            self._visit(inner)
        elif callable(value) and _is_own_object(value):
            self._visit(value.__call__)
        elif callable(value):  # such as `operator.itemgetter(1)`, or a string's `format`
            self._parts.append(("its code", None, _text_of_builtin(value)))

    def _visit_partial(self, function: functools.partial[Any]) -> None:
        names: list[str] = []
        with suppress(TypeError, ValueError):
            names = list(inspect.signature(function.func).parameters)
        names += map(str, range(len(names) + 1, len(function.args) + 1))
        for name, value in (*zip(names, function.args, strict=False), *function.keywords.items()):
            self._bound.append((f"its argument {name}", name, value))
        self._visit(function.func)

    def _visit_function(self, function: FunctionType) -> None:
        code, cells = function.__code__, captured_by(function)
        if not (is_own_function(function) or is_own(function.__globals__.get("__name__"))):
            self._parts.append(("its code", None, code.co_qualname))
            for name, cell in cells.items():  # a wrapper holds what matters
                if isinstance(cell, str):
                    self._parts.append((f"its decorator's {name}", name, cell))
                elif callable(cell):
                    self._visit(cell)
            return
        is_first = not any(
            phrase == "its code" and isinstance(v, CodeType) for phrase, _, v in self._parts
        )
        self._parts.append(("its code" if is_first else f"the code of {code.co_name}", None, code))
        names = names_in(code)
        self._mentioned |= names.mentioned
        self.assigned |= bytecode.changed_by(code)
        self._used |= bytecode.used_in_results(code)
        parameters = code.co_varnames[: code.co_argcount]
        defaults = zip(reversed(parameters), reversed(function.__defaults__ or ()), strict=False)
        for name, value in (*defaults, *(function.__kwdefaults__ or {}).items()):
            self._bound.append((f"the default of {name}", name, value))
        read = {
            name: function.__globals__[name]
            for name in sorted(names.read & function.__globals__.keys())
        }
        for name, value in (*read.items(), *cells.items()):
            self._visit_read(name, value, set(names.mentioned))
        for annotation in function.__annotations__.values():
            self._classes += [annotation] * isinstance(annotation, type)

    def _visit_read(self, path: str, value: Any, mentioned: set[str], depth: int = 0) -> None:
        """Follow a global or captured variable, or an attribute of one."""
        if isinstance(value, MethodType):
            value = value.__func__
        elif isinstance(value, BuiltinMethodType) and _is_constant(value.__self__):
            value = value.__self__  # such as a template's `format`
        if self._is_setting(name := path.rpartition(".")[2], value):
            kept = value if name.isupper() else _without_flags(value)
            self._parts.append((f"the value of {path}", path, kept))
        elif (_holds_settings(value) or _is_own_object(value)) and depth < 3:
            self._visit_attributes(path, value, mentioned, False, depth)
        if isinstance(value, FunctionType):
            if "__doc__" in mentioned:
                self._parts.append((f"the docstring of {path}", None, value.__doc__))
            if is_own_function(value) or value.__closure__:
                self._visit(value)
        elif isinstance(value, functools.partial | type) or hasattr(type(value), "cache_info"):
            self._visit(value)

    def _is_setting(self, name: str, value: object) -> bool:
        if isinstance(value, bool | None):
            return name.isupper()
        if isinstance(value, dict | list | set | tuple) and not _is_constant(value):
            return name.isupper() or (name in self._used and not name.startswith("__"))
        return _is_constant(value)

    def _visit_attributes(
        self, path: str, owner: object, names: set[str], is_bound: bool, depth: int = 0
    ) -> None:
        """Follow the attributes with these names, and those that the methods among them mention.

        Of a client that the step was not given, only strings and methods count: its numbers are
        often state.
        """
        takes_all, visited = is_bound or _holds_settings(owner), {"__init__"}
        while new := sorted(names - visited):
            visited.update(new)
            values = {name: _attribute(owner, name) for name in new}
            for method in values.values():
                if isinstance(method, FunctionType) and is_own_function(method):
                    names = names | names_in(method.__code__).mentioned
                    self._used |= bytecode.used_in_results(method.__code__)
            for name, value in values.items():
                if value is not None and (
                    takes_all or isinstance(value, str | Template | FunctionType)
                ):
                    self._visit_read(f"{path}.{name}", value, names, depth + 1)

    def _visit_bound(self, phrase: str, name: str, value: Any) -> None:
        if isinstance(value, FunctionType | MethodType | functools.partial | type):
            self._visit(value)
        elif _is_constant(value) or isinstance(value, bool | tuple | dict | list | set | None):
            self._parts.append((phrase, name, value))
        elif _is_own_object(value) or _holds_settings(value):
            self._classes.append(type(value))
            self._visit_attributes(name, value, self._mentioned, is_bound=True)

    def _visit_type(self, kind: Any) -> None:
        for inner in typing.get_args(kind):
            self._visit(inner)
        if not isinstance(kind, type):
            return
        self._classes.append(kind)
        if not (is_own_class(kind) or is_own(kind.__module__) or kind.__module__ == "__main__"):
            return
        hints = {
            name: hint
            for cls in reversed(kind.__mro__)
            for name, hint in inspect.get_annotations(cls).items()
        }
        with suppress(Exception):
            hints = typing.get_type_hints(kind, include_extras=True)
        hints = {name: hint for name, hint in hints.items() if not name.startswith(("_", "model_"))}
        details = getattr(kind, "__pydantic_fields__", None) or vars(kind)
        shape = [
            (name, _ADDRESS.sub("", f"{hint!r} {_detail(details.get(name))}"))
            for name, hint in hints.items()
        ]
        members = [(member.name, member.value) for member in kind] if issubclass(kind, Enum) else []
        self._parts.append((f"the type {kind.__name__}", None, shape + members))
        for hint in hints.values():
            self._visit(hint)
        if isinstance(hook := vars(kind).get("__post_init__"), FunctionType):
            self._visit(hook)


_ADDRESS = re.compile(r" at 0x\w+")


def _is_own_object(value: object) -> bool:
    return is_own_class(cast(type, type(value)))


def _detail(default: object) -> str:
    return repr(default) if type(default).__name__ == "FieldInfo" else _text(default)


def _attribute(owner: object, name: str) -> object:
    """An attribute's value, or None, without running a property."""
    value = inspect.getattr_static(owner, name, None)
    is_slot = inspect.ismemberdescriptor(value) or type(value).__name__ == "_tuplegetter"
    if is_slot and not isinstance(owner, type):
        return getattr(owner, name, None)
    return value.__func__ if isinstance(value, staticmethod | classmethod) else value


def _holds_settings(value: object) -> bool:
    """Whether it is the user's module or class, or a record: anything but a client."""
    if isinstance(value, ModuleType):
        return is_own(value.__name__)
    if isinstance(value, type):
        return is_own_class(value)
    is_record = (
        isinstance(value, SimpleNamespace | Namespace)
        or field_names(cast(type, type(value))) is not None
    )
    return is_record or (_is_own_object(value) and not _has_methods(type(value)))


def _has_methods(cls: type) -> bool:
    members = (item for base in cls.__mro__ for item in vars(base).items())
    return any(isinstance(value, FunctionType) and name != "__init__" for name, value in members)


def _is_left_out(path: str, value: object, assigned: set[str]) -> bool:
    """Whether a variable is a secret, or is state that some step changes."""
    name = path.rpartition(".")[2]
    spellings = {path, name, f"self.{name}", f"cls.{name}"} if "." in path else {path}
    return bool(
        spellings & assigned
        or (isinstance(value, str) and (_SECRET.search(name) or _CREDENTIAL(value)))
    )


def _without_flags(value: object) -> object:
    if not isinstance(value, dict):
        return value
    return {key: inner for key, inner in value.items() if not isinstance(inner, bool)}


def _is_constant(value: object) -> bool:
    if isinstance(value, tuple | frozenset):
        return bool(value) and all(map(_is_constant, value))
    kinds = (
        str,
        bytes,
        Number,
        Enum,
        PurePath,
        re.Pattern,
        Template,
        date,
        time,
        timedelta,
        UUID,
        range,
    )
    return isinstance(value, kinds) and not isinstance(value, bool)


def _text(value: object, depth: int = 0, seen: set[int] | None = None) -> str:
    """The same text for the same value, in every process."""
    seen = set() if seen is None else seen

    def each(values: Iterable[object]) -> list[str]:
        return [_text(inner, depth + 1, seen) for inner in values] if depth < _DEEPEST else []

    def named(pairs: Iterable[tuple[object, object]]) -> str:
        return str(each(pair for pair in pairs if not _SECRET.search(str(pair[0]))))

    if isinstance(value, re.Pattern):
        return ascii((value.pattern, value.flags))
    if isinstance(value, Template):
        return ascii(value.template)
    if isinstance(value, CodeType):
        return str([(name, _text(argument)) for name, argument in bytecode.instructions(value)])
    if isinstance(value, set | frozenset):
        return str(sorted(each(value)))
    if isinstance(value, tuple):
        return str(each(value))
    if _is_constant(value) or isinstance(value, bool | slice | None):
        return ascii(value)
    if id(value) not in seen:  # or it may hold itself
        seen.add(id(value))
        if isinstance(value, list):
            return str(each(value))
        if isinstance(value, dict):
            return named(value.items())
        if names := field_names(cast(type, type(value))):
            return named((name, _attribute(value, name)) for name in names)
        if isinstance(value, FunctionType) and is_own_function(value):
            return _text(value.__code__)
    return type(value).__name__


def _text_of_builtin(function: Any) -> str:
    if type(function).__module__ == "operator":
        return repr(function)
    return f"{getattr(function, '__qualname__', '')} {_text(getattr(function, '__self__', None))}"
