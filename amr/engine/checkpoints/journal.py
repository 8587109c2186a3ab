"""On the loop: which stored output still holds, and which new output to store."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing
from fractions import Fraction
from math import floor
from typing import TYPE_CHECKING, Any, NamedTuple

import anyio

from amr.engine.checkpoints import plain_data
from amr.engine.checkpoints.store import Row, Store
from amr.engine.checkpoints.taping import Replay, load
from amr.engine.context import log
from amr.engine.order import Point
from amr.engine.parts import RECORD_WEIGHT, Part
from amr.engine.task import Tape
from amr.errors import JobError, describe
from amr.report import Location, Report

if TYPE_CHECKING:
    from amr.engine.intake import Intake


class Facts(NamedTuple):
    """About one stored part. Its span is given as fractions of its input."""

    version: Any
    start: Point
    end: Point
    resumable: bool
    """Whether the source can start reading at its end."""
    counters: dict[str, int]
    guessed_encoding: str | None


class _Entry(NamedTuple):
    id: int
    size: int
    facts: Facts


class Checkpoint:
    """One run's use of a folder. What the run did not use is removed if it reads to the end."""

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
            if not report.pending:
                unused = (
                    e
                    for key, es in checkpoint.stored.items()
                    if key not in checkpoint.seen
                    for e in es
                )
                checkpoint.superseded += [entry.id for entry in unused]
            await in_thread(store.change, checkpoint.superseded, [])


class Journal:
    """One branch's part in it."""

    def __init__(self, checkpoint: Checkpoint, recipe: bytes, intake: Intake) -> None:
        self._checkpoint, self._recipe, self._intake = checkpoint, recipe, intake
        self._writing: dict[int, tuple[bytes, Any]] = {}
        self._counters: dict[int, Counter[str]] = {}
        self._cuts: set[Point] = set()

    def key(self, identity: object) -> bytes:
        data = self._recipe + plain_data.dumps(identity, canonical=True)
        return hashlib.blake2b(data, digest_size=20).digest()

    def stored_version(self, key: bytes) -> Any:
        """Of an input that is stored whole, or None."""
        entries = self._checkpoint.stored.get(key)
        version = entries[0].facts.version if entries else None
        usable = _usable(entries or [], version)
        return version if usable and usable[-1].facts.end == 1 else None

    async def resume(self, number: int, key: bytes, version: Any) -> Point:
        """Replay what is stored of this version of an input, and say what fraction that is."""
        checkpoint, intake = self._checkpoint, self._intake
        entries = checkpoint.stored.get(key, [])
        usable = _usable(entries, version) if version is not None else []
        if key not in checkpoint.seen:  # an input may be named twice
            checkpoint.seen.add(key)
            if len(usable) < len(entries):
                kept = {entry.id for entry in usable}
                checkpoint.superseded += [entry.id for entry in entries if entry.id not in kept]
                checkpoint.stored[key] = usable
            if version is not None and not (usable and usable[-1].facts.end == 1):
                self._writing[number] = key, version
        report = intake.context.report
        for entry, size, facts in usable:
            if facts.counters:
                intake.count(number, Counter(facts.counters), replayed=True)
            if facts.guessed_encoding:
                report.guessed_encodings[intake.ledger.input(number)] = facts.guessed_encoding
            start, end = number + facts.start, number + facts.end
            await intake.last_inbox.put(
                Replay(start, end, size + RECORD_WEIGHT, checkpoint.store.path, entry)
            )
        covered = usable[-1].facts.end if usable else 0
        report.reused += covered == 1
        return covered

    def count(self, number: int, increments: Counter[str]) -> None:
        if number in self._writing:
            self._counters.setdefault(number, Counter()).update(increments)

    def forget(self, number: int) -> None:
        """Store no more of an input: it is whole, or it failed and must be tried again."""
        self._writing.pop(number, None)
        self._counters.pop(number, None)

    async def prepare(self, parts: Sequence[Part], from_source: bool) -> None:
        if from_source:
            self._cuts.update(part.end for part in parts if isinstance(part.end, Fraction))
        if self._intake.context.resources.cluster:  # whose workers may not see the folder
            await anyio.to_thread.run_sync(load, [p for p in parts if isinstance(p, Replay)])

    async def save(self, tapes: list[Tape]) -> None:
        checkpoint, ledger = self._checkpoint, self._intake.ledger
        guesses, entries = self._intake.context.report.guessed_encodings, []
        for start, end, records in tapes:
            if (number := floor(start)) in self._writing:
                key, version = self._writing[number]
                name = ledger.input(number)
                facts = Facts(
                    version,
                    start - number,
                    end - number,
                    end == number + 1 or (end in self._cuts and isinstance(name, Location)),
                    dict(self._counters.pop(number, ())),
                    guesses.get(name) if isinstance(name, str) else None,
                )
                entries.append((key, plain_data.dumps(tuple(facts)), records))
        if entries:
            superseded, checkpoint.superseded = checkpoint.superseded, []
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(checkpoint.store.change, superseded, entries)


def _usable(entries: list[_Entry], version: Any) -> list[_Entry]:
    """The entries that cover an input from its start, up to where reading can go on."""
    by_start = {entry.facts.start: entry for entry in entries if entry.facts.version == version}
    chain: list[_Entry] = []
    while entry := by_start.pop(chain[-1].facts.end if chain else 0, None):
        chain.append(entry)
    while chain and not chain[-1].facts.resumable:
        chain.pop()
    return chain
