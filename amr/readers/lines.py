"""`.lines()`, and the line numbers of records."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator

from amr.common.checks import KIB
from amr.engine.task.chunks import Chunk, Origin
from amr.engine.task.task import Task
from amr.readers.base import TextReader
from amr.readers.pieces import Text
from amr.text.words import slices

_SLICE = 12 * KIB  # its records stay in the CPU's cache from step to step
_FEWEST_LINES = 64  # to share what each step costs for a slice


def line_locator(text: Text, origin: Origin) -> Callable[[int], Origin]:
    """From the index of a line in the text to an origin. A string keeps the one it had."""
    first_line = functools.cache(text.first_line)
    return lambda index: origin if origin[1] is not None else (origin[0], first_line() + index)


def by_line(
    text: Text, origin: Origin, cut: Iterable[bytes] | None = None
) -> Iterator[tuple[bytes, Callable[[int], Origin]]]:
    """Slices of whole lines, each with a locator of its own."""
    locate, start = line_locator(text, origin), 0

    @functools.cache
    def lines_before(start: int) -> int:
        return text.data.count(b"\n", 0, start)

    def locate_from(start: int, index: int) -> Origin:
        return locate(lines_before(start) + index)

    for data in cut or slices(text.data, _slice_size(text.data), whole_lines=True):
        yield data, functools.partial(locate_from, start)
        start += len(data)


def _slice_size(data: bytes) -> int:
    return max(_SLICE, _FEWEST_LINES * _SLICE // (data.count(b"\n", 0, _SLICE) + 3))


class Lines(TextReader):
    """Yields each line, without its ending."""

    verb = "lines"
    reads_pages = True

    def identity(self) -> object:
        return "Lines"

    def parse(self, text: Text, origin: Origin, task: Task) -> Iterator[Chunk]:
        for data, locate in by_line(text, origin):
            if b"\r" in data:
                data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            yield Chunk(data.decode(errors="replace").removesuffix("\n").split("\n"), locate)
