import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import amr
from amr.formats import word_count
from amr.formats.words import Tokenizer
from tests.support import plain

AWKWARD = [
    *"aAbJ19_ .,;:'\"@-(\n\t\r#*\x00\x01\x1c\x0b",
    *"é\u0301\u030c\u200d\u200c\u00ad\ufeffﾞｰーあカｶ漢字ภาษ่ั้אבℹ😀🇯🇵\u202f\u00a0’Σİ한ﷺ①٣\u3000\u2028\u0600",
    *("日本語の文", "ภาษาไทย", "abcdefgh", "Wordy_12", "z" * 31, "ж" * 20),
]
texts = st.lists(st.sampled_from(AWKWARD), max_size=25).map("".join) | st.text(max_size=40)


def counted(text, numpy, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("amr.formats._WORTH_NUMPY", 0 if numpy else 1 << 60)
        counts = word_count.ChunkCounts(Tokenizer.from_options(**options))
        counts.add_text(text.encode())
        totals = Counter()
        for share in word_count.partitioned(counts.merged(), 3):
            merged = word_count.ChunkCounts(Tokenizer.from_options(**options))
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


@settings(max_examples=300)
@given(
    st.text("ab é\n", max_size=40), st.integers(1, 3), st.integers(1, 20), st.sampled_from([1, 999])
)
def test_ngrams_are_those_of_each_paragraph_however_it_is_sliced(text, n, size, worth_numpy):
    runs = map(plain.words, re.split(r"\n *\n", text))
    expected = [" ".join(run[at : at + n]) for run in runs for at in range(len(run) - n + 1)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("amr.formats.words._SLICE", size)
        patch.setattr("amr.formats._WORTH_NUMPY", worth_numpy)
        assert amr.words(text, ngram=n) == expected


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
