"""Wrappers around users' functions. Workers import this module, so it stays light."""

from collections.abc import Callable, Mapping
from types import CoroutineType
from typing import Any


def adapted(function: Any, adapter: Callable[[Any, Any], Any], unpack: bool = False) -> Any:
    """A step that returns `adapter(argument, result)`, and is async if `function` is.

    With `unpack`, the argument is a pair of arguments.
    """
    from amr.flow.functions import is_async, name_of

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


def as_pairs(argument: Any, result: Any) -> Any:
    return result if type(result) is list or not isinstance(result, Mapping) else result.items()


def as_group(pair: tuple[Any, Any]) -> tuple[Any, list[Any]]:
    return pair[0], [pair[1]]


def with_key(group: tuple[Any, Any], result: Any) -> tuple[Any, Any]:
    return group[0], result


def with_record(record: Any, key: Any) -> tuple[Any, Any]:
    return key, record
