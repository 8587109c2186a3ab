"""Word counts stay packed from the scan to the output, and must still be a Counter's."""

import random
import re
from collections import Counter

import pytest

import amr
from amr.common.packed import Tally
from amr.counting import reducers, tally_arrays
from tests.support import plain
from tests.support.helpers import cli

STEMS = ["a", "B", "é", "%d", "日本", "same_long_prefix_", "x" * 70, "ﷺ", "\0"]


def prose(chance):
    variety = chance.choice([3, 300, 30_000])
    words = (f"{chance.choice(STEMS)}{chance.randrange(variety)}" for _ in range(5000))
    text = "".join(word + chance.choice([" "] * 20 + ["\n", "\n\n"]) for word in words)
    return text if chance.random() < 0.2 else text.replace("\0", "")


def most_common(texts, ngram, split=plain.words):
    runs = [split(paragraph) for text in texts for paragraph in re.split(r"\n\n", text)]
    grams = (" ".join(run[n : n + ngram]) for run in runs for n in range(len(run) - ngram + 1))
    return sorted(Counter(grams).items(), key=lambda pair: (-pair[1], pair[0]))


@pytest.mark.parametrize("seed", range(9))
def test_counts_come_ranked_within_any_memory(seed, monkeypatch):
    chance, ngram = random.Random(seed), seed % 3 + 1
    monkeypatch.setattr("amr.arrays._WORTH_NUMPY", chance.choice([0, 1 << 17]))
    monkeypatch.setattr("amr.text.words._SLICE", chance.choice([99, 1 << 20]))
    monkeypatch.setattr(reducers._SortTallies, "page_weight", chance.choice([9999, 1 << 20]))
    texts = [prose(chance) for _ in range(3)]
    options = {"workers": 2 * (seed > 6), "memory": chance.choice(["256KiB", "2MiB", "1GiB"])}
    counts, expected = amr.items(texts).words(ngram=ngram).frequencies(), most_common(texts, ngram)
    assert list(amr.run(counts, **options).items()) == expected
    assert amr.run(counts.top(count := chance.choice([0, 1, 20])), **options) == expected[:count]


def test_later_steps_see_plain_pairs():
    counts = amr.items(["b a b", "c b"]).words().frequencies()
    assert amr.run(counts.filter(lambda pair: pair[1] < 2).sort()) == [("a", 1), ("c", 1)]
    assert amr.run(counts.join(amr.items([("b", "x")]))) == [("b", (3, "x"))]
    assert set(amr.run(counts.map_batches(lambda pairs: [type(pairs)]))) == {list}
    with pytest.raises(amr.JobError, match="input 'b': ZeroDivisionError"):
        amr.run(counts.map(lambda pair: 1 / (pair[1] - 3)))


def test_any_word_is_printed_as_it_is(tmp_path):
    (tmp_path / "in").write_text(text := prose(random.Random(1)).replace("\0", "") * 3)
    done = cli("wordcount", "--tokenizer", "whitespace", "--keep-case", tmp_path / "in")
    assert done.out == "".join(f"{w}\t{n}\n" for w, n in most_common([text], 1, str.split))


def test_a_tally_is_a_sequence():
    tally = Tally.of(pairs := [("é", 1), ("b c", 2), ("d", 3)])
    assert [tally[n] for n in range(-3, 3)] == pairs * 2
    for cut in slice(1, None), slice(0, 0), slice(2, 1), slice(9), slice(None, None, -2):
        assert list(tally[cut]) == pairs[cut]
    assert list(tally[1:][1:]) == pairs[2:]


@pytest.mark.parametrize("scales", [(1, 1), (10**24, 10**22), (1 << 52, 1 << 52), (10**40 + 1, 7)])
def test_sums_stay_exact_whatever_their_units(scales):
    each = [[(f"k{n}", (n - 9) * scale) for n in range(1500)] for scale in scales]
    totals = tally_arrays.by_count([tally_arrays.by_key(list(map(Tally.of, each)))])
    assert list(totals) == [(f"k{n}", (n - 9) * sum(scales)) for n in reversed(range(1500))]
