"""Answering a query from an index file: which documents, in what order. Everything here blocks."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from amr.arrays.base import Array, run_starts, spread
from amr.errors import InputError
from amr.index import parts, query
from amr.index.finding import POSITION, Dictionary, Finder, Found, union
from amr.index.query import Term
from amr.index.snippets import Snipper, Snippet
from amr.index.store import POSITION_BITS, Reader
from amr.text.words import Tokenizer

_K1, _B = 1.2, 0.75  # BM25's usual constants
_NEAR = 16  # words, about as many as follow the first match in a snippet


class Matcher:
    """Answers the queries on one open index."""

    def __init__(self, reader: Reader) -> None:
        self._reader, self._dictionary = reader, Dictionary(reader)
        self._tokenizer = Tokenizer.from_options(reader.word_rule, **reader.options)
        self._has_parts = reader.version > 1 and parts.are_indexed(self._tokenizer)
        self._locations = [os.fsdecode(row[1]) for row in reader.documents]
        self._titles = [b"".join(row[4:]).decode() for row in reader.documents]
        self._places, self._lengths = (
            np.array([r[2:4] for r in reader.documents], np.int64).reshape(-1, 2).T
        )
        relative = self._lengths * len(self._lengths) / max(self._lengths.sum(), 1)
        self._damping = _K1 * (1 - _B + _B * relative)

    def __len__(self) -> int:
        return len(self._locations)

    def _term(self, text: str, is_prefix: bool = False) -> Term:
        """A query's words, as the indexed documents' were made."""
        tokenizer = self._tokenizer
        if is_prefix and self._reader.version > 1 and tokenizer.ngram == 1:
            # A prefix may itself be a stop word, or too short.
            words = replace(tokenizer, stopwords=frozenset(), min_length=1).words(text)
            return Term((*filter(tokenizer.keeps, words[:-1]), *words[-1:]), True)
        if is_prefix and query.is_one_word(text):
            raise InputError(
                f"{text}* cannot be searched for: this index is of n-grams, or from amr 0.1"
            )
        text += "*" * is_prefix
        if tokenizer.rule > 1 or tokenizer.ngram == 1:
            return Term(tuple(tokenizer.words(text)))
        words = replace(tokenizer, ngram=1).words(text)  # rule 1 joined whatever it kept
        runs = zip(*(words[at:] for at in range(tokenizer.ngram)), strict=False)
        return Term(tuple(map(" ".join, runs)))

    def postings(self, word: str) -> dict[str, list[int]]:
        matches = Finder(self._dictionary, has_parts=False).phrase(self._term(word))
        documents, _ = _tally(matches)
        documents = documents.take(self._places.take(documents).argsort(kind="stable"))
        locations = map(self._locations.__getitem__, documents.tolist())
        return dict(zip(locations, _positions_in(documents, matches), strict=True))

    def search(self, text: str, top: int | None, snippets: bool) -> list[tuple[Any, ...]]:
        """The fields of each `Hit`, best first; equal scores are in input order."""
        required, excluded = query.parse(text, self._term)
        find = functools.cache(Finder(self._dictionary, self._has_parts).find)
        found = {term: find(term) for group in required for term in group}
        wanted, total = np.full(len(self), bool(required)), np.zeros(len(self))
        for group in required:
            has_one = np.zeros(len(self), bool)
            for term in group:
                has_one[found[term].every >> POSITION_BITS] = True
            wanted &= has_one
        for term in excluded:
            wanted[find(term).every >> POSITION_BITS] = False
        for matches in found.values():
            total += self._scores(matches)
        hits = wanted.nonzero()[0]
        hits = hits.take(np.lexsort((self._places.take(hits), -total.take(hits))))[:top]
        each = [matches.every for matches in found.values()]
        numbers = hits.tolist()
        return [
            (self._locations[number], score, positions, self._titles[number], *snippet)
            for number, score, positions, snippet in zip(
                numbers,
                total.take(hits).tolist(),
                _positions_in(hits, each[0] if len(each) == 1 else union(each)),
                self._snippets(numbers, found)
                if snippets and numbers and self._reader.version > 1
                else [Snippet()] * len(numbers),
                strict=True,
            )
        ]

    def _scores(self, found: Found) -> Array:
        """One term's score in each document. Where it is only inside other words, that is lower."""
        scores = self._bm25(found.whole)
        if len(found.every) > len(found.whole):
            inside = self._bm25(found.every) * (scores == 0)
            if inside.any() and len(found.whole):
                inside *= min(1, 0.9 * scores[scores > 0].min() / inside.max())
            scores += inside
        return scores

    def _bm25(self, matches: Array) -> Array:
        (documents, counts), scores = _tally(matches), np.zeros(len(self))
        rarity = np.log1p((len(self) - len(documents) + 0.5) / (len(documents) + 0.5))
        scores[documents] = rarity * counts * (_K1 + 1) / (counts + self._damping.take(documents))
        return scores

    def _snippets(self, documents: list[int], found: dict[Term, Found]) -> Iterator[Snippet]:
        snipper = Snipper(list(found), self._tokenizer.keep_case)
        for document in documents:
            each = [
                whole
                if len(whole := _within(document, term.whole))
                else _within(document, term.every)
                for term in found.values()
            ]
            with self._reader.explaining_damage():
                passage, start, stop = self._reader.passage(_best(list(filter(len, each))))
            goes_on = stop & POSITION < self._lengths[document]
            yield snipper.snippet(passage, bool(start & POSITION), bool(goes_on))


def _within(document: int, matches: Array) -> Array:
    start, stop = matches.searchsorted([document << POSITION_BITS, document + 1 << POSITION_BITS])
    return matches[start:stop]


def _best(each: Sequence[Array]) -> int:
    """Of the rarest term's matches, the first with the most other terms near it."""
    rarest, *others = sorted(each, key=len)
    if not others:
        return int(rarest[0])
    near = [m.searchsorted(rarest + _NEAR) > m.searchsorted(rarest - _NEAR) for m in others]
    return int(rarest[np.sum(near, axis=0).argmax()])


def _positions_in(documents: Array, matches: Array) -> list[list[int]]:
    starts = matches.searchsorted(documents << POSITION_BITS)
    counts = matches.searchsorted(documents + 1 << POSITION_BITS) - starts
    positions = (matches.take(spread(starts, counts)) & POSITION).tolist()
    return [positions[a:b] for a, b in pairwise([0, *counts.cumsum().tolist()])]


def _tally(matches: Array) -> tuple[Array, Array]:
    """The documents that match, and how often."""
    documents = matches >> POSITION_BITS
    firsts = run_starts(documents[1:] != documents[:-1])[: len(documents)]
    return documents.take(firsts), np.diff(firsts, append=len(documents))
