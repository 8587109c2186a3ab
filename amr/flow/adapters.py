"""What `functions.adapted` does to results. Workers import this module, so it stays light."""

from collections.abc import Mapping
from typing import Any


def as_pairs(argument: object, result: object) -> Any:
    return result if type(result) is list or not isinstance(result, Mapping) else result.items()


def as_group(pair: tuple[Any, Any]) -> tuple[Any, list[Any]]:
    return pair[0], [pair[1]]


def with_key(group: tuple[Any, Any], result: object) -> tuple[Any, Any]:
    return group[0], result


def with_record(record: object, key: object) -> tuple[Any, Any]:
    return key, record
