"""On the loop: which stored output still holds, and which new output to store."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, field
from functools import partial
from math import ceil, floor
from typing import Any, NamedTuple

import anyio

from amr.engine.checkpoints import plain_data
from amr.engine.checkpoints.recorder import Replay, load, record
from amr.engine.checkpoints.store import Store
from amr.engine.loop.context import Context
from amr.engine.loop.failures import log
from amr.engine.loop.journal import Journal, Journals, Replaying
from amr.engine.loop.stage import Branch
from amr.engine.task.counters import CounterName
from amr.engine.task.order import Point, Span
from amr.engine.task.parts import RECORD_WEIGHT, Part, Records
from amr.engine.task.task import Recording, TaskResult
from amr.errors import JobError
from amr.report import describe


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


class _Entry(NamedTuple):
    """One stored part, with the row that holds its records."""

    id: int
    size: int
    info: EntryInfo


class Checkpoint(Journals):
    """One run's use of a checkpoint folder.

    What the run did not use is removed if it reads to the end, unless it read nothing, as after a
    mistyped name.
    """

    store: Store

    def __init__(self, folder: str, recipes: Mapping[Branch, bytes]) -> None:
        self._folder, self._recipes = folder, recipes
        self.stored: dict[bytes, list[_Entry]] = {}
        self.superseded: list[int] = []
        self.seen: set[bytes] = set()

    def journal_for(self, branch: object, state: Replaying) -> Journal:
        recipe = self._recipes.get(branch) if isinstance(branch, Branch) else None
        return StoringJournal(self, recipe, state) if recipe else Journal()

    def _load(self) -> None:
        for row in self.store.open():
            try:
                entry = _Entry(row.id, row.size, EntryInfo(*plain_data.loads(row.facts)))
                self.stored.setdefault(row.input, []).append(entry)
            except Exception:
                self.superseded.append(row.id)

    @asynccontextmanager
    async def opened(self, context: Context) -> AsyncIterator[None]:
        in_thread, folder, report = anyio.to_thread.run_sync, self._folder, context.report
        try:
            store = self.store = Store(folder)
        except OSError as error:
            raise JobError(f"cannot use the checkpoint folder: {describe(error)}") from error
        with closing(store):
            if not store.try_to_claim():
                log.info("waiting for another run that uses %r", folder)
                report.status = "waiting for another run's checkpoint"
                while not store.try_to_claim():
                    if anyio.current_time() > context.deadline:
                        raise JobError(f"another run was still using {folder} at the deadline")
                    await anyio.sleep(0.05)
                report.status = ""
            await in_thread(self._load)
            yield
            if report.done and not report.pending:
                for key in self.stored.keys() - self.seen:
                    self.keep_only(key, [])
            await in_thread(store.change, self.superseded, [])

    def keep_only(self, key: bytes, kept: list[_Entry]) -> None:
        ids = {entry.id for entry in kept}
        self.superseded += [entry.id for entry in self.stored.get(key, ()) if entry.id not in ids]
        self.stored[key] = kept


@dataclass(slots=True, eq=False, repr=False)
class _Note:
    """The counters and failures of a part that is under way.

    They go with the next recording that overlaps the part. That will do, since all between two cut
    points is reused together or not at all.
    """

    part: Part
    counters: Counter[CounterName] = field(default_factory=Counter)
    failed: bool = False


class _Unfinished(NamedTuple):
    """An input whose output is being stored."""

    key: bytes
    version: Any
    notes: dict[int, _Note]
    """By the `id` of each note's part."""


class StoringJournal(Journal):
    """Replays a branch's stored output, and stores its new output."""

    def __init__(self, checkpoint: Checkpoint, recipe: bytes, state: Replaying) -> None:
        self._checkpoint, self._recipe, self._state = checkpoint, recipe, state
        self._unfinished: dict[int, _Unfinished] = {}
        self.cut_points: set[Point] = set()
        self.recorder = record

    def _key(self, identity: object) -> bytes:
        data = self._recipe + plain_data.dumps(identity, canonical=True)
        return hashlib.blake2b(data, digest_size=20).digest()

    def version_of(self, identity: object) -> Any:
        if not (entries := self._checkpoint.stored.get(self._key(identity))):
            return None
        version = entries[0].info.version
        return None if _gaps(_usable(entries, version)) else version

    def begin(self, number: int, identity: object, version: object) -> None:
        self._begin(number, self._key(identity), version, ())

    async def resume_items(self, items: Records, put: Callable[[Part], Awaitable[None]]) -> None:
        for number, value in enumerate(items.values, int(items.start)):
            if await self.resume(number, value, version=""):  # an item is known by its value
                await put(Records.of(number, number + 1, [value]))

    def _begin(self, number: int, key: bytes, version: object, kept: Sequence[_Entry]) -> None:
        """From now on, store this input's output, in place of all but the `kept` entries."""
        if key not in self._checkpoint.seen:  # an input may be named twice
            self._checkpoint.seen.add(key)
            self._checkpoint.keep_only(key, list(kept))
            if version is not None:
                self._unfinished[number] = _Unfinished(key, version, {})

    async def resume(self, number: int, identity: object, version: object) -> list[Span]:
        state, report, key = self._state, self._state.context.report, self._key(identity)
        usable = _usable(self._checkpoint.stored.get(key, []), version)
        self._begin(number, key, version, usable)
        for entry, size, info in usable:
            if info.counters:
                state.count(number, Counter(info.counters))
            if info.guessed_encoding:
                report.guessed_encodings[str(state.name_of(number))] = info.guessed_encoding
            span = number + info.start, number + info.end
            path = self._checkpoint.store.path
            await state.replay(Replay(*span, size + RECORD_WEIGHT, path, entry))
        gaps = [(number + start, number + end) for start, end in _gaps(usable)]
        report.reused += not gaps
        return gaps

    async def remember(self, values: Sequence[tuple[object, object, object]]) -> None:
        entries = []
        for identity, version, value in values:
            self._checkpoint.seen.add(key := self._key(identity))
            self._checkpoint.keep_only(key, [])
            info = plain_data.dumps(tuple(EntryInfo(version, 0, 1, True, True, {}, None)))
            entries.append((key, info, plain_data.dumps(value)))
        await self._store(entries)

    async def recall(self, identity: object) -> Any:
        self._checkpoint.seen.add(key := self._key(identity))
        read = partial(self._checkpoint.store.records_of, self._checkpoint.stored[key][0].id)
        return plain_data.loads(await anyio.to_thread.run_sync(read))

    def count(self, number: int, within: Part, increments: Counter[CounterName]) -> None:
        self._note_on(number, within).counters.update(increments)

    def mark_failed(self, number: int, within: Part) -> None:
        self._note_on(number, within).failed = True

    def close(self, inputs: range) -> None:
        for number in inputs:
            self._unfinished.pop(number, None)

    async def before(self, parts: Sequence[Part]) -> None:
        if self._state.context.profile.remote:  # its workers may not see the folder
            await anyio.to_thread.run_sync(load, [p for p in parts if isinstance(p, Replay)])

    async def after(self, parts: Sequence[Part], result: TaskResult, from_source: bool) -> None:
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
            superseded, self._checkpoint.superseded = self._checkpoint.superseded, []
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(self._checkpoint.store.change, superseded, entries)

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
        failed = False
        for note in map(unfinished.notes.pop, overlapping):
            counters.update(note.counters)
            failed |= note.failed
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
