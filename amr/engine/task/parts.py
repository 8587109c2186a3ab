"""Parts: the units of input that are batched, sent to a worker and committed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import repeat
from typing import Any

from amr.common.checks import MIB
from amr.common.copying import Copier
from amr.common.sizes import weigh_one
from amr.engine.task.chunks import Chunk, Origin
from amr.engine.task.order import Point, point_between
from amr.engine.task.task import Task

RECORD_WEIGHT = 256


@dataclass(slots=True, eq=False, repr=False)
class Part:
    """Whatever fills one span of the input order."""

    start: Point
    end: Point
    weight: int
    """Roughly its bytes. Batches are made up by weight."""

    def opened(self, task: Task) -> Iterable[Part]:
        """What a worker reads in its place. A span that is left out is the source's to cover."""
        return [self]

    def chunks(self, task: Task) -> Iterator[Chunk]:
        return iter(())

    def split(self, weight: int, grain: int) -> tuple[Part, Part] | None:
        """A head of about this weight and the rest, or None if it is better left whole."""
        return None


@dataclass(slots=True, eq=False, repr=False)
class Records(Part):
    """Records in memory. Without origins, each is an input of its own."""

    values: Sequence[Any]
    origins: list[Origin] | None = None

    @classmethod
    def of(
        cls, start: Point, end: Point, values: Sequence[object], origins: list[Origin] | None = None
    ) -> Records:
        return cls(start, end, _weight_of(values), values, origins)

    def origin(self, index: int) -> Origin:
        return (int(self.start) + index, None) if self.origins is None else self.origins[index]

    def point(self, index: int) -> Point:
        """Where the records before this index end."""
        if not 0 < index < len(self.values):
            return self.end if index else self.start
        before, after = self.origin(index - 1)[0], self.origin(index)[0]
        if before != after:
            return after
        share = Fraction(index, len(self.values))
        return point_between((self.start, self.end), before, after, share)

    def all_origins(self) -> list[Origin]:
        first = int(self.start)
        if self.origins is None:
            return list(zip(range(first, first + len(self.values)), repeat(None)))
        return self.origins

    def chunks(self, task: Task) -> Iterator[Chunk]:
        values = list(map(Copier().copy, self.values)) if task.settings.copy_input else self.values
        yield Chunk(values, self.origin)

    def split(self, weight: int, grain: int) -> tuple[Part, Part] | None:
        count = len(self.values)
        cut = max(weight // (self.weight // max(count, 1) or 1) // grain, 1) * grain
        if cut >= count:
            return None
        head = self.slice(0, cut)
        while cut > grain and _weight_of(head.values) > 2 * max(weight, MIB):  # they are uneven
            head = self.slice(0, cut := max(cut // 2 // grain, 1) * grain)
        return head, self.slice(cut, count)

    def slice(self, start: int, stop: int) -> Records:
        weight = (stop - start) * (self.weight // len(self.values) or 1)
        values, origins = self.values[start:stop], self.origins and self.origins[start:stop]
        return Records(self.point(start), self.point(stop), weight, values, origins)

    def absorb(self, other: Part) -> bool:
        """Take over the records of the next part, if it is a neighbour of the same kind."""
        if not (
            type(self) is type(other) is Records
            and isinstance(other, Records)
            and other.start == self.end
            and (other.origins is None) == (self.origins is None)
        ):
            return False
        if isinstance(self.values, range) and isinstance(other.values, range):
            self.values = range(self.values.start, other.values.stop, self.values.step)
        else:
            assert isinstance(self.values, list)
            self.values += other.values
        if self.origins is not None and other.origins:
            self.origins += other.origins
        self.end = other.end
        self.weight += other.weight
        return True


def _weight_of(values: Sequence[object]) -> int:
    return len(values) * max(RECORD_WEIGHT, weigh_one(values, samples=3 + len(values) // 128))
