"""A user's function as a step: whether it is a coroutine decides where it runs."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from amr.engine.stage import Await
from amr.engine.steps import Apply, Verb

_COROUTINE_BATCH = 100


def step_for(verb: Verb, function: Callable[[Any], Any], size: int | None = None) -> Apply | Await:
    check_callable(verb, function)
    name = f"{verb}'s function {name_of(function)}"
    if yields(function) and verb in ("map", "filter"):
        raise TypeError(f"{name} yields, so use flat_map")
    if not is_async(function):
        return Apply(verb, function, name, size)
    return Await(
        verb, function, name, size or (_COROUTINE_BATCH if verb == "map_batches" else None)
    )


def yields(function: Any) -> bool:
    return _is(function, inspect.isgeneratorfunction) or _is(function, inspect.isasyncgenfunction)


def is_async(function: Any) -> bool:
    return _is(function, inspect.iscoroutinefunction) or _is(function, inspect.isasyncgenfunction)


def check_callable(verb: str, function: object) -> None:
    if not callable(function):
        if inspect.iscoroutine(function):
            function.close()
        raise TypeError(f"{verb} takes a function, not {type(function).__name__}")


def check_plain(verb: str, function: object) -> None:
    """For reducing functions, which run wherever the data is."""
    check_callable(verb, function)
    if is_async(function):
        raise TypeError(
            f"{verb} takes a plain, pure function, but {name_of(function)} is `async def`; "
            "use group_by_key() and then map(), or amr.map_reduce"
        )


def name_of(function: Any) -> str:
    while isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def _is(function: Any, test: Callable[[Any], bool]) -> bool:
    while isinstance(function, partial):
        function = function.func
    return test(function) or (not isinstance(function, type) and test(type(function).__call__))
