"""What a word is: Unicode's word boundaries (UAX #29) by ICU, normalised."""

from __future__ import annotations

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import chain, filterfalse
from operator import itemgetter
from typing import Literal, TypedDict, Unpack

from amr import checks
from amr.errors import missing_extra
from amr.formats import worth_numpy

TOKENIZERS = ("unicode", "whitespace", "ja")
BLANK_LINE = re.compile(rb"[\r\n](?<!\r(?=\n))[ \t\f\v]*+[\r\n]")
_JOINERS = "\u200c\u200d"  # part of the spelling in Persian and Indic scripts
_HAS_LETTER_OR_DIGIT = re.compile(r"[^\W_]").search
_WHITESPACE = re.compile(rb"\s")
_SLICE = checks.MIB


class WordOptions(TypedDict, total=False):
    tokenizer: Literal["unicode", "whitespace", "ja"]
    keep_case: bool
    nouns: bool
    stopwords: Iterable[str]
    min_length: int
    ngram: int


def words(text: str, **options: Unpack[WordOptions]) -> list[str]:
    """The words of a text, in order: the tokenizer behind `Flow.words`."""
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

    @classmethod
    def from_options(cls, **options: Unpack[WordOptions]) -> Tokenizer:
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
            raise TypeError(f"stopwords takes a list of words, not {stopwords!r}")
        return cls(
            name,
            options.get("keep_case", False),
            nouns,
            _stop_list(name, frozenset(stopwords)),
            checks.whole_number("min_length", options.get("min_length", 1), 1),
            checks.whole_number("ngram", options.get("ngram", 1), 1),
        )

    def words(self, text: str) -> list[str]:
        return list(chain.from_iterable(self.word_lists([text.encode(errors="replace")])))

    def word_lists(self, blocks: Iterable[bytes]) -> Iterator[list[str]]:
        """Words, a slice at a time, from UTF-8 blocks that cut no word or n-gram."""
        carried: list[str] = []
        for texts in self.helpings(blocks):
            found = self._split(texts)
            if self.ngram == 1:
                yield found
                continue
            run = carried + found
            shifted = (run[n:] for n in range(self.ngram))
            yield list(map(" ".join, filter(all, zip(*shifted, strict=False))))
            carried = run[1 - self.ngram :]

    def can_scan(self, texts: list[bytes]) -> bool:
        """Whether `word_scan` applies. It pads with NUL, so it cannot tell one in the text."""
        return self.name != "ja" and not any(b"\0" in text for text in texts)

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
            return decoded.split()
        if self.name == "ja":
            from amr.formats.japanese import morphemes

            return morphemes(decoded, self.nouns)
        return _icu_segments(decoded)

    def word_of(self, segment: str) -> str:
        """The segment as it is counted, or "" if it is no word or is filtered out."""
        if self.name == "whitespace":
            word = segment if self.keep_case else segment.lower()
        elif _HAS_LETTER_OR_DIGIT(segment):
            if not segment.isprintable():
                segment = "".join(filterfalse(_is_invisible, segment))
            word = unicodedata.normalize("NFKC", segment).strip().replace("\u2019", "'")
            word = word if self.keep_case else word.lower()
        else:
            return ""
        return word if not self.filters or self.keeps(word) else ""

    def _words_of(self, segments: Collection[str]) -> list[str]:
        """`word_of` each. One that is all letters and digits, as most are, needs only its case."""
        if self.name == "whitespace" or self.filters:
            return list(map(self.word_of, segments))
        cased, word_of, is_normalized = (
            str if self.keep_case else str.lower,
            self.word_of,
            unicodedata.is_normalized,
        )
        return [
            cased(s) if s.isalnum() and is_normalized("NFKC", s) else word_of(s) for s in segments
        ]

    @property
    def known_words(self) -> Callable[[str], str]:
        """`word_of`, faster for segments that recur."""
        return _known_words(self).__getitem__

    @functools.cached_property
    def filters(self) -> bool:
        return self.min_length > 1 or bool(self.stopwords)

    def keeps(self, word: str) -> bool:
        return len(word) >= self.min_length and word.lower() not in self.stopwords

    def helpings(self, blocks: Iterable[bytes]) -> Iterator[list[bytes]]:
        """For n-grams, each text but a helping's last ends a paragraph."""
        texts: list[bytes] = []
        size = 0
        for block in blocks:
            for paragraph in BLANK_LINE.split(block) if self.ngram > 1 else [block]:
                for piece in slices(paragraph, _SLICE, whole_lines=self.name == "ja"):
                    texts.append(piece)
                    if (size := size + len(piece)) >= _SLICE:
                        yield texts
                        texts, size = [], 0
                if not texts:
                    texts.append(b"")  # what was just yielded ended its paragraph
        yield [*texts, b""]

    def _split(self, texts: list[bytes]) -> list[str]:
        """For n-grams, with "" between texts."""
        if worth_numpy(sum(map(len, texts))) and self.can_scan(texts):
            from amr.formats.word_ids import Vocabulary

            return Vocabulary(replace(self, ngram=1)).spell(texts, gaps=self.ngram > 1)
        found: list[str] = []
        for place, text in enumerate(texts):
            found += [""] * (place > 0 and self.ngram > 1)
            found += filter(None, map(self.known_words, self.segments(text))) if text else ()
        return found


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
def _stop_list(name: str, stopwords: frozenset[str]) -> frozenset[str]:
    """Spelled as counted words are, so that `Don’t` stops `don't`."""
    return frozenset(map(Tokenizer(name).word_of, stopwords)) - {""}
