"""Documents as parts: whole, as byte ranges that workers read, or as text cut from a stream."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from math import floor
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from amr.checks import KIB, MIB
from amr.engine.order import Point, Span
from amr.engine.parts import Chunk, Part
from amr.engine.task import Task
from amr.flow.document import Raw
from amr.formats import decoding
from amr.formats.framing import Layout, Spaced, count_lines, recut
from amr.sources import compression
from amr.sources.blobs import UNKNOWN, Blob, InMemory

if TYPE_CHECKING:
    from amr.flow.reading import Format

SMALLEST_RANGE = 256  # a few lines, for a step that is slow
_OVERHEAD = 2 * KIB  # what opening a document costs, in bytes of reading
_INFLATION = 8
_LAYOUT_HEAD = 64 * KIB


class Text(NamedTuple):
    """Whole records, as UTF-8."""

    data: bytes
    layout: Layout
    first_line: Callable[[], int]
    at_start: bool

    def cut(self, start: int, stop: int) -> Text:
        line = self.first_line() + count_lines(self.data[:start])
        return Text(self.data[start:stop], self.layout, line.__int__, self.at_start and not start)


class Range(NamedTuple):
    """The records between the last cut before `start` and the last before `stop`."""

    raw: Raw
    layout: Layout
    codec: str | None
    mark: int
    start: int
    stop: int

    def read(self, on_guess: Callable[[str], None]) -> Text:
        blob = self.raw.blob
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
        return Text(decoding.to_utf8(data, codec), self.layout, first_line, start == self.mark)

    def _cut_before(self, offset: int, floor: int, file: BinaryIO) -> int:
        """0 if there is none after `floor`."""
        step = 4 * KIB
        while offset > floor:
            start = max(floor, offset - step)
            file.seek(start)
            if cut := self.layout.last_cut(file.read(offset - start)):
                return start + cut
            offset, step = start, min(4 * step, 8 * MIB)
        return 0


@dataclass(slots=True)
class DocumentPart(Part):
    content: Raw | Range | Text

    def chunks(self, task: Task) -> Iterator[Chunk]:
        origin, content = (int(self.start), None), self.content
        task.outcome.bytes_read += content.blob.size if isinstance(content, Raw) else self.weight
        yield Chunk([self.content], lambda _: origin)

    def split(self, weight: int, grain: int) -> tuple[Part, Part] | None:
        whole, weight = self.content, max(weight, SMALLEST_RANGE)
        if not isinstance(whole, Range) or self.weight <= weight + weight // 4:
            return None
        cut = whole.start + weight
        middle = int(self.start) + Fraction(cut, whole.raw.blob.size)
        return (
            DocumentPart(self.start, middle, weight, whole._replace(stop=cut)),
            DocumentPart(middle, self.end, whole.stop - cut, whole._replace(start=cut)),
        )


def weight_of(raw: Raw) -> int:
    if isinstance(raw.blob, InMemory):  # it is held here, and again in the message to the worker
        return 2 * raw.blob.size + _OVERHEAD
    packed = not raw.url and raw.location.rpartition(".")[2].lower() in compression.MODULES
    return raw.blob.size * (_INFLATION if packed else 1) + _OVERHEAD


def whole(number: int, raw: Raw) -> DocumentPart:
    return DocumentPart(number, number + 1, weight_of(raw), raw)


def divide(
    raw: Raw,
    reader: Format,
    spans: list[Span],
    size: Callable[[], int] | None,
    on_guess: Callable[[str], None],
) -> Iterator[DocumentPart]:
    """Parts for these spans of a large document. It blocks. `size` is that of a stream's next
    part; without it, a stream stays whole if it can."""
    number = floor(spans[0][0])
    if everything := _as_range(raw, reader):
        for span in spans:
            start, stop = (max(everything.mark, int((p - number) * raw.blob.size)) for p in span)
            yield DocumentPart(*span, stop - start, everything._replace(start=start, stop=stop))
    elif size is None and spans == [(number, number + 1)]:
        yield whole(number, raw)
    else:
        yield from _stream_parts(texts(raw, reader, on_guess, size or MIB.__int__), spans)


def _as_range(raw: Raw, reader: Format) -> Range | None:
    """None if it can only be read from its start."""
    if raw.blob.size == UNKNOWN:
        return None
    with raw.blob.open() as file:
        head = file.read(_LAYOUT_HEAD)
    if compression.kind_of(head):
        return None
    codec, mark = raw.sniff(head)
    if not decoding.is_cuttable(codec):
        return None
    layout = _layout(raw, reader, [head[mark:]])
    return Range(raw, layout, codec, mark, mark, raw.blob.size) if layout.seekable else None


def _stream_parts(stream: Iterator[Text], spans: list[Span]) -> Iterator[DocumentPart]:
    """A stream's length is unknown, so its offsets are mapped to fractions that never reach 1."""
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
        yield DocumentPart(*span, 0, Text(b"", Layout(), int, False))


def texts(
    raw: Raw, reader: Format, on_guess: Callable[[str], None], size: Callable[[], int] = lambda: MIB
) -> Iterator[Text]:
    """A whole document of plain text, read from the start."""
    blocks, head, length = raw.text(on_guess), [], 0
    for block in blocks:
        head.append(block)
        if (length := length + len(block)) >= _LAYOUT_HEAD:
            break
    layout, line, at_start = _layout(raw, reader, head), 1, True
    for data in recut(_resized(chain(head, blocks), size, layout.preamble), layout.last_cut):
        yield Text(data, layout, line.__int__, at_start)
        line, at_start = line + (count_lines(data) if reader.numbers_lines else 0), False


def _layout(raw: Raw, reader: Format, head: list[bytes]) -> Layout:
    return reader.layout(b"".join(head)[:_LAYOUT_HEAD], raw)


def _resized(blocks: Iterator[bytes], size: Callable[[], int], first: int) -> Iterator[bytes]:
    held: list[bytes] = []
    room = max(size(), first)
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
    """Lines are counted only when something needs a name, and from the nearest known place."""
    known = _counted_lines(blob)
    at = max(place for place in known if place <= offset)
    line = known[at]
    with blob.open() as file:
        file.seek(at)
        while at < offset and (data := file.read(min(offset - at, 4 * MIB))):
            at, line = at + len(data), line + count_lines(data)
    known[offset] = line
    return line
