"""Counting n-grams in bulk: as rows of word numbers, each spelled only once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from amr.formats import word_scan
from amr.formats.arrays import Array
from amr.formats.tally import Tally
from amr.formats.tally_arrays import Lines, tally_of
from amr.formats.word_ids import Vocabulary
from amr.formats.words import Tokenizer


def ngram_tallies(tokenizer: Tokenizer, texts: Iterable[bytes], most: int) -> Iterator[Tally]:
    """A tally for about every `most` bytes. No n-gram crosses from one text to the next."""
    n, single = tokenizer.ngram, replace(tokenizer, ngram=1)
    vocabulary, numbers, size = Vocabulary(single), [np.zeros(n, np.int32)], 0
    for paragraphs in tokenizer.helpings(texts):
        numbers.append(vocabulary.with_gaps(paragraphs))
        if (size := size + sum(map(len, paragraphs))) >= most:
            words, run = vocabulary.words, np.concatenate(numbers)
            yield _tally(words, run, n)
            vocabulary, size = Vocabulary(single), 0
            numbers = [vocabulary.numbers_of(words[number] for number in [0, *run[1 - n :]])]
    yield _tally(vocabulary.words, np.concatenate(numbers), n)


def _tally(words: list[str], numbers: Array, n: int) -> Tally:
    """Number 0 is a gap."""
    count = len(numbers) - n + 1
    rows = np.zeros((count, n + n % 2), np.int32)  # whole 64-bit columns
    whole = np.ones(count, bool)
    for place in range(n):
        rows[:, place] = column = numbers[place : place + count]
        whole &= column != 0
    if not whole.any():
        return Tally.of([])
    distinct, counts = word_scan.count_rows([rows.view(np.uint64).compress(whole, axis=0)])
    lines = Lines.of([Tally.of((word, 0) for word in words)])
    spaced = lines._replace(text=lines.text.replace(b"\n", b" "))
    data, lengths = spaced.take(distinct.view(np.int32)[:, :n].ravel())
    ends = lengths.cumsum()[n - 1 :: n]
    data[ends - 1] = ord("\n")
    return tally_of(data, np.diff(ends, prepend=0), counts)
