"""How the engine asks a checkpoint for the stored calls of one step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from amr.engine.task.counters import Increments

Key = bytes | None
"""An argument, and which of the equal ones it is. None if the argument is not plain data."""
Stored = tuple[Any, Increments]
"""A call's result, and what it added to counters."""


class StoredBatch(NamedTuple):
    """A stored call of `map_batches`. The larger, and then the newer, is the better."""

    size: int
    id: int
    is_one_for_one: bool
    """Whether it gave as many records as it took."""


class Ledger(Protocol):
    """One step's stored calls. Each method is quick enough for the loop."""

    def keys_for(self, arguments: Sequence[object]) -> list[Key]:
        """Keys for the step's next arguments, which should come in input order."""

    def look_up(self, keys: list[Key]) -> dict[int, Stored]:
        """The calls that are stored, by the index of their key."""

    def store(self, key: Key, call: Stored) -> None: ...
    def batches_with(self, keys: list[Key]) -> list[list[StoredBatch]]: ...
    def look_up_batch(self, keys: list[Key]) -> Stored | None:
        """The stored call, unless it is damaged or took these records in another order."""

    def store_batch(self, keys: list[Key], call: Stored) -> None: ...
