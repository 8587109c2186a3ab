"""Units of work: a `Part` is what commits, and a `Chunk` is what a step is handed."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from itertools import accumulate, chain, compress, groupby, islice, pairwise
from operator import iadd, itemgetter
from sys import getsizeof
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from amr.checks import MIB
from amr.engine.order import Point, point_between
from amr.packed import Packed

if TYPE_CHECKING:
    from amr.engine.task import Task

T = TypeVar("T")
Origin = tuple[int, Any]
"""An input's number, and a record's position in it or None."""

CHUNK_RECORDS = 4096
CHUNK_BYTES = 2 * MIB
RECORD_WEIGHT = 256


class Chunk(NamedTuple):
    """Records, and a way to find out where one came from. It is asked only when needed."""

    records: Sequence[Any]
    locate: Callable[[int], Origin]

    def slice(self, start: int, stop: int) -> Chunk:
        if not start and stop >= len(self.records):
            return self
        locate = self.locate
        return Chunk(self.records[start:stop], lambda index: locate(start + index))

    def by_input(self) -> Iterator[tuple[int, Chunk]]:
        count, start = len(self.records), 0
        while start < count:
            number, stop = self.locate(start)[0], count
            if self.locate(count - 1)[0] != number:
                stop = next(n for n in range(start + 1, count) if self.locate(n)[0] != number)
            yield number, self.slice(start, stop)
            start = stop

    def where(self, chosen: Sequence[object]) -> Chunk:
        locate, indexes = self.locate, list[int]()

        def locate_chosen(index: int) -> Origin:
            if not indexes:
                indexes.extend(compress(range(len(chosen)), chosen))
            return locate(indexes[index])

        return Chunk(list(compress(self.records, chosen)), locate_chosen)


def each_input(chunks: Iterable[Chunk]) -> Iterator[Iterator[Chunk]]:
    pieces = chain.from_iterable(map(Chunk.by_input, chunks))
    return (map(itemgetter(1), same) for _, same in groupby(pieces, itemgetter(0)))


def regroup(chunks: Iterable[Chunk], multiple: int, least: int) -> Iterator[Chunk]:
    """Chunks that hold at least so many records, in whole multiples, except the last."""
    held: list[Chunk] = []
    count = 0
    for chunk in chunks:
        held.append(chunk)
        count += len(chunk.records)
        if count >= least:
            whole, cut = _concatenate(held), count - count % multiple
            yield whole.slice(0, cut)
            origins = [whole.locate(index) for index in range(cut, count)]
            held, count = [Chunk(whole.records[cut:], origins.__getitem__)], count - cut
    if count:
        yield _concatenate(held)


def _concatenate(chunks: list[Chunk]) -> Chunk:
    starts = list(accumulate((len(chunk.records) for chunk in chunks), initial=0))

    def locate(index: int) -> Origin:
        place = bisect_right(starts, index) - 1
        return chunks[place].locate(index - starts[place])

    return Chunk(concatenated(chunk.records for chunk in chunks), locate)


@dataclass(slots=True)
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


@dataclass(slots=True)
class Records(Part):
    """Records in memory. Without origins, each is an input of its own."""

    values: Sequence[Any]
    origins: list[Origin] | None = None

    @classmethod
    def of(
        cls, start: Point, end: Point, values: Sequence[Any], origins: list[Origin] | None = None
    ) -> Records:
        return cls(start, end, len(values) * max(RECORD_WEIGHT, weigh_one(values)), values, origins)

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

    def chunks(self, task: Task) -> Iterator[Chunk]:
        yield Chunk(self.values, self.origin)

    def split(self, weight: int, grain: int) -> tuple[Part, Part] | None:
        count = len(self.values)
        cut = max(weight // (self.weight // max(count, 1) or 1) // grain, 1) * grain
        return None if cut >= count else (self._slice(0, cut), self._slice(cut, count))

    def by_input(self) -> list[Records]:
        sizes = (len(chunk.records) for _, chunk in Chunk(self.values, self.origin).by_input())
        return [self._slice(*cuts) for cuts in pairwise(accumulate(sizes, initial=0))] or [self]

    def _slice(self, start: int, stop: int) -> Records:
        weight = (stop - start) * (self.weight // len(self.values) or 1)
        values, origins = self.values[start:stop], self.origins and self.origins[start:stop]
        return Records(self.point(start), self.point(stop), weight, values, origins)

    def absorb(self, other: Part) -> bool:
        """Take over the records of the next part, if it is a neighbour of the same kind."""
        if not (
            isinstance(other, Records)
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


def weigh(value: Any, depth: int = 4) -> int:
    """Roughly the memory that a value takes, from a sample of what it holds."""
    size = getsizeof(value, 64)
    if not depth or isinstance(value, str | bytes | int | float):
        return size
    if isinstance(value, list | tuple):
        if len(value) <= 4:
            return size + sum(weigh(item, depth - 1) for item in value)
        return size + len(value) * weigh_one(value, depth - 1)
    if isinstance(value, dict | set | frozenset):
        sample = list(islice(value.items() if isinstance(value, dict) else value, 8))
        return size + len(value) * weigh_one(sample, depth)
    attributes = getattr(value, "__dict__", None)
    return size + weigh(attributes, depth - 1) if isinstance(attributes, dict) else size


def weigh_one(values: Sequence[Any], depth: int = 4) -> int:
    """The weight of a typical one of these values."""
    if isinstance(values, Packed):
        return values.weight // max(len(values), 1)
    sample = values[:: len(values) // 3 + 1]
    return sum(weigh(value, depth) for value in sample) // len(sample) if sample else 0


def in_lists(values: Iterable[Any]) -> Iterator[list[Any]]:
    """Lists that are short and light enough for one chunk."""
    iterator, count = iter(values), 64
    while some := list(islice(iterator, count)):
        yield some
        if len(some) < count:
            return
        count = max(1, min(CHUNK_RECORDS, CHUNK_BYTES // weigh_one(some)))


def helpings(pieces: Iterable[T], weight_of: Callable[[T], int], most: int) -> Iterator[list[T]]:
    """Neighbouring pieces, just over `most` bytes of them at a time."""
    held: list[T] = []
    weight = 0
    for piece in pieces:
        held.append(piece)
        if (weight := weight + weight_of(piece)) > most:
            yield held
            held, weight = [], 0
    if held:
        yield held


def weigh_all(values: Sequence[Any]) -> int:
    return len(values) * weigh_one(values)


def concatenated(lists: Iterable[Iterable[T]]) -> list[T]:
    return reduce(iadd, lists, [])
