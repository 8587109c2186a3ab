"""`.lines()` and `.words()`."""

from __future__ import annotations

import functools
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import ClassVar

from amr.common.checks import KIB
from amr.engine.task.chunks import Chunk, Origin
from amr.engine.task.task import Task
from amr.formats import framing
from amr.formats.framing import Layout
from amr.readers.base import TextReader
from amr.readers.document import Unread
from amr.readers.pieces import Text
from amr.text.words import Tokenizer, slices

_SLICE = 64 * KIB  # its records stay in the CPU's cache from step to step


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

    for data in cut or slices(text.data, _SLICE, whole_lines=True):
        yield data, functools.partial(locate_from, start)
        start += len(data)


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


@dataclass(frozen=True)
class Words(TextReader):
    """Yields each word or n-gram."""

    tokenizer: Tokenizer

    verb = "words"
    reads_pages = True
    numbers_lines = False
    preload: ClassVar[tuple[str, ...]] = ("amr.arrays.word_scan", "icu4py.breakers")

    def identity(self) -> object:
        return "Words", self.tokenizer.identity()

    @property
    def needs_paragraphs(self) -> bool:
        return self.tokenizer.ngram > 1 or self.tokenizer.name == "ja"

    def layout(self, head: bytes, document: Unread) -> Layout:
        if self.tokenizer.ngram > 1:
            return framing.Paragraphs()
        return framing.Lines() if self.tokenizer.name == "ja" else framing.Spaced()

    def parse(self, text: Text, origin: Origin, task: Task) -> Iterator[Chunk]:
        return (Chunk(words, lambda _: origin) for words in self.tokenizer.word_lists([text.data]))

    def read_strings(self, strings: Chunk, task: Task) -> Iterator[Chunk]:
        """Tokenize the strings together. Which one a word came from is worked out on demand."""

        @functools.cache
        def ends() -> list[int]:
            return list(accumulate(map(len, map(self.tokenizer.words, strings.records))))

        def locate(before: int, index: int) -> Origin:
            return strings.locate(bisect_right(ends(), before + index))

        before = 0
        for words in self.tokenizer.word_lists([joined(strings)]):
            yield Chunk(words, functools.partial(locate, before))
            before += len(words)


def joined(strings: Chunk) -> bytes:
    """The strings as one text, with blank lines between them, which no word or n-gram crosses."""
    return "\n\n".join(strings.records).encode(errors="replace")
