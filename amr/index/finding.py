"""Where one term of a query occurs. Everything here blocks.

A match is one integer: the document's number, and below it the position.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from amr.arrays.base import Array, spread
from amr.errors import InputError
from amr.index import pages, parts
from amr.index.query import Term
from amr.index.store import POSITION_BITS, Reader

POSITION = (1 << POSITION_BITS) - 1
NONE = np.empty(0, np.int64)
_MOST_COMPLETIONS = 10_000


class Found(NamedTuple):
    """A term's matches, in order."""

    whole: Array
    """The matches of its words as they are."""
    every: Array
    """With those inside other words too."""


class Dictionary:
    """The words of an open index."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._pages, self._low, self._high = (
            np.array(reader.pages, np.int64).reshape(-1, 3).T.copy()
        )

    def matches(self, word: str, is_prefix: bool) -> Array:
        hashed, found = pages.hash_of(word), []
        chosen = (
            self._pages_with_prefix(word)
            if is_prefix
            else self._pages[(self._low <= hashed) & (hashed <= self._high)].tolist()
        )
        with self._reader.explaining_damage():
            for page in chosen:
                if occurrences := pages.look_up(word, self._reader.page(page), is_prefix):
                    documents, counts, positions = occurrences
                    found.append((documents << POSITION_BITS).repeat(counts) | positions)
        matches = found[0] if len(found) == 1 else np.concatenate([NONE, *found])
        return np.sort(matches) if is_prefix else matches

    def _pages_with_prefix(self, prefix: str) -> list[int]:
        start = f"\n{prefix}".encode()
        counts = np.array([words.count(start) for words in self._word_lists], np.intp)
        if counts.sum() > _MOST_COMPLETIONS:
            raise InputError(
                f"{prefix.strip()}* matches over {_MOST_COMPLETIONS:,} words; give more letters"
            )
        return list(self._pages.compress(counts).tolist())

    @functools.cached_property
    def _word_lists(self) -> list[bytes]:
        with self._reader.explaining_damage():
            return [pages.words_in(self._reader.page(page)) for page in self._pages.tolist()]


class Finder:
    """Finds the terms of one query, and looks each word up once."""

    def __init__(self, dictionary: Dictionary, has_parts: bool) -> None:
        self._matches, self._has_parts = functools.cache(dictionary.matches), has_parts

    def find(self, term: Term) -> Found:
        whole = self.phrase(term)
        inside = self._inside_words(term) if self._has_parts else NONE
        if len(whole):
            inside = inside.compress(~_holds(whole, inside))
        if not len(inside := union([inside])):
            return Found(whole, whole)
        return Found(whole, np.insert(whole, whole.searchsorted(inside), inside))

    def phrase(self, term: Term) -> Array:
        """The matches of its rarest word that have the others in their places."""
        if not term.words:
            return NONE
        each = map(self._matches, term.words, _only_last(term.is_prefix, term.words))
        (offset, rarest), *others = sorted(enumerate(each), key=lambda pair: len(pair[1]))
        starts: Array = rarest - offset
        for offset, matches in others:
            starts = starts.compress(_holds(matches, starts + offset))
        return starts

    def _inside_words(self, term: Term) -> Array:
        """Where its parts stand in a row. Those of a name must be in one word."""
        names, is_joined = list[str](), list[bool]()
        for some in filter(None, map(parts.parts_of, term.words)):
            names += some
            is_joined += False, *(not any(map(parts.is_cjk, pair)) for pair in pairwise(some))
        # In `wal_*` the last part is whole, and another follows it.
        goes_on = bool(term.is_prefix and names and not term.words[-1].endswith(names[-1]))
        are_prefixes = _only_last(term.is_prefix and not goes_on, names)
        inside = list(map(self._matches, map(parts.key_of, names), are_prefixes))
        if goes_on:
            inside[-1] = inside[-1].compress(~inside[-1] & 1)
            is_joined.append(True)
        is_plain = tuple(names) == term.words
        if is_plain and (len(names) == 1 or not any(map(len, inside))):
            return _positions(inside[0]) if names else NONE
        starts = ends = NONE
        for place, (name, slots) in enumerate(zip(names, inside, strict=True)):
            if not any(is_joined[place : place + 2]):
                words = self._matches(name, are_prefixes[place])
                # A plain phrase is found already, unless one of its words is inside another.
                if is_plain and 4 * len(names) * sum(map(len, inside)) < len(words):
                    words = _near(words, _positions(np.concatenate(inside)), len(names))
                slots = union([slots, _slots(words)])
            if not len(slots):
                return NONE
            if not place:
                starts = ends = slots
                continue
            sought = parts.following(ends, is_joined[place])
            ends = slots.take(slots.searchsorted(sought << 1), mode="clip")
            follows = ends >> 1 == sought
            starts, ends = starts.compress(follows), ends.compress(follows)
        return _positions(starts)


def union(each: Sequence[Array]) -> Array:
    merged = np.sort(np.concatenate([NONE, *each]), kind="stable")  # which merges sorted runs
    return merged.compress(np.diff(merged, prepend=-1))


def _holds(matches: Array, sought: Array) -> Array:
    """For each that is sought, whether it is among the matches, which are in order."""
    is_held: Array = matches.take(matches.searchsorted(sought), mode="clip") == sought
    return is_held


def _near(matches: Array, places: Array, reach: int) -> Array:
    starts = matches.searchsorted(places - reach)
    return matches.take(spread(starts, matches.searchsorted(places + reach) - starts))


def _only_last(value: bool, items: Sequence[object]) -> list[bool]:
    return [False] * (len(items) - 1) + [value]


def _slots(matches: Array) -> Array:
    """Each whole word as a word's only part."""
    matches = matches.compress(matches & POSITION <= parts.LAST_POSITION)
    slots: Array = matches & ~POSITION | (matches & POSITION) << parts.SLOT_BITS | 1
    return slots


def _positions(slots: Array) -> Array:
    matches: Array = slots & ~POSITION | (slots & POSITION) >> parts.SLOT_BITS
    return matches
