"""`Runtime(initializer=)`: a function that each worker calls once, before the user's steps."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from amr.errors import UsageError
from amr.report import describe
from amr.workers import pickling
from amr.workers.job_code import unpicklable
from amr.workers.protocol import Cursor, Function
from amr.workers.user_modules import names_in

_lock = threading.Lock()
_left_behind: dict[bytes, list[dict[str, Any]]] = {}
"""For each initializer that has run here: the globals that each of its copied functions set."""


class Initializer:
    """A runtime's initializer, in the caller's process."""

    def __init__(self, function: Callable[[], object]) -> None:
        self._function, self._token = function, os.urandom(16)

    def around(self, function: Function, pickles: bool) -> Function:
        """They are pickled together, so that copies from one script share their globals."""
        met: pickling.Met = []
        try:
            if pickles:
                pickling.dumps(self._function, met=met)
        except Exception as error:
            raise unpicklable("the initializer or what it captures", error) from error
        copied = [f for f, by_name in met if isinstance(f, FunctionType) and not by_name]
        return _Initialised(function, self._function, self._token, copied)


@dataclass(eq=False, repr=False)
class _Initialised:
    """A job's function. Each job brings new copies, which get what the initializer left behind."""

    function: Function
    initializer: Callable[[], object]
    token: bytes
    copied: list[FunctionType]
    is_ready: bool = False

    def __call__(self, argument: object, cursor: Cursor) -> Any:
        if not self.is_ready:
            with _lock:
                if self.token not in _left_behind:
                    _left_behind[self.token] = self._initialise()
            for function, values in zip(self.copied, _left_behind[self.token], strict=False):
                function.__globals__.update(values)
            self.is_ready = True
        return self.function(argument, cursor)

    def _initialise(self) -> list[dict[str, Any]]:
        try:
            self.initializer()
        except Exception as error:
            raise UsageError(f"the initializer raised {describe(error)}") from error
        return list(map(_globals_set_by, self.copied))


def _globals_set_by(function: FunctionType) -> dict[str, Any]:
    """The globals that it assigns, and those that it may have filled, such as a dict of models."""
    names, values = names_in(function.__code__), function.__globals__
    unchanging = (FunctionType, str, bytes, int, float, tuple, type(None))
    return {
        name: values[name]
        for name in names.read & values.keys()
        if name in names.assigned or not isinstance(values[name], unchanging)
    }
