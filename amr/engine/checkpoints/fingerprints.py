"""What a step's results depend on, beside its argument, as digests that can be compared later.

That is its code and the code of the user's own functions that it calls, its bound arguments, and
the strings and numbers that it reads but never assigns. A flag, a client, a list or a dict that it
merely reads is taken for the state of the world.
"""

from __future__ import annotations

import dis
import functools
import hashlib
import inspect
import re
import sys
import typing
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from string import Template
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple, cast

from amr.common.own_code import is_own_class, is_own_function
from amr.engine.checkpoints.instances import fields_of
from amr.workers.user_modules import is_own, names_in

PYTHON = "the version of Python"
_SECRET = re.compile(
    r"(?i)(?:api|access|auth|bearer)_?(?:key|token)|^token$|(?:secret|password|passwd)$"
)
_FILLS = frozenset({"append", "extend", "add", "update", "setdefault", "pop", "remove", "clear"})
_STORES = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")
_DEEPEST = 20


class Fingerprint(NamedTuple):
    """What one function depends on."""

    digests: dict[str, str]
    """By a phrase that names the thing for a person, such as "its argument model"."""
    classes: list[type]
    """Those that it mentions."""


def fingerprints(functions: list[object]) -> list[Fingerprint]:
    """One for each function or type. What any of them assigns, none depends on."""
    surveys = list(map(_Survey, functions))
    assigned = set[str]().union(*(survey.assigned for survey in surveys))
    return [survey.fingerprint(assigned) for survey in surveys]


def differences(old: dict[str, str], new: dict[str, str]) -> list[str]:
    """What has changed. Code cannot be compared between versions of Python."""
    names = [name for name in {**old, **new} if old.get(name) != new.get(name)]
    if PYTHON not in names:
        return names
    return [name for name in names if "code" not in name.split() and name != PYTHON]


class _Survey:
    """Follows one function to all that it depends on."""

    def __init__(self, function: object) -> None:
        self.assigned: set[str] = set()
        self._parts: list[tuple[str, str | None, object]] = []
        """Each a phrase, the name of the variable if it is one, and a value."""
        self._bound: list[tuple[str, str, object]] = []
        self._mentioned: set[str] = set()
        self._seen: dict[int, object] = {}
        self._classes: list[type] = []
        self._visit(function)
        for phrase, name, value in self._bound:  # which grows
            self._visit_bound(phrase, name, value)

    def fingerprint(self, assigned: set[str]) -> Fingerprint:
        texts: dict[str, list[str]] = {PYTHON: [str(sys.version_info[:2])]}
        for phrase, name, value in self._parts:
            if name not in assigned and not (
                name and isinstance(value, str) and _SECRET.search(name)
            ):
                texts.setdefault(phrase, []).append(_text(value))
        digests = {
            phrase: hashlib.blake2b(ascii(sorted(each)).encode(), digest_size=12).hexdigest()
            for phrase, each in texts.items()
        }
        return Fingerprint(digests, self._classes)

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
        code, cells = function.__code__, dict(_closure(function))
        if not (is_own_function(function) or is_own(function.__globals__.get("__name__"))):
            self._parts.append(("its code", None, code.co_qualname))
            for cell in cells.values():  # a decorator holds the function that matters
                if isinstance(
                    cell, FunctionType | MethodType | functools.partial
                ) or _is_own_object(cell):
                    self._visit(cell)
            return
        is_first = not any(
            phrase == "its code" and isinstance(v, CodeType) for phrase, _, v in self._parts
        )
        self._parts.append(("its code" if is_first else f"the code of {code.co_name}", None, code))
        names = names_in(code)
        self._mentioned |= names.mentioned
        self.assigned |= _assigned_by(code)
        parameters = code.co_varnames[: code.co_argcount]
        defaults = zip(reversed(parameters), reversed(function.__defaults__ or ()), strict=False)
        for name, value in (*defaults, *(function.__kwdefaults__ or {}).items()):
            self._bound.append((f"the default of {name}", name, value))
        read = {
            name: function.__globals__[name]
            for name in sorted(names.read & function.__globals__.keys())
        }
        for name, value in (*read.items(), *cells.items()):
            self._visit_read(name, value, names.mentioned)
        for annotation in function.__annotations__.values():
            self._classes += [annotation] * isinstance(annotation, type)

    def _visit_read(self, name: str, value: Any, mentioned: frozenset[str], depth: int = 0) -> None:
        is_settings = isinstance(value, ModuleType) and is_own(value.__name__)
        is_settings |= bool(
            getattr(getattr(type(value), "__dataclass_params__", None), "frozen", False)
        )
        is_settings |= isinstance(value, type) and is_own_class(value)
        if isinstance(value, MethodType):
            value = value.__func__
        elif isinstance(value, BuiltinMethodType) and _is_constant(value.__self__):
            value = value.__self__  # such as a template's `format`
        if _is_constant(value):
            self._parts.append((f"the value of {name}", name.rpartition(".")[2], value))
        elif (is_settings or _is_own_object(value)) and depth < 3:
            self._visit_attributes(name, value, set(mentioned), is_settings, depth)
        if isinstance(value, FunctionType) and "__doc__" in mentioned:
            self._parts.append((f"the docstring of {name}", None, value.__doc__))
        if isinstance(value, FunctionType | functools.partial | type) or hasattr(
            type(value), "cache_info"
        ):
            if isinstance(value, FunctionType) and not (
                is_own_function(value) or value.__closure__
            ):
                return
            self._visit(value)

    def _visit_attributes(
        self, name: str, owner: object, names: set[str], is_settings: bool, depth: int
    ) -> None:
        """Follow these, and those that the methods among them mention.

        Of an object that can change, only strings and methods count: its numbers are often state.
        """
        visited: set[str] = set()
        while new := sorted(names - visited):
            visited.update(new)
            for attribute in new:
                value = inspect.getattr_static(owner, attribute, None)
                value = value.__func__ if isinstance(value, staticmethod | classmethod) else value
                if isinstance(value, FunctionType):
                    names |= names_in(value.__code__).mentioned
                if is_settings or isinstance(value, str | Template | FunctionType):
                    self._visit_read(f"{name}.{attribute}", value, frozenset(names), depth + 1)

    def _visit_bound(self, phrase: str, name: str, value: Any) -> None:
        if isinstance(value, FunctionType | MethodType | functools.partial | type):
            self._visit(value)
        elif isinstance(value, dict | list):
            if not (_FILLS & self._mentioned or "[]" in self.assigned):  # or it may be a log
                self._parts.append((phrase, name, value))
        elif _is_constant(value) or isinstance(value, bool | tuple | None):
            self._parts.append((phrase, name, value))
        elif _is_own_object(value) or fields_of(cast(type, type(value))) is not None:
            self._visit_object(name, value)

    def _visit_object(self, name: str, instance: object) -> None:
        """Follow the attributes and methods that any of the code mentions."""
        self._classes.append(type(instance))
        visited: set[str] = set()
        while new := sorted(self._mentioned - visited):
            visited.update(new)
            for attribute in new:
                value = inspect.getattr_static(instance, attribute, None)
                if inspect.ismemberdescriptor(value):
                    value = getattr(instance, attribute, None)
                if _is_constant(value):
                    self._parts.append((f"the value of {name}.{attribute}", attribute, value))
                elif (
                    isinstance(value, FunctionType)
                    and _is_own_object(instance)
                    and attribute != "__init__"
                ):
                    self._visit(value)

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


def _closure(function: FunctionType) -> Iterator[tuple[str, object]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is empty
            yield name, cell.cell_contents


def _assigned_by(code: CodeType) -> set[str]:
    """The variables and attributes that code assigns, and "[]" if it assigns to an item."""
    names = set()
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            names |= _assigned_by(step.argval)
        elif step.opname in _STORES and step.argval not in code.co_cellvars:
            names.add(step.argval)
        elif step.opname == "STORE_SUBSCR":
            names.add("[]")
    return names


def _is_constant(value: object) -> bool:
    if isinstance(value, tuple | frozenset):
        return bool(value) and all(map(_is_constant, value))
    kinds = (str, bytes, int, float, Decimal, Enum, PurePath, re.Pattern, Template)
    return isinstance(value, kinds) and not isinstance(value, bool)


def _text(value: object, depth: int = 0) -> str:
    """The same text for the same value, in every process."""

    def each(values: Iterable[object]) -> list[str]:
        return [_text(inner, depth + 1) for inner in values] if depth < _DEEPEST else []

    if isinstance(value, CodeType):  # without its docstring and line numbers
        steps = (step for step in dis.get_instructions(value) if step.opname != "NOP")
        return str([(s.opname, "" if s.opcode in dis.hasjrel else _text(s.argval)) for s in steps])
    if isinstance(value, dict):
        return str(each(item for item in value.items() if not _SECRET.search(str(item[0]))))
    if isinstance(value, set | frozenset):
        return str(sorted(each(value)))
    if isinstance(value, tuple | list):
        return str(each(value))
    if isinstance(value, re.Pattern | Template):
        return ascii(
            (value.pattern, value.flags) if isinstance(value, re.Pattern) else value.template
        )
    is_simple = _is_constant(value) or isinstance(value, bool | complex | slice | None)
    return ascii(value) if is_simple else type(value).__name__


def _text_of_builtin(function: Any) -> str:
    if type(function).__module__ == "operator":
        return repr(function)
    return f"{getattr(function, '__qualname__', '')} {_text(getattr(function, '__self__', None))}"
