"""Counting n-grams in bulk: as rows of word numbers, each spelled only once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from amr.arrays import word_scan
from amr.arrays.base import Array
from amr.common.packed import Tally
from amr.counting.tally_arrays import Lines, tally_of
from amr.text.word_ids import Vocabulary
from amr.text.words import Tokenizer


def ngram_tallies(tokenizer: Tokenizer, texts: Iterable[bytes], most: int) -> Iterator[Tally]:
    """A tally for about every `most` bytes. No n-gram crosses from one text to the next."""
    n, single = tokenizer.ngram, tokenizer.for_phrases
    vocabulary, size = Vocabulary(single), 0
    numbers = [vocabulary.numbers_of([tokenizer.end] * n)]
    for some in single.batches(texts):
        numbers.append(vocabulary.number(some)[0])
        if (size := size + sum(map(len, some))) >= most:
            words, run = vocabulary.words, np.concatenate(numbers)
            yield _tally(tokenizer, words, run)
            vocabulary, size = Vocabulary(single), 0
            carried = (words[number] for number in run[1 - n :])
            numbers = [vocabulary.numbers_of([tokenizer.end, *carried])]
    yield _tally(tokenizer, vocabulary.words, np.concatenate(numbers))


def _tally(tokenizer: Tokenizer, words: list[str], numbers: Array) -> Tally:
    """Count the n-grams in a run of word numbers, which begins with that of a sentence's end."""
    n = tokenizer.ngram
    count = len(numbers) - n + 1
    rows = np.zeros((count, n + n % 2), np.int32)  # whole 64-bit columns
    whole = np.ones(count, bool)
    for place in range(n):
        rows[:, place] = column = numbers[place : place + count]
        whole &= column != numbers[0]
    if tokenizer.filters:
        kept = np.fromiter(map(tokenizer.keeps, words), bool).take(numbers)
        whole &= kept[:count] & kept[n - 1 :]
    if not whole.any():
        return Tally.of([])
    distinct, counts = word_scan.count_rows([rows.view(np.uint64).compress(whole, axis=0)])
    lines = Lines.of([Tally.of((word, 0) for word in words)])
    spaced = lines._replace(text=lines.text.replace(b"\n", b" "))
    data, lengths = spaced.take(distinct.view(np.int32)[:, :n].ravel())
    ends = lengths.cumsum()[n - 1 :: n]
    data[ends - 1] = ord("\n")
    return tally_of(data, np.diff(ends, prepend=0), counts)
