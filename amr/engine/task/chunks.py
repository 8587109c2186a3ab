"""Records on their way from step to step, with a way to tell where each came from."""

from __future__ import annotations

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import accumulate, chain, compress, groupby, islice, repeat
from operator import add, iadd, itemgetter, setitem
from typing import Any, NamedTuple, TypeVar

from amr.common.checks import MIB
from amr.common.sizes import weigh_all, weigh_one

T = TypeVar("T")
Origin = tuple[int, Any]
"""An input's number, and a record's position in it or None."""


CHUNK_RECORDS = 4096


CHUNK_BYTES = 2 * MIB


class SeveralInputs(frozenset[int]):
    """In place of a position: the numbers of all the inputs that one record was made from."""


def origin_of_all(origins: Sequence[Origin]) -> Origin:
    """The origin of one record that is made from records with these."""
    (number, position), last = origins[0], origins[-1][0]
    if position is not None or last == number:
        return origins[0]
    return number, SeveralInputs(map(itemgetter(0), origins))


class Chunk(NamedTuple):
    """Records, and a function from a record's index to its origin, which is rarely called."""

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
        """The records whose element of `chosen` is true."""
        locate, indexes = self.locate, list[int]()

        def locate_chosen(index: int) -> Origin:
            if not indexes:
                indexes.extend(compress(range(len(chosen)), chosen))
            return locate(indexes[index])

        return Chunk(list(compress(self.records, chosen)), locate_chosen)


def each_input(chunks: Iterable[Chunk]) -> Iterator[Iterator[Chunk]]:
    """The chunks, divided and grouped so that each group holds the records of one input."""
    pieces = chain.from_iterable(map(Chunk.by_input, chunks))
    return (map(itemgetter(1), same) for _, same in groupby(pieces, itemgetter(0)))


def regroup(chunks: Iterable[Chunk], multiple: int, least: int) -> Iterator[Chunk]:
    """Chunks in whole multiples of records: at least so many, unless they are last or heavy."""
    held: list[Chunk] = []
    count = weight = 0
    for chunk in chunks:
        held.append(chunk)
        count += len(chunk.records)
        weight += weigh_all(chunk.records) if multiple == 1 and count < least else 0
        if count >= least or weight > 4 * CHUNK_BYTES:
            weight = 0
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


def in_lists(values: Iterable[object]) -> Iterator[list[Any]]:
    """Lists that are short and light enough for one chunk."""
    iterator, count = iter(values), 64
    while some := list(islice(iterator, count)):
        yield some
        if len(some) < count:
            return
        count = max(1, min(CHUNK_RECORDS, CHUNK_BYTES // weigh_one(some)))


def batches(pieces: Iterable[T], weight_of: Callable[[T], int], most: int) -> Iterator[list[T]]:
    """Lists of neighbouring pieces, each just over `most` bytes."""
    held: list[T] = []
    weight = 0
    for piece in pieces:
        held.append(piece)
        if (weight := weight + weight_of(piece)) > most:
            yield held
            held, weight = [], 0
    if held:
        yield held


def concatenated(lists: Iterable[Iterable[T]]) -> list[T]:
    return reduce(iadd, lists, [])


def column(rows: Iterable[Any], place: int) -> list[Any]:
    return list(map(itemgetter(place), rows))


def as_dicts(
    names: Sequence[str], columns: Sequence[Sequence[Any]], count: int
) -> list[dict[str, Any]]:
    """A dict for each of so many rows. Filling copies of one is twice as fast as `dict(zip())`."""
    rows: list[dict[str, Any]] = list(map(dict.copy, repeat(dict.fromkeys(names), count)))
    for name, values in zip(names, columns, strict=True):
        deque(map(setitem, rows, repeat(name), values), maxlen=0)
    return rows


def add_up(table: dict[Any, Any], keys: Iterable[object], numbers: Iterable[object]) -> None:
    """Add each number to its key's. A loop in C: `update` stores each sum before it reads on."""
    dict.update(table, zip(keys, map(add, map(table.get, keys, repeat(0)), numbers), strict=True))
