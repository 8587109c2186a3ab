"""Formats as steps: they take documents, or pieces of them, and yield records."""

from __future__ import annotations

import functools
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, ClassVar, NamedTuple

from amr.checks import KIB, MIB
from amr.engine.parts import Chunk, Origin
from amr.engine.task import Task
from amr.errors import InputError, UsageError
from amr.flow import pieces
from amr.flow.document import Document, Raw
from amr.flow.pieces import Range, Text
from amr.formats import framing, html, worth_numpy
from amr.formats.framing import Layout
from amr.formats.words import Tokenizer, slices
from amr.report import brief
from amr.sources.blobs import InMemory

_PAGES_AT_ONCE = MIB
_SLICE = 64 * KIB  # its records stay in the CPU's cache from step to step


class Format:
    """To add a format, say where its text may be cut (`layout`) and how to `parse` a piece."""

    builtin = True
    verb: ClassVar[str]
    reads_pages: ClassVar[bool] = False
    """Whether HTML means the page's text."""
    numbers_lines: ClassVar[bool] = True
    divides: ClassVar[bool] = True
    """Whether pieces of one document may go to different workers."""
    preload: ClassVar[tuple[str, ...]] = ()
    """Modules that a worker may as well import while it waits for its first batch."""

    def layout(self, head: bytes, raw: Raw) -> Layout:
        return framing.Lines()

    def parse(self, text: Text, origin: Origin, task: Task) -> Iterator[Chunk]:
        raise NotImplementedError

    def parse_document(
        self, location: str, texts: Iterator[Text], origin: Origin, task: Task
    ) -> Iterator[Chunk]:
        for text in texts:
            if text.data:
                yield from self.parse(text, origin, task)

    def parse_strings(self, strings: Chunk, task: Task) -> Iterator[Chunk]:
        for index, string in enumerate(strings.records):
            raw = Raw("", InMemory(string.encode(errors="replace")), "utf-8")
            yield from self._read("", self._texts(raw, task), strings.locate(index), task)

    def page_texts(self, pages: list[bytes]) -> Sequence[bytes | None]:
        """Those that can be had faster than one by one."""
        return [None] * len(pages)

    def __call__(self, chunks: Iterator[Chunk], task: Task) -> Iterator[Chunk]:
        pages: list[_Page] = []  # neighbours, gathered so that they can be read together
        size = 0
        for origin, content in _contents(chunks):
            if self.reads_pages and isinstance(content, Raw) and content.is_html:
                try:
                    pages.append(
                        _Page(origin, content.location, content.page(_note(content, task)))
                    )
                except (InputError, OSError) as error:
                    task.fail(origin, error, ends_input=True)
                    continue
                if (size := size + len(pages[-1].source)) >= _PAGES_AT_ONCE:
                    yield from self._read_pages(pages, task)
                    pages, size = [], 0
                continue
            yield from self._read_pages(pages, task)
            pages, size = [], 0
            if isinstance(content, Chunk):
                yield from self.parse_strings(content, task)
            else:
                location = content.location if isinstance(content, Raw) else ""
                yield from self._read(location, self._texts(content, task), origin, task)
        yield from self._read_pages(pages, task)

    def _read(
        self, location: str, texts: Iterator[Text], origin: Origin, task: Task
    ) -> Iterator[Chunk]:
        try:
            yield from self.parse_document(location, texts, origin, task)
        except (InputError, OSError) as error:
            task.fail(origin, error, ends_input=True)

    def _texts(self, content: Any, task: Task) -> Iterator[Text]:
        if isinstance(content, Raw):
            yield from pieces.texts(content, self, _note(content, task))
        elif isinstance(content, Range):
            yield content.read(_note(content.raw, task))
        elif isinstance(content, Text):
            yield content
        else:
            raise UsageError(f"{self.verb}() takes documents or strings, not {brief(content)}")

    def _read_pages(self, pages: list[_Page], task: Task) -> Iterator[Chunk]:
        known = self.page_texts([page.source for page in pages]) if pages else []
        for page, text in zip(pages, known, strict=True):
            yield from self._read(page.location, page.texts(text), page.origin, task)


class _Page(NamedTuple):
    origin: Origin
    location: str
    source: bytes

    def texts(self, known: bytes | None) -> Iterator[Text]:
        if known is None:
            known = html.page_text(self.source.decode(errors="replace")).encode()
        yield Text(known, Layout(), (1).__int__, True)


def _contents(chunks: Iterator[Chunk]) -> Iterator[tuple[Origin, Any]]:
    """Documents one by one, and strings as chunks."""
    for chunk in chunks:
        if chunk.records and set(map(type, chunk.records)) == {str}:
            yield chunk.locate(0), chunk
            continue
        for index, record in enumerate(chunk.records):
            if isinstance(record, str):
                record = chunk.slice(index, index + 1)
            yield chunk.locate(index), record._raw if isinstance(record, Document) else record


def _note(raw: Raw, task: Task) -> Callable[[str], None]:
    """Takes note of a guessed encoding."""
    return functools.partial(task.outcome.guessed_encodings.__setitem__, raw.location)


class Load:
    """Reads each document whole, for a step that is not a format."""

    builtin = True

    def __call__(self, chunks: Iterator[Chunk], task: Task) -> Iterator[Chunk]:
        for chunk in chunks:
            try:
                document = Document._load(chunk.records[0])
            except (InputError, OSError) as error:
                task.fail(chunk.locate(0), error, ends_input=True)
            else:
                yield Chunk([document], chunk.locate)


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


class Lines(Format):
    verb = "lines"
    reads_pages = True

    def parse(self, text: Text, origin: Origin, task: Task) -> Iterator[Chunk]:
        for data, locate in by_line(text, origin):
            if b"\r" in data:
                data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            yield Chunk(data.decode(errors="replace").removesuffix("\n").split("\n"), locate)


@dataclass(frozen=True)
class Words(Format):
    tokenizer: Tokenizer

    verb = "words"
    reads_pages = True
    numbers_lines = False
    preload: ClassVar[tuple[str, ...]] = ("amr.formats.word_scan", "icu4py.breakers")

    def layout(self, head: bytes, raw: Raw) -> Layout:
        if self.tokenizer.ngram > 1:
            return framing.Paragraphs()
        return framing.Lines() if self.tokenizer.name == "ja" else framing.Spaced()

    def page_texts(self, pages: list[bytes]) -> Sequence[bytes | None]:
        if not worth_numpy(sum(map(len, pages)) // 2):
            return super().page_texts(pages)
        from amr.formats.tidy_html import tidy_texts

        return tidy_texts(pages)

    def parse(self, text: Text, origin: Origin, task: Task) -> Iterator[Chunk]:
        return (Chunk(words, lambda _: origin) for words in self.tokenizer.word_lists([text.data]))

    def parse_strings(self, strings: Chunk, task: Task) -> Iterator[Chunk]:
        """All at once. Which string a word came from is worked out only if someone asks."""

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
    """With blank lines between them, which no word or n-gram crosses."""
    return "\n\n".join(strings.records).encode(errors="replace")
