"""Which stored calls a run has used, so that equal arguments never share one.

A claim is a number made of a call's step, its argument, and which of the equal arguments it is.
An input's stored output lists the claims behind it, and is reused only if they are all free.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

_PLAIN_KEY = 20  # bytes; any more count the equal arguments before it


class Claims:
    """Gives each of a run's equal arguments a stored call of its own."""

    def __init__(self) -> None:
        self._taken: set[int] = set()
        self._repeats: dict[int, int] = {}

    def next_key(self, key: bytes) -> bytes:
        """Claim the first free call with this step and argument."""
        if (first := claim_of(key)) not in self._taken:
            self._taken.add(first)
            return key
        count = self._repeats.get(first, 0) + 1
        while first + count in self._taken:
            count += 1
        self._repeats[first] = count
        self._taken.add(first + count)
        return key + count.to_bytes(5)

    def take(self, claims: Sequence[int]) -> bool:
        """All of them or, if one is taken, none."""
        if are_free := self._taken.isdisjoint(claims):
            self._taken.update(claims)
        return are_free

    def release(self, claims: Iterable[int]) -> None:
        self._taken.difference_update(claims)


def claim_of(key: bytes) -> int:
    return int.from_bytes(key[3:11]) + int.from_bytes(key[_PLAIN_KEY:])
