"""Values that may stay where they were made."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any


class Bulky:
    """On a cluster, the caller gets a `Remote` in place of such a value in a result."""

    __slots__ = ()
    size: int


@dataclass(frozen=True, eq=False, repr=False)
class Remote:
    """Turns back into the value when it is passed to a function on the cluster."""

    handle: Any
    size: int
    fetch: Callable[[], Awaitable[Any]]
