"""`.parquet()`. A file's row groups go to different workers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import accumulate
from math import floor
from typing import Any, NamedTuple

from amr.common import checks
from amr.engine.task.chunks import Chunk, Origin, as_dicts
from amr.engine.task.order import Span
from amr.engine.task.parts import Part
from amr.engine.task.task import Task
from amr.errors import InputError, UsageError
from amr.formats import parquet
from amr.readers.base import Dividing, Reader
from amr.readers.pieces import DocumentPart
from amr.readers.unread import Unread
from amr.report import brief
from amr.storage.blobs import UNKNOWN, InMemory, LocalFile


class RowGroups(NamedTuple):
    """Some of a file's row groups."""

    document: Unread
    numbers: range


@dataclass(frozen=True)
class Parquet(Reader):
    """Yields a dict for each row."""

    columns: tuple[str, ...] | None
    verb = "parquet"
    preload = ("pyarrow.parquet",)

    @classmethod
    def of(cls, columns: Iterable[str] | None) -> Parquet:
        parquet.check_installed()
        return cls(None if columns is None else checks.strings("columns", columns))

    def identity(self) -> object:
        return "Parquet", self.columns

    def divides(self, document: Unread) -> bool:
        return is_divisible(document)

    def divide(self, document: Unread, spans: list[Span], how: Dividing) -> Iterator[Part]:
        return row_groups(document, spans)

    def read(self, piece: object, origin: Origin, task: Task) -> Iterator[Chunk]:
        for names, rows, columns, locate in batches(piece, origin, self._names):
            yield Chunk(as_dicts(names, columns, rows), locate)

    def _names(self, present: list[str]) -> Sequence[str]:
        if missing := [name for name in self.columns or () if name not in present]:
            from amr.formats.json_paths import not_found

            raise InputError(not_found(missing, present))
        return present if self.columns is None else self.columns


def is_divisible(document: Unread) -> bool:
    return document.blob.size != UNKNOWN and not isinstance(document.blob, InMemory)


def row_groups(document: Unread, spans: list[Span]) -> Iterator[Part]:
    """A part for each row group within these spans. It blocks."""
    if isinstance(document.blob, LocalFile):
        document = document._replace(blob=document.blob.pinned())
    with _reading(document) as reader:
        sizes = [reader.metadata.row_group(n).total_byte_size for n in range(reader.num_row_groups)]
    number, count = floor(spans[0][0]), len(sizes)
    if not count:
        yield DocumentPart(number, number + 1, 0, RowGroups(document, range(0)))
    for group, size in enumerate(sizes):
        start, end = (number + Fraction(n, count) for n in (group, group + 1))
        if any(low <= start and end <= high for low, high in spans):
            yield DocumentPart(start, end, size, RowGroups(document, range(group, group + 1)))


def batches(
    piece: object, origin: Origin, choose: Callable[[list[str]], Sequence[str]]
) -> Iterator[tuple[Sequence[str], int, list[list[Any]], Callable[[int], Origin]]]:
    """The columns that are chosen from those present: their names, a number of rows, their values,
    and each row's origin. A position is a row's number, from 1."""
    if not isinstance(piece, Unread | RowGroups):
        raise UsageError(f"parquet() takes documents, not {brief(piece)}")
    document = piece if isinstance(piece, Unread) else piece.document
    with _reading(document.in_memory() if document.blob.size == UNKNOWN else document) as reader:
        present = reader.schema_arrow.names
        names, groups = choose(present), range(reader.num_row_groups)
        if len(set(present)) < len(present):
            raise InputError("two of its columns have the same name")
        firsts = list(
            accumulate((reader.metadata.row_group(n).num_rows for n in groups), initial=1)
        )
        for group in piece.numbers if isinstance(piece, RowGroups) else groups:
            first = firsts[group]
            for rows, columns in parquet.columns_of(reader, group, names):
                yield names, rows, columns, partial(_locate, origin[0], first)
                first += rows


def _locate(number: int, first: int, index: int) -> Origin:
    return number, first + index


@contextmanager
def _reading(document: Unread) -> Iterator[Any]:
    with document.blob.open() as file:
        if file.read(len(parquet.MAGIC)) != parquet.MAGIC:
            if document.found and document.likely_kind != "parquet":
                raise document.passed_over("other file (it is not Parquet)")
            raise InputError("not a Parquet file")
        with parquet.opened(file) as reader:
            yield reader
