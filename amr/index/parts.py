"""The parts of words, by which `getcwd` finds `os.getcwd` and any run of CJK characters is found.

A part is indexed like a word, under `key_of(part)`. In place of a position it has a slot: the
word's position times 64, plus twice its place in the word, plus 1 if it is the last.
"""

from __future__ import annotations

import re
from collections import defaultdict
from itertools import chain, compress, count

import numpy as np

from amr.arrays.base import Array, spread
from amr.text.words import Tokenizer

CJK = (
    "\u3005-\u3007\u3040-\u30ff\u31f0-\u31ff\u3400-\u9fff"
    "\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff"
)
SLOT_BITS = 6
LAST_POSITION = (1 << 30) - 1
"""Of a word whose parts are indexed, so that slots fit where positions do."""
_MOST_PARTS = 1 << SLOT_BITS - 1
_PART = re.compile(f"[{CJK}]|__+|[^{CJK}._:']+")
_HAS_PARTS = re.compile(f"[._:'{CJK}]").search

is_cjk = re.compile(f"[{CJK}]").match


def are_indexed(tokenizer: Tokenizer) -> bool:
    return tokenizer.name != "whitespace" and tokenizer.ngram == 1


def parts_of(word: str) -> list[str]:
    """The names between dots, colons, apostrophes and underscores; each `__` and CJK character."""
    return _PART.findall(word)


def key_of(part: str) -> str:
    return " " + part  # no word begins with a space


def with_parts(
    words: list[str], numbers: Array, documents: Array, positions: Array
) -> tuple[list[str], Array, Array, Array]:
    """The arguments of `pages.invert`, with those for the words' parts added."""
    is_divided = np.fromiter(map(bool, map(_HAS_PARTS, words)), bool, len(words))
    is_divided &= np.fromiter(map(len, words), np.intp, len(words)) > 1
    divided = list(map(_PART.findall, compress(words, is_divided.tolist())))
    known: defaultdict[str, int] = defaultdict(count(len(words)).__next__)
    listed = np.fromiter(map(known.__getitem__, chain.from_iterable(divided)), np.int32)
    sizes = np.zeros(len(words), np.intp)
    sizes[is_divided] = list(map(len, divided))
    firsts = sizes.cumsum() - sizes

    chosen = is_divided.take(numbers).nonzero()[0]
    chosen = chosen.compress(positions.take(chosen) <= LAST_POSITION)
    kept = np.minimum(sizes.take(numbers.take(chosen)), _MOST_PARTS)
    places, owners = spread(0, kept), chosen.repeat(kept)
    wholes = numbers.take(owners)
    slots = positions.take(owners) << SLOT_BITS | places << 1 | (places + 1 == sizes.take(wholes))
    return (
        [*words, *map(key_of, known)],
        np.concatenate((numbers, listed.take(firsts.take(wholes) + places))),
        np.concatenate((documents, documents.take(owners))),
        np.concatenate((positions, slots)),
    )


def following(slots: Array, in_same_word: bool) -> Array:
    """The slot after each, without its last bit. It is -1 if the word has to go on, and ends."""
    next_word = -1 if in_same_word else (slots >> SLOT_BITS) + 1 << SLOT_BITS - 1
    return np.where(slots & 1, next_word, (slots >> 1) + 1)
