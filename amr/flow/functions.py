"""A user's function as a step: whether it is a coroutine decides where it runs."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from types import CoroutineType
from typing import Any

from amr.engine.loop.stage import Await
from amr.engine.reducers.keys import as_pair
from amr.engine.task.calls import Verb
from amr.engine.task.steps import Apply
from amr.flow.step_options import StepOptions, checked
from amr.workers.user_modules import claim_package

_COROUTINE_BATCH = 100


def step_for(
    verb: Verb,
    function: Callable[[Any], Any],
    options: StepOptions | None = None,
    size: int | None = None,
) -> Apply | Await:
    check_callable(verb, function)
    name = f"{verb}'s function {name_of(function)}"
    if yields(function) and verb in ("map", "filter", "for_each"):
        raise TypeError(f"{name} yields, so use flat_map")
    own = checked(options or {}, name, is_async(function))
    if own.retry_if:
        check_plain("retry_if", own.retry_if)
    if not is_async(function):
        return Apply(verb, function, name, size, own)
    return Await(
        verb, function, name, size or (_COROUTINE_BATCH if verb == "map_batches" else None), own
    )


def yields(function: object) -> bool:
    return _is(function, inspect.isgeneratorfunction) or _is(function, inspect.isasyncgenfunction)


def is_async(function: object) -> bool:
    return _is(function, inspect.iscoroutinefunction) or _is(function, inspect.isasyncgenfunction)


def check_callable(verb: str, function: object) -> None:
    if not callable(function):
        if inspect.iscoroutine(function):
            function.close()
        raise TypeError(f"{verb} takes a function, not {type(function).__name__}")
    claim_package(_unwrapped(function))


def check_plain(verb: str, function: object) -> None:
    """Refuse a coroutine as a reducing function, which runs wherever the data is."""
    check_callable(verb, function)
    if is_async(function):
        hint = {"reduce": "; use reduce_batches"}.get(verb, "")
        hint += "; use group_by_key() and then map(), or amr.map_reduce" * verb.endswith("by_key")
        raise TypeError(
            f"{verb} takes a plain function, but {name_of(function)} is `async def`{hint}"
        )


def name_of(function: Any) -> str:
    function = _unwrapped(function)
    return str(getattr(function, "__name__", type(function).__name__))


def _is(function: object, test: Callable[[Any], bool]) -> bool:
    function = _unwrapped(function)
    return test(function) or (not isinstance(function, type) and test(type(function).__call__))


def _unwrapped(function: object) -> object:
    while isinstance(function, partial):
        function = function.func
    return function


def adapted(function: Any, adapter: Callable[[Any, Any], Any], unpack: bool = False) -> Any:
    """A step that returns `adapter(argument, result)`, and is async if `function` is.

    With `unpack`, the argument is a pair of arguments.
    """

    def plain(argument: Any) -> Any:
        result = function(*argument) if unpack else function(argument)
        # A coroutine is left bare, so that the step can say what is wrong.
        return result if type(result) is CoroutineType else adapter(argument, result)

    async def awaiting(argument: Any) -> Any:
        result = function(*argument) if unpack else function(argument)
        return adapter(argument, result if hasattr(result, "__aiter__") else await result)

    wrapper = awaiting if is_async(function) else plain
    wrapper.__name__ = name_of(function)
    return wrapper


def on_values(function: Any) -> Any:
    """A step from `(key, value)` to `(key, function(value))`, which is async if `function` is."""

    def plain(pair: Any) -> Any:
        key, value = as_pair(pair, "map_values")
        return result if type(result := function(value)) is CoroutineType else (key, result)

    async def awaiting(pair: Any) -> Any:
        key, value = as_pair(pair, "map_values")
        return key, await function(value)

    wrapper = awaiting if is_async(function) else plain
    wrapper.__name__ = name_of(function)
    return wrapper
