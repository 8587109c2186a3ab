"""Records that travel as a few flat buffers, and become objects only when they are looked at."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


class Packed(Sequence[T]):
    """Its slices are packed too."""

    __slots__ = ()

    @property
    def weight(self) -> int:
        """Roughly the bytes that it takes to work on."""
        raise NotImplementedError
