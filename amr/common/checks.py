"""Option checks. Every message gives the option, what it takes and what it got."""

import math
import re
from collections.abc import Iterable
from numbers import Real
from typing import Any

from amr.errors import InputError

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


def whole_number(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return value


def seconds(name: str, value: object) -> float:
    return positive(name, value, what="a number of seconds")


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{name} must be True or False, not {value!r}")
    return value


def one_of(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")


def byte_size(name: str, value: int | str, least: int = 1) -> int:
    """Bytes from 1024, "64MiB", "1.5 GB" or "512m". A unit that ends in a bare B is decimal."""
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?b?)|b)?\s*", str(value).lower())
    if not match:
        raise ValueError(f"{name} must be a size such as '64MiB' or '1GB', not {value!r}")
    number, prefix, suffix = match.groups()
    unit = (1000 if suffix == "b" else 1024) ** ("kmgt".index(prefix) + 1) if prefix else 1
    size = int(float(number) * unit)
    if size < least:
        raise ValueError(f"{name} must be at least {show_size(least)}, not {value!r}")
    return size


def show_size(size: int) -> str:
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if size >= unit and size % unit == 0:
            return f"{size // unit}{name}"
    return f"{size:,} bytes"


def positive(name: str, value: object, or_zero: bool = False, what: str = "a number") -> float:
    if isinstance(value, Real) and not isinstance(value, bool):
        number = value if isinstance(value, int) else float(value)
        if 0 < number < math.inf or (or_zero and not number):
            return number
    least = "of at least 0" if or_zero else "above 0"
    raise ValueError(f"{name} must be {what} {least}, not {value!r}")


def strings(name: str, values: Any) -> tuple[str, ...]:
    """One string, several or None, as a tuple."""
    if values is None:
        return ()
    several = isinstance(values, Iterable) and not isinstance(values, str)
    found = tuple(values) if several else (values,)
    if not all(isinstance(value, str) and value.strip() for value in found):
        raise ValueError(f"{name} must be a string that is not empty, or a list, not {values!r}")
    return found


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A question to add to a message about an unknown name, or "" if none is like it."""
    from difflib import get_close_matches

    by_folded = {other.casefold(): other for other in known}
    close = get_close_matches(name.casefold(), by_folded, 1)
    close = close or [other for other in by_folded if other.endswith(f".{name.casefold()}")]
    return f"; did you mean {by_folded[close[0]]!r}?" if close else ""


def too_large(max_bytes: int) -> InputError:
    return InputError(
        f"larger than {show_size(max_bytes)}; raise max_bytes (--max-bytes) to read it"
    )
