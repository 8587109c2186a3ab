"""Where a text may be cut so that its pieces, read apart, give the same records."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from typing import ClassVar

from amr.text.words import BLANK_LINE


class Layout:
    """What a reader must know of a text to read any piece of it. This one never cuts."""

    seekable: ClassVar[bool] = False
    """Whether a cut can be recognised without reading from the start."""

    has_fields: ClassVar[bool] = False
    """Whether its records are those of JSON or a table."""

    preamble = 0
    """Bytes at the start that hold no record, such as a table's title and header."""

    def last_cut(self, data: bytes) -> int:
        """The end of the last whole record in the data, or 0."""
        return 0

    def count(self, data: bytes) -> int:
        """How far these whole records advance the position that failures are named by."""
        return count_lines(data)

    def sections(self, data: bytes, line: int) -> Iterator[tuple[Layout, int, int]]:
        """The stretches of these whole records, each with its layout. The last goes on after."""
        yield self, 0, len(data)


class Lines(Layout):
    """Cuts at line ends."""

    seekable = True

    def last_cut(self, data: bytes) -> int:
        return data.rfind(b"\n") + 1


class Spaced(Layout):
    """Cuts at any white space, so that one endless line can be divided too."""

    seekable = True

    def last_cut(self, data: bytes) -> int:
        cut = data.rfind(b"\n")
        for space in (b" ", b"\t", b"\r"):
            cut = max(cut, data.rfind(space, cut + 1))
        return cut + 1

    def count(self, data: bytes) -> int:
        return 0  # a word has no position


class Paragraphs(Layout):
    """Cuts at blank lines. Being rare in some texts, they are not searched for backwards."""

    _LAST = re.compile(rb".*" + BLANK_LINE.pattern, re.DOTALL)

    def last_cut(self, data: bytes) -> int:
        match = self._LAST.match(data)
        return match.end() if match else 0

    def count(self, data: bytes) -> int:
        return 0


def count_lines(data: bytes) -> int:
    """The number of newlines. Before Python 3.13, `count` is several times slower than this."""
    return len(data) - len(data.replace(b"\n", b""))


def recut(blocks: Iterable[bytes], last_cut: Callable[[bytes], int]) -> Iterator[bytes]:
    """The same bytes, in blocks that end at cuts. Before an error, what is whole comes out."""
    held: list[bytes] = []
    size = uncut = 0
    try:
        for block in blocks:
            if size > 2 * uncut:  # doubling keeps the search for a distant cut linear
                data = b"".join(held)
                if cut := last_cut(data):
                    yield data[:cut]
                held, size = [data[cut:]], size - cut
                uncut = 0 if cut else size
            held.append(block)
            size += len(block)
    except Exception:
        data = b"".join(held)
        if cut := last_cut(data):
            yield data[:cut]
        raise
    if size:
        yield b"".join(held)


def split_head(blocks: Iterator[bytes], size: int) -> tuple[bytes, Iterator[bytes]]:
    """At least so many first bytes, if there are any, and the rest. An error comes in its place."""
    head = b""
    try:
        while len(head) < size and (block := next(blocks, None)) is not None:
            head += block
    except Exception as error:
        if not head:
            raise
        return head, _failing(error)
    return head, blocks


def _failing(error: Exception) -> Iterator[bytes]:
    yield from ()
    raise error
