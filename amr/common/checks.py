"""Option checks. Every message gives the option, what it takes and what it got."""

import math
import re

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


def whole_number(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return value


def seconds(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise ValueError(f"{name} must be a number of seconds above 0, not {value!r}")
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
