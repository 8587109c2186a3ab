"""In a worker: make the user's modules match the caller's, and keep what steps have assigned."""

from __future__ import annotations

import functools
import importlib
import marshal
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from types import CodeType, FunctionType, ModuleType
from typing import Any

from amr.workers import pickling
from amr.workers.protocol import Cursor, Function
from amr.workers.user_modules import ModuleState, Setting, find_function, signature_of, this_process

_versions_seen: dict[str, set[object]] = {}
_applied: dict[tuple[str, str, str], int] = {}
"""A hash of the caller's value of each setting. While that stays the same, the worker's value is
left alone, and so a model that a step has loaded into a global is kept."""
_assigned: dict[tuple[str, str, str], tuple[bytes, object]] = {}


def synchronise(state: ModuleState) -> None:
    if state.process == this_process():  # a Dask worker that is one of the caller's threads
        return
    importlib.invalidate_caches()
    for name, version in state.versions.items():
        seen = _versions_seen.setdefault(name, {version})
        if version not in seen and name in sys.modules:
            _reload(name)
        seen.add(version)
    for name, code in state.code:
        if module := _imported(name):
            _replace_code(module, marshal.loads(code))
    for setting in state.settings:
        key, signature = setting[:3], hash(setting.signature)
        if _applied.get(key) != signature and (module := _imported(setting.module)):
            _apply(setting, module)
            _applied[key] = signature


def _imported(name: str) -> ModuleType | None:
    try:
        return importlib.import_module(name)
    except ImportError:  # if a step really needs it, that step will say so
        return None


def _reload(name: str) -> None:
    try:
        importlib.reload(sys.modules[name])
    except ImportError:
        sys.modules.pop(name, None)
    for key in [key for key in _applied if key[0] == name]:
        del _applied[key]


def _replace_code(module: ModuleType, code: CodeType) -> None:
    """Give functions the caller's code, if their file was edited since the caller imported it."""
    function = find_function(module, code.co_qualname)
    if function is None and code.co_qualname == code.co_name and not code.co_freevars:
        vars(module).setdefault(code.co_name, FunctionType(code, vars(module)))
    elif (
        function and function.__code__ != code and function.__code__.co_freevars == code.co_freevars
    ):
        function.__code__ = code


def _apply(setting: Setting, module: ModuleType) -> None:
    owner: object = module
    if setting.name.startswith("__"):
        owner = find_function(module, setting.owner)
    elif setting.owner:
        owner = functools.reduce(lambda o, n: getattr(o, n, None), setting.owner.split("."), owner)
    if owner is None:
        return
    with suppress(Exception):  # an equal value stays, since other objects may refer to it
        if signature_of(getattr(owner, setting.name), setting.module, []) == setting.signature:
            return
    assign = type.__setattr__ if isinstance(owner, type) else setattr
    assign(owner, setting.name, pickling.loads(setting.pickled))


@dataclass(eq=False, repr=False)
class KeepingGlobals:
    """Wraps a job's function if copied functions in it, as from a script, assign globals.

    Each job brings new copies. They get the earlier copies' values unless anything else changed.
    """

    function: Function
    assigners: list[tuple[FunctionType, frozenset[str], bytes]]
    """Each with the names that it assigns, and its `digest_of`."""

    def __call__(self, argument: object, cursor: Cursor) -> Any:
        for key, digest, namespace in self._globals():
            if key in _assigned and _assigned[key][0] == digest:
                namespace[key[2]] = _assigned[key][1]
        try:
            return self.function(argument, cursor)
        finally:
            for key, digest, namespace in self._globals():
                if key[2] in namespace:
                    _assigned[key] = digest, namespace[key[2]]

    def _globals(self) -> Iterator[tuple[tuple[str, str, str], bytes, dict[str, Any]]]:
        for function, names, digest in self.assigners:
            for name in names:
                yield (
                    (function.__module__, function.__qualname__, name),
                    digest,
                    function.__globals__,
                )
