"""What a job's functions need of the user's own modules, as the caller has them now.

A worker imports a module from its file, and so misses what the caller has assigned or reloaded
since, and may find a file that has been edited. `Survey` follows the job's functions to the code
and the plain-data globals that they use, and `module_sync` makes a worker match.
"""

from __future__ import annotations

import dis
import functools
import inspect
import marshal
import os
import pickle
import sys
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from functools import cached_property, partial
from itertools import filterfalse
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

from amr.common.mutable_types import ATOMS, mutable_kind
from amr.common.own_code import is_installed
from amr.workers import pickling

_PROCESS = os.urandom(8)
_PLAIN_PACKAGES = frozenset(
    "collections datetime decimal fractions functools ipaddress numpy operator pandas pathlib "  # noqa: SIM905
    "pydantic pydantic_core re string uuid zoneinfo".split()
)
_claimed: set[str] = set()
_not_own: set[str] = {"__main__", "__mp_main__"}
_versions: dict[str, tuple[object, tuple[object, ...]]] = {}


class Setting(NamedTuple):
    """A global, a class attribute or a function's defaults."""

    module: str
    owner: str
    """The qualified name of the class or function, or "" for a global."""
    name: str
    pickled: bytes
    signature: bytes
    """Equal for values that need not be replaced."""


class ModuleState(NamedTuple):
    """The code and settings that a worker must match in the user's modules."""

    process: tuple[bytes, int]
    versions: dict[str, tuple[object, ...]]
    """For each of the user's modules, a value that changes when it is reloaded."""
    code: list[tuple[str, bytes]]
    """Functions' modules, and their marshalled code."""
    settings: list[Setting]


def this_process() -> tuple[bytes, int]:
    return _PROCESS, os.getpid()


def claim_package(step: object) -> None:
    """Treat the package that a step comes from as the user's own, even if it is installed."""
    if isinstance(step, FunctionType) and step.__module__:
        package = step.__module__.partition(".")[0]
        if package not in (*_claimed, "amr", "__main__") and package not in sys.stdlib_module_names:
            _claimed.add(package)
            _not_own.difference_update([n for n in _not_own if n.partition(".")[0] == package])


def is_own(name: object) -> bool:
    """Whether this module is loaded, and is the user's and not a library's."""
    if not isinstance(name, str) or name in _not_own or name not in sys.modules:
        return False
    module, package = sys.modules[name], name.partition(".")[0]
    # Not by `getattr`, which would load a lazy module.
    path = (
        object.__getattribute__(module, "__dict__").get("__file__")
        if issubclass(type(module), ModuleType)
        else None
    )
    own = isinstance(path, str) and path.endswith(".py") and package != "amr"
    if own and (package in _claimed or not is_installed(str(path))):
        return True
    _not_own.add(name)
    return False


def _versions_now() -> dict[str, tuple[object, ...]]:
    versions = {}
    for name in filter(is_own, filterfalse(_not_own.__contains__, list(sys.modules))):
        module = sys.modules[name]
        spec, version = _versions.get(name, (_PROCESS, ()))
        if spec is not module.__spec__:  # reloading makes a new one
            with suppress(OSError):
                modified = os.stat(str(module.__file__)).st_mtime_ns
                version = module.__file__, modified, os.urandom(8) if version else b""
            _versions[name] = module.__spec__, version
        versions[name] = version
    return versions


class Names(NamedTuple):
    """The names that a function's code, and the code nested in it, uses."""

    read: frozenset[str]
    """Globals that it reads or assigns."""
    assigned: frozenset[str]
    mentioned: frozenset[str]
    """Attributes, imports and strings too."""


@functools.lru_cache(8192)
def names_in(code: CodeType) -> Names:
    uses = [(i.opname, i.argval) for i in dis.get_instructions(code)]
    read = {name for op, name in uses if op in ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL")}
    assigned = {name for op, name in uses if op == "STORE_GLOBAL"}
    mentioned = {*code.co_names, *(c for c in code.co_consts if isinstance(c, str))}
    for inner in map(names_in, (c for c in code.co_consts if isinstance(c, CodeType))):
        read |= inner.read
        assigned |= inner.assigned
        mentioned |= inner.mentioned
    if "globals" in read:
        read |= mentioned
    return Names(frozenset(read), frozenset(assigned), frozenset(mentioned))


def functions_in(value: object) -> list[FunctionType]:
    """The plain functions behind a method, property or decorated function, outermost first."""
    found: list[FunctionType] = []
    for _ in range(20):
        if isinstance(value, FunctionType):
            found.append(value)
        if isinstance(value, property):
            value = value.fget
        elif isinstance(value, classmethod | staticmethod | MethodType):
            value = value.__func__
        elif isinstance(value, partial | cached_property):
            value = value.func
        elif not callable(value) or isinstance(value, type):
            break
        else:
            value = inspect.getattr_static(value, "__wrapped__", None)
    return found


def find_function(module: ModuleType, qualified: str) -> FunctionType | None:
    found: object = module
    for name in qualified.split("."):
        found = getattr(found, "__dict__", {}).get(name)
    return next((f for f in functions_in(found) if f.__code__.co_qualname == qualified), None)


def signature_of(value: object, module: str, met: pickling.Met) -> bytes:
    """Bytes that identify plain data, a module, a function or a class. Anything else raises."""
    if isinstance(value, FunctionType) and not pickling.is_importable(value):
        # The worker's own such function is better than a copy, whose globals are copies too.
        cells = [c for c in captured_by(value).values() if type(c) in ATOMS]
        return ascii((value.__module__, value.__code__.co_qualname, cells)).encode()
    return _PlainPickler.for_module(module).dumps(value, met=met)


class _PlainPickler(pickling.Pickler):
    """The pickler behind `signature_of`."""

    module = ""

    @classmethod
    @functools.cache
    def for_module(cls, module: str) -> type[_PlainPickler]:
        return type(cls.__name__, (cls,), {"module": module})

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is FunctionType and value.__module__ == self.module:
            plain = pickling.is_importable(value)
        else:
            plain = (
                isinstance(value, _PLAIN_TYPES)
                or bool(mutable_kind(kind))  # type: ignore[arg-type]
                or kind.__module__.partition(".")[0] in _PLAIN_PACKAGES
                or kind.__module__ == "__main__"
                or is_own(kind.__module__)
            )
        if not plain:
            if self.met is not None:
                self.met.append((value, True))  # its code may still read globals
            raise pickle.PicklingError("not plain data")
        return super().reducer_override(value)


_PLAIN_TYPES = (type, FunctionType, BuiltinFunctionType, CodeType, CellType, ModuleType, Enum)
_PLAIN_TYPES += (str, int, float, complex, range, slice, frozenset, MappingProxyType)  # type: ignore[assignment]


def captured_by(function: FunctionType) -> dict[str, object]:
    """The variables in a function's closure that have a value."""
    captured = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is empty
            captured[name] = cell.cell_contents
    return captured


class Survey:
    """Finds the functions and globals that one job reaches, and reports each once."""

    def __init__(self) -> None:
        self._seen: dict[object, object] = {}
        self._todo: pickling.Met = []
        self._state: ModuleState | None = None
        self._first = True

    def extend(self, met: pickling.Met) -> ModuleState | None:
        """What workers need for these functions and classes, beyond what was reported before."""
        self._todo = [pair for pair in met if id(pair[0]) not in self._seen]
        if not self._todo:
            return None
        versions, self._first = _versions_now() if self._first else {}, False
        state = self._state = ModuleState(this_process(), versions, [], [])
        while self._todo:
            value, by_name = self._todo.pop()
            if id(value) in self._seen:
                continue
            self._seen[id(value)] = value
            if isinstance(value, FunctionType):
                self._visit_function(value, by_name)
            elif isinstance(value, type) and by_name:
                self._visit_class(value)
            elif by_name:
                self._todo.append((type(value), True))
            self._todo += [(f, by_name) for f in functions_in(value) if f is not value]
        return state if any(state[1:]) else None

    def _visit_function(self, function: FunctionType, by_name: bool) -> None:
        """Follow a function. A copied one takes its globals along, but not modules' contents."""
        assert self._state
        module = function.__globals__.get("__name__", "")
        if by_name and not is_own(module):
            variants = vars(function).get("registry")  # of `functools.singledispatch`
            inner = [
                *captured_by(function).values(),
                *(variants.values() if isinstance(variants, Mapping) else ()),
            ]
            self._todo += [(c, True) for c in inner if isinstance(c, FunctionType)]
            return
        names = names_in(function.__code__)
        used = [function.__globals__.get(name) for name in names.read] + [
            *captured_by(function).values()
        ]
        package = function.__globals__.get("__package__")
        imported = [m for name in names.mentioned for m in (name, f"{package}.{name}")]
        modules = [value for value in used if isinstance(value, ModuleType)]
        self._visit_modules(modules + [sys.modules[m] for m in filter(is_own, imported)], names)
        if not by_name:
            return
        self._todo += [
            (value, True) for value in captured_by(function).values() if type(value) not in ATOMS
        ]
        for name in names.read & function.__globals__.keys():
            self._add_setting(module, "", name, function.__globals__[name])
        qualified = function.__code__.co_qualname
        if find_function(sys.modules[module], qualified) is function:
            self._state.code.append((module, marshal.dumps(function.__code__)))
            for name in ("__defaults__", "__kwdefaults__"):
                if defaults := getattr(function, name):
                    self._add_setting(module, qualified, name, defaults)

    def _visit_modules(self, modules: list[ModuleType], names: Names) -> None:
        """Follow the attributes that code reads from modules, as in `config.RATE`."""
        for module in modules:  # which grows
            for name in names.mentioned & vars(module).keys() if is_own(module.__name__) else ():
                value = vars(module)[name]
                if isinstance(value, ModuleType) and value not in modules:
                    modules.append(value)
                self._add_setting(module.__name__, "", name, value)

    def _visit_class(self, cls: type) -> None:
        self._todo += [(base, True) for base in cls.__bases__]
        if not is_own(cls.__module__):
            return
        for name, value in list(vars(cls).items()):
            if functions_in(value):
                self._todo.append((value, True))
            elif pickling.is_importable(cls) and not issubclass(cls, Enum):
                self._add_setting(cls.__module__, cls.__qualname__, name, value)

    def _add_setting(self, module: str, owner: str, name: str, value: object) -> None:
        assert self._state
        is_special = name.startswith("__") and "defaults" not in name
        if is_special or (module, owner, name) in self._seen:
            return
        self._seen[module, owner, name] = None
        with suppress(Exception):  # not plain data, so the worker's own stays
            pickled = signature = signature_of(value, module, self._todo)
            if isinstance(value, FunctionType) and not pickling.is_importable(value):
                self._todo.append((value, is_own(value.__module__)))
                pickled = pickling.dumps(value)
            self._state.settings.append(Setting(module, owner, name, pickled, signature))
