"""Published lists of function words. `stop_lists/NOTICE` has their sources and licences."""

from __future__ import annotations

import functools
from pathlib import Path

from amr.common.checks import did_you_mean

_FOLDER = Path(__file__).with_name("stop_lists")
_NAMES = (
    "ar:Arabic da:Danish de:German en:English es:Spanish fi:Finnish fr:French hi:Hindi "
    "hu:Hungarian it:Italian ja:Japanese nl:Dutch no:Norwegian pt:Portuguese ru:Russian sv:Swedish "
    "tr:Turkish zh:Chinese"
)
# The published list is of morphemes. ICU's dictionary cuts the same endings into other pieces.
_JAPANESE_ENDINGS = [
    *map(chr, range(ord("ぁ"), ord("ゖ") + 1)),
    *[
        "てい",
        "した",
        "して",
        "しま",
        "しな",
        "しない",
        "すると",
        "したら",
        "せん",
        "って",
        "った",
        "んで",
        "ました",
        "ありま",
        "ですが",
        "だけ",
        "くだ",
        "さい",
        "まれ",
        "われ",
        "われる",
        "させる",
        "しょう",
        "ばい",
        "ことに",
        "これらの",
        "にし",
        "たら",
        "かも",
        "いるか",
    ],
]
LANGUAGES = dict(entry.split(":") for entry in _NAMES.split())


def stopwords(*languages: str) -> frozenset[str]:
    """The function words of these languages, such as "the" and "of", for `stopwords=`.

    A language is an ISO 639-1 code: ar, da, de, en, es, fi, fr, hi, hu, it, ja, nl, no, pt, ru,
    sv, tr or zh. Its English name works too.

    >>> amr.words("The end of the world", stopwords=amr.stopwords("en", "de"))
    ['end', 'world']
    """
    if not languages:
        raise TypeError("stopwords takes one or more languages, as in stopwords('en')")
    return frozenset().union(*(_listed(_checked_code(language)) for language in languages))


def code_of(language: str) -> str | None:
    """The code for a name such as "en", "en-GB" or "English", if there is a list for it."""
    name = language.strip().lower()
    name = name[:2] if len(name) == 5 and name[2] in "-_" else name
    return next((code for code, known in LANGUAGES.items() if name in (code, known.lower())), None)


def _checked_code(language: object) -> str:
    if not isinstance(language, str):
        raise TypeError(f"stopwords takes languages as strings, such as 'en', not {language!r}")
    if not (code := code_of(language)):
        hint = did_you_mean(language, LANGUAGES.values())
        raise ValueError(f"no stop words for {language!r}; there are {', '.join(LANGUAGES)}{hint}")
    return code


@functools.cache
def _listed(code: str) -> frozenset[str]:
    words = (_FOLDER / f"{code}.txt").read_text("utf-8").split()
    return frozenset(words + _JAPANESE_ENDINGS if code == "ja" else words)
