"""On the loop: which stored output still holds, and which new output to store."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, field
from math import ceil, floor
from typing import TYPE_CHECKING, Any, NamedTuple

import anyio

from amr.engine.checkpoints import plain_data
from amr.engine.checkpoints.store import Row, Store
from amr.engine.checkpoints.taping import Replay, load
from amr.engine.context import log
from amr.engine.order import Point, Span
from amr.engine.parts import RECORD_WEIGHT, Part
from amr.engine.task import Outcome, Tape
from amr.errors import JobError, describe
from amr.report import Report

if TYPE_CHECKING:
    from amr.engine.intake import Intake


class Facts(NamedTuple):
    """About one stored part. Its span is given as fractions of its input."""

    version: Any
    start: Point
    end: Point
    opens: bool
    closes: bool
    """Whether its source can cut the input at its start, and at its end."""
    counters: dict[str, int]
    guessed_encoding: str | None


class _Entry(NamedTuple):
    id: int
    size: int
    facts: Facts


class Checkpoint:
    """One run's use of a folder. What the run did not use is removed if it reads to the end,
    unless it read nothing, as after a mistyped name."""

    def __init__(self, store: Store, rows: list[Row]) -> None:
        self.store = store
        self.stored: dict[bytes, list[_Entry]] = {}
        self.superseded: list[int] = []
        self.seen: set[bytes] = set()
        for row in rows:
            try:
                entry = _Entry(row.id, row.size, Facts(*plain_data.loads(row.facts)))
                self.stored.setdefault(row.input, []).append(entry)
            except Exception:
                self.superseded.append(row.id)

    @classmethod
    @asynccontextmanager
    async def open(cls, folder: str, report: Report, deadline: float) -> AsyncIterator[Checkpoint]:
        in_thread = anyio.to_thread.run_sync
        try:
            store = Store(folder)
        except OSError as error:
            raise JobError(f"cannot use the checkpoint folder: {describe(error)}") from error
        with closing(store):
            if not store.try_to_claim():
                log.info("waiting for another run that uses %r", folder)
                report.status = "waiting for another run's checkpoint"
                while not store.try_to_claim():
                    if anyio.current_time() > deadline:
                        raise JobError(f"another run was still using {folder} at the deadline")
                    await anyio.sleep(0.05)
                report.status = ""
            checkpoint = await in_thread(lambda: cls(store, store.open()))
            yield checkpoint
            if report.done and not report.pending:
                for key in checkpoint.stored.keys() - checkpoint.seen:
                    checkpoint.keep_only(key, [])
            await in_thread(store.change, checkpoint.superseded, [])

    def keep_only(self, key: bytes, kept: list[_Entry]) -> None:
        ids = {entry.id for entry in kept}
        self.superseded += [entry.id for entry in self.stored.get(key, ()) if entry.id not in ids]
        self.stored[key] = kept


@dataclass(slots=True)
class _Note:
    """About a part that is under way. It goes with the next tape that overlaps the part, which
    will do, since all between two seams is reused together or not at all."""

    part: Part
    counters: Counter[str] = field(default_factory=Counter)
    failed: bool = False


class _Draft(NamedTuple):
    """An input whose output is being stored."""

    key: bytes
    version: Any
    notes: dict[int, _Note]
    """By their parts' `id`."""


class Journal:
    """One branch's part in it."""

    def __init__(self, checkpoint: Checkpoint, recipe: bytes, intake: Intake) -> None:
        self._checkpoint, self._recipe, self._intake = checkpoint, recipe, intake
        self._drafts: dict[int, _Draft] = {}
        self.seams: set[Point] = set()
        """Where the source cut an input. What lies between two is reused whole or not at all."""

    def key(self, identity: object) -> bytes:
        data = self._recipe + plain_data.dumps(identity, canonical=True)
        return hashlib.blake2b(data, digest_size=20).digest()

    def stored_version(self, key: bytes) -> Any:
        """Of an input that is stored whole, or None."""
        if not (entries := self._checkpoint.stored.get(key)):
            return None
        version = entries[0].facts.version
        return None if _gaps(_usable(entries, version)) else version

    def begin(self, number: int, key: bytes, version: Any, kept: Sequence[_Entry] = ()) -> None:
        """From now on, store this input's output, in place of all but the `kept` entries."""
        if key not in self._checkpoint.seen:  # an input may be named twice
            self._checkpoint.seen.add(key)
            self._checkpoint.keep_only(key, list(kept))
            if version is not None:
                self._drafts[number] = _Draft(key, version, {})

    async def resume(self, number: int, key: bytes, version: Any) -> list[Span]:
        """Replay what is stored of this version of an input, and return the spans that are not."""
        intake, report = self._intake, self._intake.context.report
        usable = _usable(self._checkpoint.stored.get(key, []), version)
        self.begin(number, key, version, usable)
        for entry, size, facts in usable:
            if facts.counters:
                intake.count(number, Counter(facts.counters))
            if facts.guessed_encoding:
                report.guessed_encodings[intake.ledger.input(number)] = facts.guessed_encoding
            span = number + facts.start, number + facts.end
            path = self._checkpoint.store.path
            await intake.last_inbox.put(Replay(*span, size + RECORD_WEIGHT, path, entry))
        gaps = [(number + start, number + end) for start, end in _gaps(usable)]
        report.reused += not gaps
        return gaps

    def count(self, number: int, within: Part, increments: Counter[str]) -> None:
        self._note_on(number, within).counters.update(increments)

    def spoil(self, number: int, within: Part) -> None:
        """It had a failure, which a later run must meet again."""
        self._note_on(number, within).failed = True

    def close(self, whole: range) -> None:
        for number in whole:
            self._drafts.pop(number, None)

    async def prepare(self, parts: Sequence[Part]) -> None:
        if self._intake.context.resources.cluster:  # whose workers may not see the folder
            await anyio.to_thread.run_sync(load, [p for p in parts if isinstance(p, Replay)])

    async def note(self, parts: Sequence[Part], outcome: Outcome, from_source: bool) -> None:
        """Take in a batch's outcome. A batch holds at most one part of any input."""
        if from_source:
            spans = (span for output in outcome.outputs for span in output.spans)
            self.seams.update(point for span in spans for point in span if point % 1)
        failed = {fault.origin[0] for fault in outcome.faults}.union(outcome.skipped)
        for part in parts if failed or outcome.counters else ():
            for number in range(floor(part.start), ceil(part.end)):
                if number in failed:
                    self.spoil(number, part)
                if number in outcome.counters:
                    self.count(number, part, outcome.counters[number])
        if entries := list(filter(None, map(self._entry, outcome.tapes))):
            superseded, self._checkpoint.superseded = self._checkpoint.superseded, []
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(self._checkpoint.store.change, superseded, entries)

    def _note_on(self, number: int, part: Part) -> _Note:
        notes = self._drafts[number].notes if number in self._drafts else {}
        return notes.get(id(part)) or notes.setdefault(id(part), _Note(part))

    def _entry(self, tape: Tape) -> tuple[bytes, bytes, bytes] | None:
        if not (draft := self._drafts.get(number := floor(tape.start))):
            return None
        parts = (note.part for note in draft.notes.values())
        overlapping = [
            id(part) for part in parts if part.start < tape.end and tape.start < part.end
        ]
        counters: Counter[str] = Counter()
        failed = False
        for note in map(draft.notes.pop, overlapping):
            counters.update(note.counters)
            failed |= note.failed
        if failed:
            return None
        name = self._intake.ledger.input(number)
        guesses = self._intake.context.report.guessed_encodings
        facts = Facts(
            draft.version,
            tape.start - number,
            tape.end - number,
            tape.start == number or tape.start in self.seams,
            tape.end == number + 1 or tape.end in self.seams,
            dict(counters),
            guesses.get(name) if isinstance(name, str) else None,
        )
        return draft.key, plain_data.dumps(tuple(facts)), tape.records


def _usable(entries: list[_Entry], version: Any) -> list[_Entry]:
    """The entries of this version that reach, without a break, from one seam to another."""
    if len(entries) == 1 and entries[0].facts[:3] == (version, 0, 1):
        return entries  # as most are
    usable: list[_Entry] = []
    chain: list[_Entry] = []
    for entry in sorted(entries, key=lambda entry: entry.facts.start):
        facts = entry.facts
        if facts.version != version or (usable and facts.start < usable[-1].facts.end):
            continue
        if facts.opens:
            chain = [entry]
        elif chain and chain[-1].facts.end == facts.start:
            chain.append(entry)
        else:
            chain = []
        if facts.closes:
            usable += chain
            chain = []
    return usable


def _gaps(usable: list[_Entry]) -> list[Span]:
    gaps: list[Span] = []
    reached: Point = 0
    for entry in usable:
        if reached < entry.facts.start:
            gaps.append((reached, entry.facts.start))
        reached = entry.facts.end
    return gaps if reached == 1 else [*gaps, (reached, 1)]
