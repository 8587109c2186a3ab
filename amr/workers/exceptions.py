"""Exceptions in a form that can cross between processes, or be kept without their frames."""

from __future__ import annotations

import functools
import pickle
import sys
import traceback
from contextlib import suppress
from typing import NamedTuple

from amr.common.copying import is_frozen
from amr.common.mutable_types import ATOMS
from amr.report import describe
from amr.workers.pickling import dumps, loads


class RemoteTraceback(Exception):
    """The text of a traceback whose frames are in another process, or have been let go."""

    def __str__(self) -> str:
        return f"as it was raised:\n{self.args[0]}{self.args[1]}"


class PackedError(NamedTuple):
    """An exception in a form that always pickles."""

    forms: tuple[bytes, ...]
    """The exception, then its class and plain attributes, as far as each pickles."""
    name: str
    summary: str
    stack: str
    """Its traceback without the last line, which errors from one place share."""

    @classmethod
    def pack(cls, error: BaseException) -> PackedError:
        kind, forms = type(error), []
        if kind.__module__ in ("builtins", "amr.errors") and is_frozen(error.args):
            with suppress(Exception):  # quick, for a job with a million of them
                forms.append(pickle.dumps(error))
        if not forms or vars(error):
            plain = {k: v for k, v in vars(error).items() if type(v) in ATOMS}
            for form in (error, (kind, error.args, vars(error)), (kind, None, plain)):
                with suppress(Exception):
                    forms.append(dumps(form))
        return cls(tuple(forms), kind.__name__, describe(error), _stack_of(error))

    def unpack(self) -> BaseException:
        error = self._rebuild()
        if self.stack:
            error.__cause__ = RemoteTraceback(sys.intern(self.stack), self.summary)
        return error

    def _rebuild(self) -> BaseException:
        message = self.summary.removeprefix(self.name).removeprefix(": ")
        for form in self.forms:
            with suppress(Exception):
                error = loads(form)
                if isinstance(error, tuple):  # its constructor may want other arguments
                    kind, args, attributes = error
                    error = kind.__new__(kind)
                    error.args = (message,) if args is None else args
                    vars(error).update(attributes)
                if isinstance(error, BaseException) and describe(error) == self.summary:
                    return error
        stand_in: BaseException = type(self.name, (Exception,), {"__module__": "builtins"})(message)
        return stand_in


def drop_frames(error: BaseException) -> None:
    """Keep an error's traceback as text only. Frames would keep every local variable alive."""
    if error.__traceback__:
        text = RemoteTraceback(sys.intern(_stack_of(error)), describe(error))
        _clear_tracebacks(error, set())
        error.__context__ = None
        cause = error.__cause__
        error.__cause__, text.__cause__ = text, cause
    if isinstance(error, AttributeError):
        error.obj = None


def _clear_tracebacks(error: BaseException | None, seen: set[int]) -> None:
    if error is not None and id(error) not in seen:
        seen.add(id(error))
        error.__traceback__ = None
        members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        for inner in (error.__cause__, error.__context__, *members):
            _clear_tracebacks(inner, seen)


def _stack_of(error: BaseException) -> str:
    if error.__traceback__ is None:
        return ""
    chained = error.__cause__ is not None or (
        error.__context__ is not None and not error.__suppress_context__
    )
    if chained or isinstance(error, BaseExceptionGroup):
        return "".join(traceback.format_exception(error)[:-1])
    frames = traceback.walk_tb(error.__traceback__)
    return _formatted(tuple((f.f_code.co_filename, line, f.f_code.co_name) for f, line in frames))


@functools.lru_cache(64)
def _formatted(frames: tuple[tuple[str, int, str], ...]) -> str:
    lines = traceback.format_list([(*frame, None) for frame in frames])
    return "Traceback (most recent call last):\n" + "".join(lines)
