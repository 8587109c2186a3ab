"""Documents as parts: whole, as byte ranges that workers read, or as text cut from a stream."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from math import floor
from typing import Any, BinaryIO, NamedTuple, Protocol, SupportsIndex

from amr.common.checks import KIB, MIB
from amr.engine.task.chunks import Chunk
from amr.engine.task.order import Point, Span
from amr.engine.task.parts import Part
from amr.engine.task.task import Task
from amr.formats import decoding, kinds
from amr.formats.framing import Layout, Spaced, count_lines, recut, split_head
from amr.readers.unread import OnGuess, Reading, Unread
from amr.storage import compression
from amr.storage.blobs import Blob, InMemory, LocalFile

SMALLEST_RANGE = 256  # a few lines, for a step that is slow
_OVERHEAD = 2 * KIB  # what opening a document costs, in bytes of reading
_INFLATION = 8
_LAYOUT_HEAD = 256 * KIB


class Framer(Protocol):
    """What dividing a document needs to know of its reader."""

    @property
    def reads_again(self) -> bool: ...
    def converts(self, document: Unread) -> bool: ...
    def stream(self, document: Unread, on_guess: OnGuess) -> Iterator[bytes]: ...
    def layout(self, head: bytes, document: Unread) -> Layout: ...
    def checked(self, layout: Layout) -> Layout: ...


class Text(NamedTuple):
    """Whole records, as UTF-8."""

    data: bytes
    layout: Layout
    first_line: Callable[[], int]
    name: str = ""
    """Its document's, for reports."""
    document: Unread | None = None
    """Only for a reader that `reads_again`."""
    reading: Reading = Reading()

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return _text, (InMemory(self.data), *self[1:])  # which is sent without a copy

    def cut(self, start: int, stop: int) -> Text:
        line = self.first_line() + self.layout.count(self.data[:start])
        return self._replace(data=self.data[start:stop], first_line=line.__int__)


def _text(blob: InMemory, *rest: Any) -> Text:
    return Text(blob.data, *rest)


class Range(NamedTuple):
    """The records between the last cut before `start` and the last before `stop`."""

    document: Unread
    layout: Layout
    codec: str | None
    mark: int
    """The length of the byte order mark."""
    start: int
    stop: int

    def read(self, on_guess: OnGuess) -> Text:
        blob = self.document.blob
        with blob.open() as file:
            last = self.stop == blob.size
            stop = self.stop if last else self._cut_before(self.stop, self.start, file)
            # A range inside one long record is empty, and need not look for that record's start.
            start = stop and (self._cut_before(self.start, self.mark, file) or self.mark)
            file.seek(start)
            data = file.read(stop - start)
        codec = self.codec
        if codec is None and not data.isascii():
            codec = _guess(blob)
            if codec != "utf-8":
                on_guess(codec)
        first_line = functools.partial(_line_at, blob, start)
        name = self.document.name_in_reports
        data = decoding.to_utf8(data, codec)
        return Text(data, self.layout, first_line, name, None, self.document.reading)

    def _cut_before(self, offset: int, floor: int, file: BinaryIO) -> int:
        """The last cut before this offset, or 0 if there is none after `floor`."""
        step = 4 * KIB
        while offset > floor:
            start = max(floor, offset - step)
            file.seek(start)
            if cut := self.layout.last_cut(file.read(offset - start)):
                return start + cut
            offset, step = start, min(4 * step, 8 * MIB)
        return 0


@dataclass(slots=True, eq=False, repr=False)
class DocumentPart(Part):
    """A document or a piece of one, which the first step, a `Reader`, reads in a worker."""

    content: object
    """An `Unread`, a `Range`, a `Text`, or a piece of a reader's own."""

    def chunks(self, task: Task) -> Iterator[Chunk]:
        origin, content = (int(self.start), None), self.content
        task.result.bytes_read += content.blob.size if isinstance(content, Unread) else self.weight
        yield Chunk([self.content], lambda _: origin)

    def split(self, weight: int, grain: int) -> tuple[Part, Part] | None:
        whole, weight = self.content, max(weight, SMALLEST_RANGE)
        if not isinstance(whole, Range) or self.weight <= weight + weight // 4:
            return None
        cut = whole.start + weight
        middle = int(self.start) + Fraction(cut, whole.document.blob.size)
        return (
            DocumentPart(self.start, middle, weight, whole._replace(stop=cut)),
            DocumentPart(middle, self.end, whole.stop - cut, whole._replace(start=cut)),
        )


def weight_of(document: Unread) -> int:
    if document.likely_kind in kinds.BINARY:  # slow to read, so never in the caller's process
        return _INFLATION * document.blob.size + MIB
    if isinstance(document.blob, InMemory):  # it is held here, and in the message to the worker
        return 2 * document.blob.size + _OVERHEAD
    packed = (
        not document.url and document.location.rpartition(".")[2].lower() in compression.MODULES
    )
    return document.blob.size * (_INFLATION if packed else 1) + _OVERHEAD


def whole(number: int, document: Unread) -> DocumentPart:
    return DocumentPart(number, number + 1, weight_of(document), document)


def divide(
    document: Unread,
    reader: Framer,
    spans: list[Span],
    size: Callable[[], int] | None,
    on_guess: OnGuess,
) -> Iterator[DocumentPart]:
    """Parts for these spans of a large text. It blocks.

    `size` is that of a stream's next part; without it, a stream stays whole if it can.
    """
    number = floor(spans[0][0])
    is_all = spans == [(number, number + 1)]
    if isinstance(document.blob, LocalFile):
        document = document._replace(blob=document.blob.pinned(as_listed=not is_all))
    if everything := _as_range(document, reader):
        for span in spans:
            start, stop = (
                max(everything.mark, int((p - number) * document.blob.size)) for p in span
            )
            yield DocumentPart(*span, stop - start, everything._replace(start=start, stop=stop))
    elif size is None and is_all:
        yield whole(number, document)
    else:
        yield from _stream_parts(texts(document, reader, on_guess, size or (lambda: MIB)), spans)


def _as_range(document: Unread, reader: Framer) -> Range | None:
    """The whole document as a `Range`, or None if it can only be read from its start."""
    if document.blob.size <= 0 or reader.converts(document):  # files in /proc claim to be empty
        return None
    with document.blob.open() as file:
        head = file.read(_LAYOUT_HEAD)
    if compression.kind_of(head):
        return None
    codec, mark = document.sniff(head)
    if not decoding.is_cuttable(codec):
        return None
    layout = reader.layout(head[mark:], document)
    return (
        Range(document, layout, codec, mark, mark, document.blob.size) if layout.seekable else None
    )


def _stream_parts(stream: Iterator[Text], spans: list[Span]) -> Iterator[DocumentPart]:
    """A stream's parts. Its length is unknown, so offsets map to fractions that never reach 1."""
    number, wanted, offset = floor(spans[0][0]), deque(spans), 0

    def point_at(offset: int) -> Point:
        return number + Fraction(offset, offset + MIB)

    def offset_at(point: Point) -> int:
        return int((point - number) * MIB / (number + 1 - point))

    for text in stream:
        first, offset = offset, offset + len(text.data)
        while wanted and (start := wanted[0][0]) < (end := min(wanted[0][1], point_at(offset))):
            piece = text.cut(offset_at(start) - first, offset_at(end) - first)
            yield DocumentPart(start, end, len(piece.data), piece)
            if end < (last := wanted.popleft()[1]):
                wanted.appendleft((end, last))
    for span in wanted:
        yield DocumentPart(*span, 0, Text(b"", Layout(), int))


def texts(
    document: Unread, reader: Framer, on_guess: OnGuess, size: Callable[[], int] = lambda: MIB
) -> Iterator[Text]:
    """A whole document, read from the start, in pieces of about `size` bytes."""
    head, blocks = split_head(reader.stream(document, on_guess), _LAYOUT_HEAD)
    layout = reader.checked(reader.layout(head[:_LAYOUT_HEAD], document))
    name, again = document.name_in_reports, document if reader.reads_again else None
    line, rest = 1 + len(head[: layout.preamble].splitlines()), head[layout.preamble :]
    for data in recut(_resized(chain([rest], blocks), size), layout.last_cut):
        reached = 0
        for section, start, stop in layout.sections(data, line):
            layout = layout if section is layout else reader.checked(section)
            line += count_lines(data[reached:start])
            yield Text(
                piece := data[start:stop], layout, line.__int__, name, again, document.reading
            )
            line, reached = line + layout.count(piece), stop


def _resized(blocks: Iterator[bytes], size: Callable[[], int]) -> Iterator[bytes]:
    held: list[bytes] = []
    room = size()
    try:
        for block in blocks:
            start = 0
            while len(block) - start >= room:
                yield b"".join([*held, block[start : (start := start + room)]])
                held, room = [], size()
            held.append(block[start:])
            room -= len(held[-1])
    except Exception:
        yield b"".join(held)  # what came before the damage still counts
        raise
    yield b"".join(held)


@functools.lru_cache(16)
def _guess(blob: Blob) -> str:
    with blob.open() as file:
        return decoding.guess(recut(iter(lambda: file.read(256 * KIB), b""), Spaced().last_cut))


@functools.lru_cache(4)
def _counted_lines(blob: Blob) -> dict[int, int]:
    return {0: 1}


def _line_at(blob: Blob, offset: int) -> int:
    """The line number at an offset, counted on demand from the nearest known place."""
    known = _counted_lines(blob)
    at = max(place for place in known if place <= offset)
    line = known[at]
    with blob.open() as file:
        file.seek(at)
        while at < offset and (data := file.read(min(offset - at, 4 * MIB))):
            at, line = at + len(data), line + count_lines(data)
    known[offset] = line
    return line
