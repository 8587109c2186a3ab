from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import amr
from amr.arrays.base import gather
from amr.counting import chunk_counts
from amr.counting.ngrams import ngram_tallies
from amr.text.words import Tokenizer
from tests.support import plain

AWKWARD = [
    *"aAbJ19_ .,;:'\"@-(\n\t\r#*\x00\x01\x1c\x0b",
    *"é\u0301\u030c\u200d\u200c\u00ad\ufeffﾞｰーあカｶ漢字ภาษ่ั้אבℹ😀🇯🇵\u202f\u00a0’Σİ한ﷺ①٣\u3000\u2028\u0600",
    *("日本語の文", "ภาษาไทย", "\x1b[1;31m", "abcdefgh", "Wordy_12", "z" * 31, "ж" * 20),
]
texts = st.lists(st.sampled_from(AWKWARD), max_size=25).map("".join) | st.text(max_size=40)


def counted(text, numpy, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("amr.arrays._WORTH_NUMPY", 0 if numpy else 1 << 60)
        counts = chunk_counts.ChunkCounts(Tokenizer.from_options(**options))
        counts.add_text(Tokenizer.from_options(**options).without_colours(text.encode()))
        totals = Counter()
        for share in chunk_counts.partitioned(counts.merged(), 3):
            merged = chunk_counts.ChunkCounts(Tokenizer.from_options(**options))
            merged.add_counts(share)
            for pairs in merged.word_counts():
                for word, count in pairs:
                    totals[word] += count
    return totals


@settings(max_examples=1500)
@given(texts, st.booleans())
def test_every_path_gives_the_plain_words(text, keep_case):
    expected = plain.words(text, keep_case)
    assert amr.words(text, keep_case=keep_case) == expected
    assert counted(text, True, keep_case=keep_case) == Counter(expected)
    assert counted(text, False, keep_case=keep_case) == Counter(expected)


@settings(max_examples=400)
@given(texts)
def test_whitespace_tokenizer_is_str_split(text):
    assert amr.words(text, tokenizer="whitespace", keep_case=True) == text.split()
    assert counted(text, True, tokenizer="whitespace") == Counter(text.lower().split())


@given(texts)
def test_filters_agree_between_paths(text):
    options = {"min_length": 2, "stopwords": ["AB", "aa"]}
    expected = [w for w in plain.words(text) if len(w) > 1 and w not in ("ab", "aa")]
    assert amr.words(text, **options) == expected
    assert counted(text, True, **options) == Counter(expected)


def test_every_ascii_character_between_letters_and_digits():
    text = " ".join(f"{a}{chr(c)}{b}" for c in range(1, 128) for a in "a1_é" for b in "a1_é")
    assert counted(text, True) == Counter(plain.words(text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Don’t re-read 3.14, e.g. Ｗｉｄｅ", ["don't", "re", "read", "3.14", "e.g", "wide"]),
        ("İstanbul \x1b[31mred\x1b[0m", ["istanbul", "red"]),
        ("soft\u00adhyphen", ["softhyphen"]),
        ("日本語の単語", ["日本語", "の", "単語"]),
        ("我们喜欢编程", ["我们", "喜欢", "编", "程"]),
        ("ภาษาไทยง่าย", ["ภาษา", "ไทย", "ง่าย"]),
    ],
)
def test_known_words(text, expected):
    assert amr.words(text) == expected


def test_ngrams_cross_lines_but_not_blank_lines():
    assert amr.words("a b\r\nc\r\n \r\nd e\n\nf", ngram=2) == ["a b", "b c", "d e"]


@settings(max_examples=500)
@given(
    texts | st.text("ab1 é\n\r.!。", max_size=40),
    st.integers(2, 3),
    st.integers(1, 20),
    st.sampled_from([1, 999]),
    st.sampled_from([(), ("a",)]),
)
def test_ngrams_are_those_of_each_sentence_however_it_is_sliced(text, n, size, worth_numpy, stop):
    expected, options = plain.ngrams(text, n, stop), {"ngram": n, "stopwords": stop}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("amr.text.words._SLICE", size)
        patch.setattr("amr.arrays._WORTH_NUMPY", worth_numpy)
        assert amr.words(text, **options) == expected
        counted = Counter()
        for tally in ngram_tallies(Tokenizer.from_options(**options), [text.encode()], size):
            for phrase, count in tally:
                counted[phrase] += count
        assert counted == Counter(expected)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("The state of the art", {"ngram": 4, "stopwords": ["the", "of"]}, ["state of the art"]),
        ("The state of the art", {"ngram": 2, "stopwords": ["the", "of"]}, []),
        ("It ends. It is 3.5, e.g", {"ngram": 2}, ["it ends", "it is", "is 3.5", "3.5 e.g"]),
        ("a b. c . d\n\ne f", {"ngram": 2, "tokenizer": "whitespace"}, ["a b.", "c .", "e f"]),
        ("自然言語の処理速度。単語", {"ngram": 2, "nouns": True}, ["自然 言語", "処理 速度"]),
    ],
)
def test_an_ngram_is_a_phrase_of_the_text(text, options, expected):
    assert amr.words(text, **options) == expected


def test_ngrams_cross_the_slices_of_a_long_paragraph():
    assert Counter(amr.words("a b c " * 100_000, ngram=3))["c a b"] == 99_999


def test_stop_words_are_spelled_like_words():
    assert amr.words("The don't X", stopwords=["the", "Don’t"], keep_case=True) == ["X"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ngram": 0}, "ngram must be"),
        ({"tokenizer": "x"}, "'unicode' or"),
        ({"stopwords": "the"}, "list of words"),
        ({"lower": True}, "not a word option"),
        ({"nouns": True, "tokenizer": "unicode"}, "needs the 'ja'"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        amr.words("", **options)


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 100))))
def test_gather_puts_ranges_in_a_row(ranges):
    data = bytes(range(256))
    starts, lengths = np.array(ranges, np.int64).reshape(-1, 2).T
    assert gather(data, starts, lengths).tobytes() == b"".join(data[a : a + n] for a, n in ranges)
