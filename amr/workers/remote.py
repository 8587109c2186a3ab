"""Values that may stay where they were made."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any


class Bulky:
    """A value that stays on a cluster. The caller gets a `Remote` in its place."""

    __slots__ = ()
    size: int


@dataclass(frozen=True, eq=False, repr=False)
class Remote:
    """A handle on a `Bulky` value, which turns back into it when passed to the cluster."""

    handle: Any
    size: int
    fetch: Callable[[], Awaitable[Any]]
