"""Dotted paths into JSON records."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from amr.common.checks import did_you_mean

_MOST_LISTED = 60
MISSING: Any = msgspec.UNSET


def look_up(value: object, path: str) -> Any:
    """The value at a dotted path. A number picks from a list; a name is sought in each element."""
    if isinstance(value, dict):
        if path in value:
            return value[path]
        found = (look_up(value[name], rest) for name, rest in first_steps(value, path))
        return next((field for field in found if field is not MISSING), MISSING)
    if not isinstance(value, list):
        return MISSING
    name, _, rest = path.partition(".")
    if not name.isdecimal():
        return [field for item in value if (field := look_up(item, path)) is not MISSING] or MISSING
    if int(name) >= len(value):
        return MISSING
    return look_up(value[int(name)], rest) if rest else value[int(name)]


def first_steps(record: dict[str, Any], path: str) -> Iterator[tuple[str, str]]:
    """Each of the record's names that the path starts with, and the rest. A name may hold dots."""
    at = -1
    while (at := path.find(".", at + 1)) >= 0:
        if path[:at] in record:
            yield path[:at], path[at + 1 :]


def paths_in(record: object, prefix: str = "") -> Iterator[str]:
    for name, value in record.items() if isinstance(record, dict) else ():
        if isinstance(value, list) and value:
            value = value[0]
        if isinstance(value, dict) and value and prefix.count(".") < 3:
            yield from paths_in(value, f"{prefix}{name}.")
        else:
            yield prefix + name


def not_found(missing: Sequence[str], present: Sequence[str]) -> str:
    listed = ", ".join(present[:_MOST_LISTED]) + ", ..." * (len(present) > _MOST_LISTED)
    hint = did_you_mean(missing[0], present)
    return f"no record has {' or '.join(map(repr, missing))}; the fields are: {listed}{hint}"
