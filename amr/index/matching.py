"""Answering a query from an index file. Everything here blocks."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from amr.arrays.base import Array, run_starts, spread
from amr.index import pages, query
from amr.index.store import Reader
from amr.text.words import Tokenizer

_K1, _B = 1.2, 0.75  # BM25's usual constants
_SHIFT = 36
_NONE = np.empty(0, np.int64)


class Matcher:
    """Answers queries. A match is one integer: the document's number, and below it the position."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._tokenizer = Tokenizer.from_options(reader.word_rule, **reader.options)
        self._locations = [os.fsdecode(row[1]) for row in reader.documents]
        self._places, lengths = (
            np.array([r[2:] for r in reader.documents], np.int64).reshape(-1, 2).T
        )
        self._damping = _K1 * (1 - _B + _B * lengths * len(lengths) / max(lengths.sum(), 1))
        self._pages, self._low, self._high = (
            np.array(reader.pages, np.int64).reshape(-1, 3).T.copy()
        )

    def __len__(self) -> int:
        return len(self._locations)

    def _words(self, text: str) -> list[str]:
        """A query's words, as the indexed documents' were made."""
        tokenizer = self._tokenizer
        if tokenizer.rule > 1 or tokenizer.ngram == 1:
            return tokenizer.words(text)
        words = replace(tokenizer, ngram=1).words(text)  # rule 1 joined whatever it kept
        runs = zip(*(words[at:] for at in range(tokenizer.ngram)), strict=False)
        return list(map(" ".join, runs))

    def postings(self, word: str) -> dict[str, list[int]]:
        matches = self._phrase(tuple(self._words(word)), self._word)
        documents, _ = _tally(matches)
        documents = documents.take(self._places.take(documents).argsort(kind="stable"))
        return dict(zip(*self._describe(documents, matches), strict=True))

    def search(self, text: str, top: int | None) -> tuple[list[str], list[float], list[list[int]]]:
        """Locations, scores and positions, best first; equal scores are in input order."""
        required, excluded = query.parse(text, self._words)
        find = functools.cache(functools.partial(self._phrase, find=functools.cache(self._word)))
        wanted, scores = np.full(len(self), bool(required)), np.zeros(len(self))
        phrases = list(dict.fromkeys(phrase for group in required for phrase in group))
        tallies = {phrase: _tally(find(phrase)) for phrase in phrases}
        for group in required:
            has_one = np.zeros(len(self), bool)
            for phrase in group:
                has_one[tallies[phrase][0]] = True
            wanted &= has_one
        for phrase in excluded:
            wanted[find(phrase) >> _SHIFT] = False
        for documents, counts in tallies.values():
            rarity = np.log1p((len(self) - len(documents) + 0.5) / (len(documents) + 0.5))
            scores[documents] += (
                rarity * counts * (_K1 + 1) / (counts + self._damping.take(documents))
            )
        hits = wanted.nonzero()[0]
        hits = hits.take(np.lexsort((self._places.take(hits), -scores.take(hits))))[:top]
        matches = np.concatenate([_NONE, *map(find, phrases)])
        if len(phrases) > 1:
            matches = np.sort(matches.compress(wanted.take(matches >> _SHIFT)))
            matches = matches.compress(np.diff(matches, prepend=-1))
        locations, positions = self._describe(hits, matches)
        return locations, scores.take(hits).tolist(), positions

    def _describe(self, documents: Array, matches: Array) -> tuple[list[str], list[list[int]]]:
        starts = matches.searchsorted(documents << _SHIFT)
        counts = matches.searchsorted(documents + 1 << _SHIFT) - starts
        positions = (matches.take(spread(starts, counts)) & (1 << _SHIFT) - 1).tolist()
        return (
            list(map(self._locations.__getitem__, documents.tolist())),
            [positions[a:b] for a, b in pairwise([0, *counts.cumsum().tolist()])],
        )

    def _phrase(self, phrase: query.Phrase, find: Callable[[str], Array]) -> Array:
        """A phrase's matches: those of its rarest word that have the others in their places."""
        if not phrase:
            return _NONE
        (offset, rarest), *others = sorted(enumerate(map(find, phrase)), key=lambda p: len(p[1]))
        starts: Array = rarest - offset
        for offset, matches in others:
            sought = starts + offset
            starts = starts.compress(
                matches.take(matches.searchsorted(sought), mode="clip") == sought
            )
        return starts

    def _word(self, word: str) -> Array:
        hashed, found = pages.hash_of(word), [_NONE]
        with self._reader.explaining_damage():
            for page in self._pages[(self._low <= hashed) & (hashed <= self._high)].tolist():
                if occurrences := pages.look_up(word, self._reader.page(page)):
                    documents, counts, positions = occurrences
                    found.append((documents << _SHIFT).repeat(counts) | positions)
        return np.concatenate(found)


def _tally(matches: Array) -> tuple[Array, Array]:
    """The documents that match, and how often."""
    documents = matches >> _SHIFT
    firsts = run_starts(documents[1:] != documents[:-1])[: len(documents)]
    return documents.take(firsts), np.diff(firsts, append=len(documents))
