"""Texts as arrays of word numbers, for those who need every word in its place."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, chain, compress, count
from typing import Protocol

import numpy as np

from amr.arrays import word_scan
from amr.arrays.base import Array, spread

_ONLY_UNDERSCORES = re.compile(rb"\n_++(?=\n)")


class WordRules(Protocol):
    """As much of `Tokenizer` as a vocabulary needs."""

    @property
    def name(self) -> str: ...
    @property
    def keep_case(self) -> bool: ...
    @property
    def ngram(self) -> int: ...
    @property
    def marks_ends(self) -> bool: ...
    @property
    def filters(self) -> bool: ...
    @property
    def known_words(self) -> Callable[[str], str]: ...
    def can_scan(self, texts: list[bytes]) -> bool: ...
    def segments(self, text: bytes) -> Iterable[str]: ...
    def word_of(self, segment: str) -> str: ...
    def word_lists(self, blocks: Iterable[bytes]) -> Iterator[list[str]]: ...


class Vocabulary:
    """Numbers words from 1 as they are met. Number 0 is for what is no word."""

    def __init__(self, tokenizer: WordRules) -> None:
        self._tokenizer = tokenizer
        self._numbers: defaultdict[str, int] = defaultdict(count(1).__next__, {"": 0})

    @property
    def words(self) -> list[str]:
        return list(self._numbers)

    def spell(self, texts: list[bytes]) -> list[str]:
        """The texts' words in a row."""
        numbers, _ = self.number(texts)
        words: list[str] = np.array(self.words, object).take(numbers).tolist()
        return words

    def number(self, texts: list[bytes]) -> tuple[Array, Array]:
        """The words of all the texts in a row, and where each text's words end."""
        tokenizer = self._tokenizer
        if tokenizer.ngram > 1 or not tokenizer.can_scan(texts):
            each = list(map(self.numbers_of, map(self._plain_words, texts)))
            return np.concatenate(each), np.cumsum(list(map(len, each)))
        text = b" ".join([b"", *texts, word_scan.PADDING])
        starts, lengths = word_scan.chunk_spans(text, tokenizer.name == "unicode")
        if tokenizer.marks_ends:
            text, starts, lengths = _with_sentence_marks(text, starts, lengths)
        ends = starts.searchsorted(list(accumulate(len(text) + 1 for text in texts)))

        # Each distinct chunk is tokenized once; most turn out to be exactly one word.
        kinds = np.empty(len(starts), np.int32)
        chunks: list[bytes] = []
        for width, chosen in word_scan.by_width(lengths):
            spans = starts.take(chosen), lengths.take(chosen)
            if not width:
                kinds[chosen] = np.arange(len(chunks), len(chunks) + len(chosen))
                chunks += word_scan.cut_out(text, *spans)
            elif len(chosen):
                order, firsts, distinct = word_scan.group_rows(word_scan.pack(text, *spans, width))
                numbers = np.arange(len(chunks), len(chunks) + len(firsts), dtype=np.int32)
                kinds[chosen.take(order)] = numbers.repeat(np.diff(firsts, append=len(order)))
                chunks += word_scan.unpack(distinct)
        words, firsts, sizes = self._tokenize(chunks)
        sizes = sizes.take(kinds)
        words_before = np.append(0, sizes.cumsum())
        return words.take(spread(firsts.take(kinds), sizes)), words_before.take(ends)

    def _plain_words(self, text: bytes) -> Iterable[str]:
        if self._tokenizer.ngram > 1:
            return chain.from_iterable(self._tokenizer.word_lists([text]))
        return filter(None, map(self._tokenizer.known_words, self._tokenizer.segments(text)))

    def _tokenize(self, chunks: list[bytes]) -> tuple[Array, Array, Array]:
        """The chunks' words in a row, and for each chunk where its words start and how many."""
        tokenizer = self._tokenizer
        plain = np.fromiter(map(bytes.isascii, chunks), bool, len(chunks))
        joined = b"\n".join(compress(chunks, plain.tolist()))
        if tokenizer.name == "unicode" and not tokenizer.filters:
            joined = _ONLY_UNDERSCORES.sub(b"\n", b"\n%b\n" % joined)
            segments = (joined if tokenizer.keep_case else joined.lower()).decode().split("\n")
            numbers = self.numbers_of(segments[1 : 1 + np.count_nonzero(plain)])
        else:
            numbers = self.numbers_of(map(tokenizer.word_of, joined.decode().split()))
        owners = plain.nonzero()[0]

        others = list(compress(chunks, (~plain).tolist()))
        if tokenizer.name == "unicode":  # in one go, since ICU is slow to start
            segments = list(tokenizer.segments(b"\n".join(others)))
            places = np.fromiter(map("\n".__eq__, segments), np.intp, len(segments)).cumsum()
        else:
            lists = [list(tokenizer.segments(chunk)) for chunk in others]
            segments = list(chain.from_iterable(lists))
            places = np.arange(len(lists)).repeat(list(map(len, lists)) or 0)
        numbers = np.concatenate((numbers, self.numbers_of(map(tokenizer.known_words, segments))))
        owners = np.concatenate((owners, (~plain).nonzero()[0].take(places))).compress(numbers != 0)
        firsts = np.zeros(len(chunks), np.intp)
        starts = np.diff(owners, prepend=-1).nonzero()[0]  # each chunk's words are in one run
        firsts[owners.take(starts)] = starts
        return numbers.compress(numbers != 0), firsts, np.bincount(owners, minlength=len(chunks))

    def numbers_of(self, words: Iterable[str]) -> Array:
        return np.fromiter(map(self._numbers.__getitem__, words), np.int32)


def _with_sentence_marks(text: bytes, starts: Array, lengths: Array) -> tuple[bytes, Array, Array]:
    """Add a chunk "." for each ASCII sentence mark that is in no chunk."""
    data = np.frombuffer(text, np.uint8).copy()
    marks = ((data == ord(".")) | (data == ord("!")) | (data == ord("?"))).nonzero()[0]
    places = starts.searchsorted(marks, "right")
    outside = marks >= np.append(0, starts + lengths).take(places)
    marks, places = marks.compress(outside), places.compress(outside)
    data[marks] = ord(".")
    return data.tobytes(), np.insert(starts, places, marks), np.insert(lengths, places, 1)
