"""The stored calls of each step, and what happens to them when the step has changed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from hashlib import blake2b
from typing import Literal, NamedTuple

from amr.engine.checkpoints import plain_data
from amr.engine.checkpoints.call_store import CallStore, StoredStep, prefix
from amr.engine.checkpoints.claims import Claims
from amr.engine.checkpoints.fingerprints import STATE, differences
from amr.engine.checkpoints.instances import Classes
from amr.engine.checkpoints.plain_data import UnstorableError
from amr.engine.loop.ledger import Key, Stored, StoredBatch
from amr.engine.loop.stage import Await
from amr.engine.task.calls import Call
from amr.errors import JobError, UsageError

OnChange = Literal["raise", "redo", "keep"]


class StepLedger:
    """The `Ledger` of one step."""

    def __init__(
        self, store: CallStore, step: Call, slot: StepSlot, classes: Classes, claims: Claims
    ) -> None:
        self._store, self._step, self._classes = store, step, classes
        self.number, self._has_calls, self._mark_used = (
            slot.number,
            slot.has_calls,
            slot.mark_used,
        )
        self._prefix, self._salt = prefix(slot.number), bytes([slot.twin % 256])
        self._arguments, self._results = (
            plain_data.Encoder(keys=True),
            plain_data.Encoder(keys=False),
        )
        self._claims = claims
        self.is_covered = False
        """Whether each input's whole output can be stored, in place of a call that cannot."""
        self.has_unstorable = False

    def keys_for(self, arguments: Sequence[object]) -> list[Key]:
        keys: list[Key] = []
        encode, next_key, start, salt = (
            self._arguments.encode,
            self._claims.next_key,
            self._prefix,
            self._salt,
        )
        for argument in arguments:
            try:
                key = start + blake2b(encode(argument) + salt, digest_size=16).digest()
            except UnstorableError as error:
                self._cannot_store("argument", error)
                keys.append(None)
            else:
                keys.append(next_key(key))
        return keys

    def look_up(self, keys: list[Key]) -> dict[int, Stored]:
        if not (self._has_calls and (results := self._store.results(list(filter(None, keys))))):
            return {}
        indexes = [index for index, key in enumerate(keys) if key in results]
        encoded = [results[key] for key in keys if key and key in results]
        return dict(zip(indexes, plain_data.loads_each(encoded, self._classes), strict=True))

    def store(self, key: Key, call: Stored) -> None:
        if key and (encoded := self._encoded(call)):
            self._store.add(key, encoded)

    def batches_with(self, keys: list[Key]) -> list[list[StoredBatch]]:
        found = self._store.batches_with(list(filter(None, keys))) if self._has_calls else {}
        return [found.get(key or b"", []) for key in keys]

    def look_up_batch(self, keys: list[Key]) -> Stored | None:
        return self.look_up([self._key_of_batch(keys)]).get(0)

    def store_batch(self, keys: list[Key], call: Stored) -> None:
        if (key := self._key_of_batch(keys)) and (encoded := self._encoded(call)):
            self._store.add(key, encoded, list(filter(None, keys)), len(call[0]) == len(keys))

    def _key_of_batch(self, keys: list[Key]) -> Key:
        if None in keys:
            return None
        return self._prefix + blake2b(repr(keys).encode(), digest_size=17).digest()

    def _encoded(self, call: Stored) -> bytes | None:
        if self._mark_used:
            self._mark_used()
            self._mark_used = None
        try:
            return self._results.encode(call)
        except UnstorableError as error:
            self._cannot_store("result", error)
            return None

    def _cannot_store(self, what: str, error: UnstorableError) -> None:
        self.has_unstorable = True
        if not self.is_covered:
            raise UsageError(
                f"the {what} of {self._step.name} cannot be stored: {error}. "
                "Or pass store=False to that step, and it will run every time"
            ) from None


class StepSlot(NamedTuple):
    """Where one step's calls are stored."""

    number: int
    twin: int
    """How many earlier steps of the job have the same slot."""
    has_calls: bool
    mark_used: Callable[[], object] | None


def find_slots(
    store: CallStore,
    steps: dict[Call, dict[str, str]],
    version: str | None,
    on_change: OnChange,
    has_entries: bool,
) -> dict[Call, StepSlot]:
    """A slot for each step, by its name and digests. Nothing is written unless all have one.

    `has_entries` says whether the folder has inputs' output from before steps had digests.
    """
    names = {step: _digest(version, step.name) for step in steps}
    steps = {
        step: {**digests, "its version": _digest(version, step.verb).hex()}
        for step, digests in steps.items()
    }
    named = {step: store.steps_named(name) for step, name in names.items()}
    matches = _matches(store, steps, named, on_change)
    slots: dict[Call, StepSlot] = {}
    added: dict[tuple[bytes, str], int] = {}
    for step, digests in steps.items():
        name, row = names[step], matches[step]
        if row:
            digests = digests | {key: STATE for key, old in row.digests.items() if old == STATE}
        has_calls = row.has_calls if row else has_entries and not named[step]
        if row and row.digests == digests and row in named[step]:
            number = row.id
        elif not (number := added.get(key := (name, str(digests)), 0)):
            number = added[key] = store.put_step(row and row.id, name, digests, has_calls)
        twin = sum(slot.number == number for slot in slots.values())
        mark_used = None if has_calls else partial(store.put_step, number, name, digests, True)
        slots[step] = StepSlot(number, twin, has_calls, mark_used)
    return slots


def _matches(
    store: CallStore,
    steps: dict[Call, dict[str, str]],
    named: dict[Call, list[StoredStep]],
    on_change: OnChange,
) -> dict[Call, StoredStep | None]:
    """The stored step whose calls each step may use: its own, or with "keep", an earlier form's."""
    matches = {
        step: next((row for row in named[step] if not differences(row.digests, digests)), None)
        for step, digests in steps.items()
    }
    taken = {row.id for row in matches.values() if row}
    for step, digests in steps.items():
        if matches[step] or not isinstance(step, Await):
            continue
        changed = [row for row in named[step] if row.has_calls and row.id not in taken]
        row = changed[0] if changed else store.step_with(digests)
        if not row or row.id in taken or on_change == "redo":
            continue
        if on_change == "raise":
            raise _changed(step, differences(row.digests, digests) or ["its name"])
        matches[step] = row
        taken.add(row.id)
    return matches


def _digest(*values: object) -> bytes:
    return blake2b(ascii(values).encode(), digest_size=16).digest()


def _changed(step: Call, what: list[str]) -> JobError:
    return JobError(
        f"{step.name} has changed since its calls were stored: {', '.join(what)}. To make them "
        "again, pass on_change='redo' or a new version; to use them as they are, on_change='keep'"
    )
