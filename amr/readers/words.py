"""`.words()`."""

from __future__ import annotations

import functools
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import ClassVar

from amr.engine.task.chunks import Chunk, Origin
from amr.engine.task.task import Task
from amr.formats import framing
from amr.formats.framing import Layout
from amr.readers.pieces import Text
from amr.readers.prose import PROSE_RULE, ProseReader
from amr.readers.unread import Unread
from amr.text.words import Tokenizer


@dataclass(frozen=True)
class Words(ProseReader):
    """Yields each word or n-gram."""

    tokenizer: Tokenizer

    verb = "words"
    preload: ClassVar[tuple[str, ...]] = ("amr.arrays.word_scan", "icu4py.breakers")

    def identity(self) -> object:
        return "Words", self.tokenizer.identity(), PROSE_RULE

    @property
    def needs_paragraphs(self) -> bool:
        return self.tokenizer.ngram > 1 or self.tokenizer.name == "ja"

    @property
    def prose_layout(self) -> Layout:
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


class DocumentWords(Words):
    """For a reader that needs each document in one worker. Only an archive is divided."""

    def divides(self, document: Unread) -> bool:
        return document.likely_kind == "warc"
