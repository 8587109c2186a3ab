"""On the loop: which stored output still holds, and which new output to store."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import ceil, floor
from typing import Any, NamedTuple

import anyio

from amr.engine.checkpoints import plain_data
from amr.engine.checkpoints.calls import StepLedger
from amr.engine.checkpoints.claims import Claims, claim_of
from amr.engine.checkpoints.instances import Classes, ClassName
from amr.engine.checkpoints.recorder import Replay, load, record
from amr.engine.checkpoints.store import Store
from amr.engine.loop.journal import Journal, Replaying
from amr.engine.loop.ledger import Key
from amr.engine.loop.stage import Await, Batch, Branch, Stage
from amr.engine.task.counters import CounterName
from amr.engine.task.order import Point, Span
from amr.engine.task.parts import RECORD_WEIGHT, Part, Records
from amr.engine.task.task import Recording, TaskResult
from amr.errors import UsageError


class EntryInfo(NamedTuple):
    """What is known of one stored part. Its span is given as fractions of its input."""

    version: Any
    start: Point
    end: Point
    opens: bool
    closes: bool
    """Whether its source can cut the input at its start, and at its end."""
    counters: dict[CounterName, int]
    guessed_encoding: str | None
    classes: tuple[ClassName, ...] = ()
    """The classes of its records."""
    claims: tuple[int, ...] = ()
    """On the stored calls that its records came from."""


class _Entry(NamedTuple):
    """One stored part, with the row that holds its records."""

    id: int
    size: int
    info: EntryInfo


class Entries:
    """The stored output of inputs, and which of it this run has used or replaced."""

    store: Store

    def __init__(self) -> None:
        self.stored: dict[bytes, list[_Entry]] = {}
        self.superseded: list[int] = []
        self.seen: set[bytes] = set()
        self.classes, self.claims = Classes(), Claims()

    def load(self, store: Store) -> None:
        """Read which entries the store has. It blocks."""
        self.store = store
        for row in store.open():
            try:
                entry = _Entry(row.id, row.size, EntryInfo(*plain_data.loads(row.facts)))
                self.stored.setdefault(row.input, []).append(entry)
            except Exception:
                self.superseded.append(row.id)

    def keep_only(self, key: bytes, kept: list[_Entry]) -> None:
        if entries := self.stored.get(key):
            ids = {entry.id for entry in kept}
            self.superseded += [entry.id for entry in entries if entry.id not in ids]
            self.stored[key] = kept

    def drop_unseen(self) -> None:
        for key in self.stored.keys() - self.seen:
            self.keep_only(key, [])


@dataclass(slots=True, eq=False, repr=False)
class _Note:
    """The counters, failures and claims of a part that is under way.

    They go with the next recording that overlaps the part. That will do, since all between two cut
    points is reused together or not at all.
    """

    part: Part
    counters: Counter[CounterName] = field(default_factory=Counter)
    failed: bool = False
    claims: list[int] = field(default_factory=list)


class _Unfinished(NamedTuple):
    """An input whose output is being stored."""

    key: bytes
    version: Any
    notes: dict[int, _Note]
    """By the `id` of each note's part."""


class Occurrences:
    """Tells equal values apart, by counting their digests."""

    def __init__(self) -> None:
        self._seen: set[int] = set()  # numbers take less room than bytes
        self._repeats: dict[int, int] = {}

    def before(self, digest: bytes) -> int:
        """How often this one has come before."""
        if (number := hash(digest)) not in self._seen:
            self._seen.add(number)
            return 0
        count = self._repeats[number] = self._repeats.get(number, 0) + 1
        return count


class StoringJournal(Journal):
    """Replays a branch's stored output, and stores its new output."""

    def __init__(self, entries: Entries, branch: Branch, recipe: bytes, state: Replaying) -> None:
        self._entries, self.recipe, self._state = entries, recipe, state
        self._unfinished: dict[int, _Unfinished] = {}
        self._reserved: dict[bytes, list[int]] = {}
        """The claims of inputs whose source is asking whether they have changed."""
        self.cut_points: set[Point] = set()
        self.recorder = record
        self.ledgers: list[StepLedger] = []
        self.has_replayed = False
        assert not isinstance(branch.source, Stage)
        coroutines = sum(isinstance(step, Await) for step in branch.steps)
        # Then the stored calls hold all that there is, unless one of them cannot be stored.
        self._has_only_calls = branch.source.yields_records and 0 < coroutines == len(branch.steps)
        mixes_inputs = any(isinstance(step, Batch) for step in branch.steps)
        self.stores = not (mixes_inputs or (self._has_only_calls and coroutines == 1))
        is_pure = all(step.builtin for step in branch.steps)
        self._occurrences = None if is_pure else Occurrences()

    @property
    def is_recording(self) -> bool:
        return self.stores and (not self._has_only_calls or self._covers_calls)

    @property
    def _covers_calls(self) -> bool:
        return any(ledger.has_unstorable for ledger in self.ledgers)

    def _key(self, identity: object) -> bytes:
        data = self.recipe + plain_data.dumps(identity, canonical=True)
        return hashlib.blake2b(data, digest_size=20).digest()

    def version_of(self, identity: object) -> Any:
        if not (entries := self._entries.stored.get(key := self._key(identity))):
            return None
        usable = _usable(entries, version := entries[0].info.version)
        if _gaps(usable) or not self._entries.claims.take(claims := _claims_of(usable)):
            return None
        if claims:
            self._reserved[key] = claims
        return version

    def begin(self, number: int, identity: object, version: object) -> None:
        self._entries.claims.release(self._reserved.pop(key := self._key(identity), ()))
        self._begin(number, key, version, ())

    async def resume_items(self, items: Records, put: Callable[[Part], Awaitable[None]]) -> None:
        if not (self.stores or self._entries.stored):
            await put(items)
            return
        first = 0
        for index, value in enumerate(items.values):
            key = self._key(
                value
            )  # an item is known by its value, and by how many equals it follows
            if self._occurrences and (earlier := self._occurrences.before(key)):
                key = self._key((key, earlier))
            if not self._entries.stored.get(key):
                self._begin(int(items.start) + index, key, "", ())
                continue
            if first < index:
                await put(items.slice(first, index))
            first = index + (not await self._resume(int(items.start) + index, key, ""))
        if first < len(items.values):
            await put(items.slice(first, len(items.values)))

    def _begin(self, number: int, key: bytes, version: object, kept: Sequence[_Entry]) -> None:
        """From now on, store this input's output, in place of all but the `kept` entries."""
        if key not in self._entries.seen:  # an input may be named twice
            self._entries.seen.add(key)
            self._entries.keep_only(key, list(kept))
            if version is not None and self.stores:
                self._unfinished[number] = _Unfinished(key, version, {})

    async def resume(self, number: int, identity: object, version: object) -> list[Span]:
        return await self._resume(number, self._key(identity), version)

    async def _resume(self, number: int, key: bytes, version: object) -> list[Span]:
        state, report = self._state, self._state.context.report
        usable = _usable(self._entries.stored.get(key, []), version)
        self._entries.claims.release(self._reserved.pop(key, ()))
        if not self._entries.claims.take(_claims_of(usable)):
            usable = []
        self._begin(number, key, version, usable)
        for entry, size, info in usable:
            if info.counters:
                state.count(number, Counter(info.counters))
            if info.guessed_encoding:
                report.guessed_encodings[str(state.name_of(number))] = info.guessed_encoding
            span = number + info.start, number + info.end
            classes = {name: self._entries.classes[name] for name in info.classes}
            self.has_replayed = True
            await state.replay(
                Replay(*span, size + RECORD_WEIGHT, self._entries.store.path, entry, classes)
            )
        gaps = [(number + start, number + end) for start, end in _gaps(usable)]
        report.reused += not gaps
        return gaps

    async def remember(self, values: Sequence[tuple[object, object, object]]) -> None:
        entries = []
        for identity, version, value in values:
            self._entries.seen.add(key := self._key(identity))
            self._entries.keep_only(key, [])
            info = plain_data.dumps(tuple(EntryInfo(version, 0, 1, True, True, {}, None)))
            entries.append((key, info, plain_data.dumps(value)))
        await self._store(entries)

    async def recall(self, identity: object) -> Any:
        self._entries.seen.add(key := self._key(identity))
        read = partial(self._entries.store.records_of, self._entries.stored[key][0].id)
        return plain_data.loads(await anyio.to_thread.run_sync(read))

    def count(self, number: int, within: Part, increments: Counter[CounterName]) -> None:
        self._note_on(number, within).counters.update(increments)

    def note_keys(self, part: Records, keys: list[Key]) -> None:
        for index, key in enumerate(keys) if self._unfinished and self.is_recording else ():
            if key:
                self._note_on(part.origin(index)[0], part).claims.append(claim_of(key))

    def mark_failed(self, number: int, within: Part) -> None:
        self._note_on(number, within).failed = True

    def close(self, inputs: range) -> None:
        for number in inputs:
            self._unfinished.pop(number, None)

    async def before(self, parts: Sequence[Part]) -> None:
        if self._state.context.profile.remote:  # its workers may not see the folder
            await anyio.to_thread.run_sync(load, [p for p in parts if isinstance(p, Replay)])

    async def after(self, parts: Sequence[Part], result: TaskResult, from_source: bool) -> None:
        if result.unstorable and (self._covers_calls or not self.ledgers):
            raise UsageError(f"a record cannot be stored: {result.unstorable}")
        # A batch holds at most one part of any input.
        if from_source:
            spans = (span for output in result.outputs for span in output.spans)
            self.cut_points.update(point for span in spans for point in span if point % 1)
        failed = result.faults.inputs.union(result.skipped)
        for part in parts if failed or result.counters else ():
            for number in range(floor(part.start), ceil(part.end)):
                if number in failed:
                    self.mark_failed(number, part)
                if number in result.counters:
                    self.count(number, part, result.counters[number])
        await self._store(list(filter(None, map(self._entry, result.recordings))))

    async def _store(self, entries: list[tuple[bytes, bytes, bytes]]) -> None:
        if entries:
            superseded, self._entries.superseded = self._entries.superseded, []
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(self._entries.store.change, superseded, entries)

    def _note_on(self, number: int, part: Part) -> _Note:
        notes = self._unfinished[number].notes if number in self._unfinished else {}
        return notes.get(id(part)) or notes.setdefault(id(part), _Note(part))

    def _entry(self, recording: Recording) -> tuple[bytes, bytes, bytes] | None:
        if not (unfinished := self._unfinished.get(number := floor(recording.start))):
            return None
        parts = (note.part for note in unfinished.notes.values())
        overlapping = [
            id(part) for part in parts if part.start < recording.end and recording.start < part.end
        ]
        counters: Counter[CounterName] = Counter()
        failed, claims = False, list[int]()
        for note in map(unfinished.notes.pop, overlapping):
            counters.update(note.counters)
            failed |= note.failed
            claims += note.claims
        if failed:
            return None
        name = self._state.name_of(number)
        guesses = self._state.context.report.guessed_encodings
        info = EntryInfo(
            unfinished.version,
            recording.start - number,
            recording.end - number,
            recording.start == number or recording.start in self.cut_points,
            recording.end == number + 1 or recording.end in self.cut_points,
            dict(counters),
            guesses.get(name) if isinstance(name, str) else None,
            recording.classes,
            tuple(claims),
        )
        return unfinished.key, plain_data.dumps(tuple(info)), recording.records


def _usable(entries: list[_Entry], version: object) -> list[_Entry]:
    """The entries of this version that reach, without a break, from one cut point to another."""
    if len(entries) == 1 and entries[0].info[:3] == (version, 0, 1):
        return entries  # as most are
    usable: list[_Entry] = []
    chain: list[_Entry] = []
    for entry in sorted(entries, key=lambda entry: entry.info.start):
        info = entry.info
        if not _is_current(info.version, version) or (usable and info.start < usable[-1].info.end):
            continue
        if info.opens:
            chain = [entry]
        elif chain and chain[-1].info.end == info.start:
            chain.append(entry)
        else:
            chain = []
        if info.closes:
            usable += chain
            chain = []
    return usable


def _claims_of(entries: list[_Entry]) -> list[int]:
    return [claim for entry in entries for claim in entry.info.claims]


def _is_current(stored: object, version: object) -> bool:
    """A file's version is `size:mtime:ctime`. Entries from amr 0.1 have no ctime."""
    extends = isinstance(stored, str) and isinstance(version, str) and stored.count(":") == 1
    return stored == version or (extends and str(version).startswith(f"{stored}:"))


def _gaps(usable: list[_Entry]) -> list[Span]:
    gaps: list[Span] = []
    reached: Point = 0
    for entry in usable:
        if reached < entry.info.start:
            gaps.append((reached, entry.info.start))
        reached = entry.info.end
    return gaps if reached == 1 else [*gaps, (reached, 1)]
