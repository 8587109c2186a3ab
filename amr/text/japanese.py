"""Japanese morphology: MeCab with the IPA dictionary."""

import re
import threading
import unicodedata
from collections.abc import Iterator
from typing import Any

# MeCab's time and memory grow quickly with a sentence's length, so an endless one is cut.
_SENTENCE = re.compile(r"[^\n。]{1,2000}。?")
_NOISE = re.compile(r"[^\S\n]+|\0")
_EVERY = re.compile(r"(?m)^\d+\t(.+)$")
# By the dictionary's part-of-speech numbers: verbal, adjectival, common and proper nouns, and so
# no pronouns, numbers, suffixes or formal nouns such as こと.
_CONTENT_NOUNS = re.compile(r"(?m)^(?:3[68]|4[0-7])\t(.+)$")
_NOUNS_AND_OTHERS = re.compile(_CONTENT_NOUNS.pattern + r"|^\d+\t")
_LATIN = "A-Za-zÀ-ɏ"
_IN_ENGLISH_PROSE = re.compile(rf"(?<![{_LATIN}])(?:[{_LATIN}']++[,.:;]? ){{3,}}+[{_LATIN}]*+")

_local = threading.local()


def morphemes(text: str, nouns: bool, gaps: bool = False) -> Iterator[str]:
    """A text's morphemes. With `nouns` and `gaps`, a full stop stands for each one left out."""
    parse, find = _tagger().parse, (_CONTENT_NOUNS if nouns else _EVERY).findall
    text = _NOISE.sub(" ", unicodedata.normalize("NFKC", text.replace("\r", "\n")))
    if nouns:  # the dictionary takes any Latin word for a noun, "the" too
        text = _IN_ENGLISH_PROSE.sub(" . " if gaps else " ", text)
    parsed = "\n".join(map(parse, filter(None, map(str.strip, _SENTENCE.findall(text)))))
    if nouns and gaps:
        return (noun or "." for noun in _NOUNS_AND_OTHERS.findall(parsed))
    return iter(find(parsed))


def _tagger() -> Any:
    """This thread's tagger, since a tagger is not thread-safe."""
    if not hasattr(_local, "tagger"):
        import fugashi
        import ipadic

        line = r"%h\\t%m\\n"
        _local.tagger = fugashi.GenericTagger(f"{ipadic.MECAB_ARGS} -F{line} -U{line} -E\\\\n")
    return _local.tagger
