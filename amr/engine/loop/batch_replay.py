"""Which stored calls of `map_batches` can be replayed, and how the other records are batched.

A result may depend on all of its batch, so a call is replayed only if every record is present.
Rows may have been inserted among them since, so a batch's records need not be neighbours.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

from amr.engine.loop.ledger import Key, StoredBatch
from amr.engine.task.chunks import concatenated
from amr.engine.task.order import Point
from amr.engine.task.parts import Part, Records


@dataclass(slots=True, eq=False, repr=False)
class PendingRecord:
    """One record, on its way into a batch."""

    part: Records
    index: int
    key: Key
    number: int = 0
    """Its place among the step's records."""
    follows: bool = True
    """Whether its span begins where that of the record before it ends."""
    stored_in: Sequence[StoredBatch] = ()


def entries_of(part: Records, keys: list[Key]) -> list[PendingRecord]:
    return [PendingRecord(part, index, key) for index, key in enumerate(keys)]


class Run(NamedTuple):
    """Neighbouring records of a batch."""

    start: Point
    end: Point
    records: int


@dataclass(slots=True, eq=False, repr=False)
class CallBatch(Records):
    """The records of one call, which fill the spans of its `runs`."""

    keys: list[Key] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    stored: StoredBatch | None = None

    def split(self, weight: int, grain: int) -> tuple[Part, Part] | None:
        return None

    def outputs(self, each: list[list[Any]]) -> Iterator[Records]:
        """A part for each run, from the output for each of the group's records."""
        start = 0
        for run in self.runs:
            places = range(start, start := start + run.records)
            origins = [self.origin(place) for place in places for _ in each[place]]
            yield Records.of(run.start, run.end, concatenated(each[places.start : start]), origins)


class BatchReplay:
    """Takes records in order, and forms groups."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._fresh: list[PendingRecord] = []
        self._parked: dict[PendingRecord, None] = {}
        self._present: dict[StoredBatch, list[PendingRecord]] = {}
        self._groups: list[CallBatch] = []
        self._seen = 0
        self._reached: Point = 0
        self._may_scatter = True

    def __bool__(self) -> bool:
        return bool(self._fresh or self._parked)

    @property
    def parked(self) -> int:
        """How many records wait for the rest of a stored batch."""
        return len(self._parked)

    def add(self, entries: list[PendingRecord], stored: list[list[StoredBatch]]) -> None:
        entries[0].follows, self._reached = (
            entries[0].part.start == self._reached,
            entries[0].part.end,
        )
        for entry, batches in zip(entries, stored, strict=True):
            entry.number, entry.stored_in, self._seen = self._seen, batches, self._seen + 1
            if not batches:
                self._add_fresh(entry)
                continue
            self._parked[entry] = None
            for batch in batches:
                self._present.setdefault(batch, []).append(entry)
                self._may_scatter &= batch.is_one_for_one
            # A smaller batch that is whole, as from a trial run, would spoil a larger one.
            largest = max(batches)
            members = self._present[largest]
            if len(members) == largest.size and all(max(m.stored_in) == largest for m in members):
                self._replay(largest)

    def holds(self, point: Point) -> bool:
        first = [*self._fresh[:1], *islice(self._parked, 1)]
        return any(entry.part.point(entry.index) <= point for entry in first)

    def release(self, awaited: Point | None = None) -> None:
        """Stop waiting for more records: for all, or as far as the one at this point needs."""
        if awaited is not None and not any(
            e.part.point(e.index) <= awaited for e in islice(self._parked, 1)
        ):
            if self.holds(awaited):
                self._flush()
            return
        for batch in sorted(self._present, reverse=True):
            if len(self._present.get(batch, ())) == batch.size:
                self._replay(batch)
        waiting, self._fresh = sorted([*self._fresh, *self._parked], key=attrgetter("number")), []
        self._parked.clear()
        self._present.clear()
        for entry in waiting:
            self._add_fresh(entry)
        self._flush()

    def take_groups(self) -> list[CallBatch]:
        groups, self._groups = self._groups, []
        return groups

    def _add_fresh(self, entry: PendingRecord) -> None:
        if self._fresh and not self._may_scatter and entry.number != self._fresh[-1].number + 1:
            self._flush()
        self._fresh.append(entry)
        if len(self._fresh) == self._size:
            self._flush()

    def _flush(self) -> None:
        if self._fresh:
            self._groups.append(_group(self._fresh, None))
            self._fresh = []

    def _replay(self, batch: StoredBatch) -> None:
        members = self._present.pop(batch)
        for entry in members:
            del self._parked[entry]
            for other in entry.stored_in:
                self._present.pop(other, None)
        self._groups.append(_group(members, batch))


def _group(entries: list[PendingRecord], stored: StoredBatch | None) -> CallBatch:
    runs, first = [], 0
    for at, (entry, following) in enumerate(zip(entries, [*entries[1:], None], strict=True), 1):
        if not (following and following.follows and following.number == entry.number + 1):
            start = entries[first].part.point(entries[first].index)
            runs.append(Run(start, entry.part.point(entry.index + 1), at - first))
            first = at
    values = [entry.part.values[entry.index] for entry in entries]
    origins = [entry.part.origin(entry.index) for entry in entries]
    weight = len(entries) * (entries[0].part.weight // len(entries[0].part.values))
    keys = [entry.key for entry in entries]
    return CallBatch(runs[0].start, runs[0].end, weight, values, origins, keys, runs, stored)
