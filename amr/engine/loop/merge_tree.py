"""One partition's committed blocks, and which of them to merge next."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from amr.common.checks import MIB
from amr.engine.task.blocks import BlockOrRemote
from amr.engine.task.order import Point


@dataclass(slots=True, eq=False, repr=False)
class Entry:
    """Committed blocks, with their place in the input order and their level in the tree."""

    branch: int
    start: Point
    end: Point
    blocks: list[BlockOrRemote]
    level: int = 0
    """How many merges deep it is."""
    merging: bool = False


class MergeTree:
    """One partition's blocks. Merging level by level touches each record only log n times."""

    def __init__(self, fan_in: int | None, commutes: bool) -> None:
        self._fan_in, self._commutes = fan_in, commutes
        self._entries: list[Entry] = []
        self._arrivals = 0

    def add(self, entry: Entry) -> bool:
        """Add an entry, and say whether it is time to look for something to merge."""
        self._entries.append(entry)
        self._arrivals += 1
        if not self._fan_in or self._arrivals < max(self._fan_in, len(self._entries) // 8):
            return False
        self._arrivals = 0
        return True

    def in_order(self) -> list[BlockOrRemote]:
        return [block for entry in sorted(self._entries, key=_place) for block in entry.blocks]

    def claim(self) -> list[Entry]:
        """Entries to merge, if any. They stay here until they are replaced."""
        run = next(self._mergeable(), [])
        for entry in run:
            entry.merging = True
        return run

    def replace(self, run: list[Entry], blocks: list[BlockOrRemote]) -> None:
        merged = set(map(id, run))
        self._entries = [entry for entry in self._entries if id(entry) not in merged]
        level = max(entry.level for entry in run) + 1
        self._entries.append(Entry(run[0].branch, run[0].start, run[-1].end, blocks, level))
        before = sum(block.size for entry in run for block in entry.blocks)
        if len(run) == self._fan_in and before > MIB and blocks[0].size > 0.7 * before:
            self._fan_in = 16 * len(run)  # it cost much and saved little: most keys are distinct

    def _mergeable(self) -> Iterator[list[Entry]]:
        entries = self._entries
        entries.sort(key=(lambda entry: (entry.merging, entry.level)) if self._commutes else _place)
        for level in sorted({entry.level for entry in entries}):
            start = 0
            for place, entry in enumerate(entries):
                before = entries[place - 1]
                if entry.merging or entry.level > level:
                    start = place + 1
                    continue
                if not self._commutes and (before.branch, before.end) != _place(entry):
                    start = place
                if place + 1 - start == self._fan_in:
                    yield entries[start : place + 1]


def _place(entry: Entry) -> tuple[int, Point]:
    return entry.branch, entry.start
