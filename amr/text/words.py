"""What a word is: Unicode's word boundaries (UAX #29) by ICU, normalised."""

from __future__ import annotations

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import chain, filterfalse
from operator import itemgetter
from typing import Any, Literal, TypedDict, Unpack, cast

from amr.arrays import worth_numpy
from amr.common import checks
from amr.errors import missing_extra

TOKENIZERS = ("unicode", "whitespace", "ja")
WORD_RULE = 2
"""Stored with indexes and checkpoints. Rule 1 kept colour codes, and the dot of a lower-cased İ."""
BLANK_LINE = re.compile(rb"\n[ \t\r]*+\n")
_COLOUR_CODE = re.compile(rb"\x1b\[[0-9;]*[mK]")
_ENDS_A_SENTENCE = re.compile("[.!?…。！？؟।]").search
_LAST_OF_A_SENTENCE = re.compile(r"[.!?…。！？؟।]\W*$").search
_JOINERS = "\u200c\u200d"  # part of the spelling in Persian and Indic scripts
_HAS_LETTER_OR_DIGIT = re.compile(r"[^\W_]").search
_WHITESPACE = re.compile(rb"\s")
_SLICE = checks.MIB


class WordOptions(TypedDict, total=False):
    """The options of `amr.words`, `Flow.words` and `build_index`, for annotations.

    >>> pairs: amr.WordOptions = {"ngram": 2}
    >>> amr.words("a b c", **pairs)
    ['a b', 'b c']
    """

    tokenizer: Literal["unicode", "whitespace", "ja"]
    keep_case: bool
    nouns: bool
    stopwords: Iterable[str]
    min_length: int
    ngram: int


def words(text: str, **options: Unpack[WordOptions]) -> list[str]:
    """The words of a text, in order: the tokenizer behind `Flow.words`.

    :param tokenizer: "unicode" (word boundaries in any script), "whitespace" or "ja" (morphology).
    :param keep_case: do not lower-case.
    :param nouns: Japanese content nouns only; implies "ja".
    :param stopwords: words to leave out, in any letter case.
    :param min_length: leave out words of fewer characters.
    :param ngram: runs of so many neighbours in a sentence, whose first and last are not left out.

    >>> amr.words("Don't re-read 3.14")
    ["don't", 're', 'read', '3.14']
    """
    return Tokenizer.from_options(**options).words(text)


@dataclass(frozen=True)
class Tokenizer:
    """Checked word options, and the plain way to apply them."""

    name: str = "unicode"
    keep_case: bool = False
    nouns: bool = False
    stopwords: frozenset[str] = frozenset()
    min_length: int = 1
    ngram: int = 1
    rule: int = WORD_RULE
    marks_ends: bool = False
    """Whether `end` stands among the words wherever a sentence ends."""

    @classmethod
    def from_options(cls, rule: int = WORD_RULE, /, **options: Unpack[WordOptions]) -> Tokenizer:
        for unknown in options.keys() - WordOptions.__annotations__.keys():
            known = ", ".join(WordOptions.__annotations__)
            raise TypeError(f"{unknown!r} is not a word option; they are {known}")
        nouns = options.get("nouns", False)
        name = options.get("tokenizer", "ja" if nouns else "unicode")
        checks.one_of("tokenizer", name, TOKENIZERS)
        if nouns and name != "ja":
            raise ValueError(f"nouns needs the 'ja' tokenizer, not {name!r}")
        if name == "ja" and not (find_spec("fugashi") and find_spec("ipadic")):
            raise missing_extra("Japanese morphology", "ja")
        stopwords = options.get("stopwords", ())
        if isinstance(stopwords, str) or not isinstance(stopwords, Iterable):
            raise TypeError(
                f"stopwords takes a list of words, such as amr.stopwords('en'), not {stopwords!r}"
            )
        return cls(
            name,
            options.get("keep_case", False),
            nouns,
            _stop_list(name, rule, frozenset(stopwords)),
            checks.whole_number("min_length", options.get("min_length", 1), 1),
            checks.whole_number("ngram", options.get("ngram", 1), 1),
            rule,
        )

    def as_options(self) -> WordOptions:
        options: Any = {name: getattr(self, name, None) for name in WordOptions.__annotations__}
        return cast(
            "WordOptions", options | {"tokenizer": self.name, "stopwords": sorted(self.stopwords)}
        )

    def identity(self) -> object:
        return "Tokenizer", *self.as_options().values(), self.rule

    @property
    def end(self) -> str:
        """The token that marks a sentence's end. It is no word."""
        return "\ufdd0" if self.name == "whitespace" else "."

    @property
    def for_phrases(self) -> Tokenizer:
        """Gives what n-grams are made from: every word, filtered or not, and each `end`."""
        return Tokenizer(self.name, self.keep_case, self.nouns, rule=self.rule, marks_ends=True)

    def without_colours(self, text: bytes) -> bytes:
        """The text without colour codes. `whitespace` promises `str.split`, and keeps them."""
        if b"\x1b" in text and self.name != "whitespace" and self.rule > 1:
            return _COLOUR_CODE.sub(b"", text)
        return text

    def words(self, text: str) -> list[str]:
        return list(chain.from_iterable(self.word_lists([text.encode(errors="replace")])))

    def word_lists(self, blocks: Iterable[bytes]) -> Iterator[list[str]]:
        """Words or n-grams, a slice at a time, from UTF-8 blocks that cut none."""
        if self.ngram == 1:
            yield from map(self._split, self.batches(blocks))
            return
        n, end, single, run = self.ngram, self.end, self.for_phrases, list[str]()
        for texts in single.batches(blocks):
            run = run[1 - n :] + single._split(texts)
            rows: Iterable[tuple[str, ...]] = zip(*(run[at:] for at in range(n)), strict=False)
            if self.filters:
                rows = (row for row in rows if self.keeps(row[0]) and self.keeps(row[-1]))
            yield [" ".join(row) for row in rows if end not in row]

    def can_scan(self, texts: list[bytes]) -> bool:
        """Whether `word_scan` applies. It pads with NUL, so it cannot tell one in the text."""
        scannable = ("unicode",) if self.marks_ends else ("unicode", "whitespace")
        return self.name in scannable and not any(b"\0" in text for text in texts)

    def count_words(self, chunks: Mapping[bytes, int]) -> Iterator[tuple[str, int]]:
        """Words with their counts, from counted chunks of text. A word may come more than once."""
        by_count: dict[int, list[bytes]] = {}
        for chunk, count in chunks.items():
            by_count.setdefault(count, []).append(chunk)
        totals: dict[str, int] = {}
        for count, group in by_count.items():
            for segment, times in Counter(self.segments(b"\n".join(group))).items():
                totals[segment] = totals.get(segment, 0) + times * count
        return filter(itemgetter(0), zip(self._words_of(totals), totals.values(), strict=True))

    def segments(self, text: bytes) -> Iterable[str]:
        """Candidate words, before `word_of`."""
        decoded = text.decode(errors="replace")
        if self.name == "whitespace":
            return _with_ends(decoded.split(), self.end) if self.marks_ends else decoded.split()
        if self.name == "ja":
            from amr.text.japanese import morphemes

            return morphemes(decoded, self.nouns, self.marks_ends)
        return _icu_segments(decoded)

    def word_of(self, segment: str) -> str:
        """The segment as it is counted, or "" if it is no word or is filtered out."""
        if self.name == "whitespace":
            word = segment if self.keep_case else segment.lower()
        elif _HAS_LETTER_OR_DIGIT(segment):
            if not segment.isprintable():
                segment = "".join(filterfalse(_is_invisible, segment))
            word = unicodedata.normalize("NFKC", segment).strip().replace("\u2019", "'")
            word = word if self.keep_case else self._lower(word)
        else:
            return self.end if self.marks_ends and _ENDS_A_SENTENCE(segment) else ""
        return word if not self.filters or self.keeps(word) else ""

    def _words_of(self, segments: Collection[str]) -> list[str]:
        """`word_of` for each segment. Most are all letters and digits, and need only lowering."""
        if self.name == "whitespace" or self.filters:
            return list(map(self.word_of, segments))
        cased, word_of, is_normalized = (
            str if self.keep_case else str.lower,
            self.word_of,
            unicodedata.is_normalized,
        )
        return [
            cased(s) if s.isalnum() and "İ" not in s and is_normalized("NFKC", s) else word_of(s)
            for s in segments
        ]

    @property
    def known_words(self) -> Callable[[str], str]:
        """`word_of`, faster for segments that recur."""
        return _known_words(self).__getitem__

    @functools.cached_property
    def filters(self) -> bool:
        return self.min_length > 1 or bool(self.stopwords)

    def keeps(self, word: str) -> bool:
        return len(word) >= self.min_length and self._lower(word) not in self.stopwords

    def _lower(self, word: str) -> str:
        """Lower-case a word. Python would keep the dot of Turkish İ, as a second character."""
        folds = self.rule > 1 and self.name != "whitespace"
        return word.lower().replace("i\u0307", "i") if folds else word.lower()

    def batches(self, blocks: Iterable[bytes]) -> Iterator[list[bytes]]:
        """The blocks' text, in lists of about a slice. With `marks_ends`, each block and each
        paragraph is followed by `end`."""
        texts: list[bytes] = []
        size, end = 0, f"\n{self.end}\n".encode()
        for block in map(self.without_colours, blocks):
            block = BLANK_LINE.sub(end, block) + end if self.marks_ends else block
            for piece in slices(block, _SLICE, whole_lines=self.name == "ja"):
                texts.append(piece)
                if (size := size + len(piece)) >= _SLICE:
                    yield texts
                    texts, size = [], 0
        yield [*texts, b""]

    def _split(self, texts: list[bytes]) -> list[str]:
        if worth_numpy(sum(map(len, texts))) and self.can_scan(texts):
            from amr.text.word_ids import Vocabulary

            return Vocabulary(self).spell(texts)
        segments = chain.from_iterable(map(self.segments, filter(None, texts)))
        return list(filter(None, map(self.known_words, segments)))


def slices(text: bytes, size: int, whole_lines: bool = False) -> Iterator[bytes]:
    """Pieces of about `size` bytes that end in white space."""
    start = 0
    while start < len(text):
        if whole_lines:
            stop = text.find(b"\n", start + size) + 1
        else:
            stop = space.end() if (space := _WHITESPACE.search(text, start + size)) else 0
        yield text[start : stop or None]
        start = stop or len(text)


def _with_ends(tokens: list[str], end: str) -> Iterator[str]:
    for token in tokens:
        yield token
        if _LAST_OF_A_SENTENCE(token[-8:]):
            yield end


class _KnownWords(dict[str, str]):
    """Remembers `word_of` at the price of a dict lookup, and forgets it all when full."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._word_of = tokenizer.word_of

    def __missing__(self, segment: str) -> str:
        if len(self) >= 100_000:
            self.clear()
        word = self._word_of(segment)
        if len(segment) < 64:
            self[segment] = word
        return word


_known_words = functools.lru_cache(2)(_KnownWords)


def _icu_segments(text: str) -> Iterable[str]:
    from icu4py.breakers import WordBreaker

    return WordBreaker(text, "und")


def _is_invisible(char: str) -> bool:
    return unicodedata.category(char) == "Cf" and char not in _JOINERS


@functools.lru_cache(8)
def _stop_list(name: str, rule: int, stopwords: frozenset[str]) -> frozenset[str]:
    """The stop words, spelled as counted words are, so that `Don’t` stops `don't`."""
    return frozenset(map(Tokenizer(name, rule=rule).word_of, stopwords)) - {""}
