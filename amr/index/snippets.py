"""A line or two of a passage around a query's matches.

The index says which passage. Within it, matches are found again by their spelling, which is much
quicker than tokenizing it.
"""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from amr.index.parts import CJK, is_cjk, parts_of
from amr.index.query import Term

Span = tuple[int, int]

_WIDTH = 160
_MOST_MATCHES = 60
_LETTER = f"[^\\W_{CJK}]"
_REST_OF_A_WORD = re.compile(f"(?<={_LETTER}){_LETTER}+").match
_CLUSTER = re.compile("[ -~]+(?![\u0300-\u036f])|.[\u0300-\u036f\u3099\u309a\uff9e\uff9f]*")
_INVISIBLE = re.compile("[\xad\u200b\u200e\u200f\u2060\ufeff]")


class Snippet(NamedTuple):
    """Some text, and where the matches in it start and end."""

    text: str = ""
    highlights: Sequence[Span] = ()


class Snipper:
    """Makes the snippets for one query."""

    def __init__(self, terms: Sequence[Term], keep_case: bool) -> None:
        self._terms = sorted(terms, key=_length, reverse=True)
        self._words = [Term((word,), term.is_prefix) for term in terms for word in term.words]
        self._flags = re.NOFLAG if keep_case else re.IGNORECASE

    def snippet(self, passage: str, follows: bool, goes_on: bool) -> Snippet:
        """Part of a passage. `follows` and `goes_on` say whether its document has more."""
        text = " ".join(passage.split())
        if not (found := list(islice(self._matches(text, self._terms), _MOST_MATCHES))):
            # A phrase may have lost stop words, or run on into the next passage.
            found = list(islice(self._matches(text, self._words), _MOST_MATCHES))
        width = _WIDTH // 2 if found and is_cjk(text, found[0][0]) else _WIDTH

        def variety(match: tuple[int, int, int]) -> int:
            return len({term for at, _, term in found if 0 <= at - match[0] < width * 2 // 3})

        is_varied = len({term for _, _, term in found}) > 1
        best = (max(found, key=variety) if is_varied else found[0])[0] if found else 0
        start = max(0, min(best - width // 4, len(text) - width))
        stop = start + width
        start = start and (text.find(" ", start - 1, min(best, start + 20)) + 1 or start)
        stop = max(text.rfind(" ", stop - 20, stop + 1), 0) or stop if stop < len(text) else stop
        before, after = follows or start > 0, goes_on or stop < len(text)
        shift = before - start
        return Snippet(
            "…" * before + text[start:stop] + "…" * after,
            [(a + shift, min(b, stop) + shift) for a, b, _ in found if start <= a < stop],
        )

    def _matches(self, text: str, terms: Sequence[Term]) -> Iterator[tuple[int, int, int]]:
        """Where each starts and ends, and which term it is."""
        folded, places = _folded(text)
        # Word edges are no part of the pattern, since their class takes milliseconds to compile.
        for match in re.finditer("|".join(map(_pattern, terms)), folded, self._flags):
            (start, stop), term = match.span(), (match.lastindex or 1) - 1
            rest = _REST_OF_A_WORD(folded, stop)
            if not _REST_OF_A_WORD(folded, start) and (terms[term].is_prefix or not rest):
                yield places[start], places[rest.end() if rest else stop], term


def _length(term: Term) -> int:
    return sum(map(len, term.words))


@functools.lru_cache(2048)
def _pattern(term: Term) -> str:
    parts = [part for word in " ".join(term.words).split() for part in parts_of(word) or [word]]
    stands_alone = [bool(is_cjk(part)) or part[0] == "_" for part in parts]
    gaps = [rf"[\W_]{{{0 if a or b else 1},9}}" for a, b in pairwise(stands_alone)]
    pieces = (gap + re.escape(part) for gap, part in zip(["", *gaps], parts, strict=True))
    return f"({''.join(pieces)})"


def _folded(text: str) -> tuple[str, Sequence[int]]:
    """The text as words are spelled, and where each of its characters, and its end, came from."""
    text = text.replace("\u2019", "'")
    if text.isascii() or (unicodedata.is_normalized("NFKC", text) and not _INVISIBLE.search(text)):
        return text, range(len(text) + 1)
    pieces, places = [], list[int]()
    for cluster in _CLUSTER.finditer(text):
        if (piece := cluster[0]).isascii():
            places += range(*cluster.span())
        else:
            piece = _INVISIBLE.sub("", unicodedata.normalize("NFKC", piece))
            places += [cluster.start()] * len(piece)
        pieces.append(piece)
    return "".join(pieces), [*places, len(text)]
