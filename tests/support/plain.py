"""Slow and obvious forms of what amr does quickly. Tests and the benchmark compare with these."""

import re
import unicodedata

from icu4py.breakers import WordBreaker
from selectolax.lexbor import LexborHTMLParser

HIDDEN = frozenset({"iframe", "noscript", "rp", "rt", "script", "style", "template"})
WITHIN_A_WORD = frozenset(
    "abbr b bdi bdo big cite code data del dfn em font i ins kbd mark nobr q rb ruby s samp "  # noqa: SIM905
    "small span strike strong sub sup time tt u var wbr".split()
)


def sentences(text, keep_case=False):
    """The words of each."""
    found = []
    for paragraph in re.split(r"\n[ \t\r]*\n", re.sub(r"\x1b\[[0-9;]*[mK]", "", text)):
        found.append([])
        for segment in WordBreaker(paragraph, "und"):
            if any(map(str.isalnum, segment)):
                found[-1].append(spelled(segment, keep_case))
            elif re.search("[.!?…。！？؟।]", segment):
                found.append([])
    return found


def spelled(segment, keep_case):
    for char in set(segment) - {"\u200c", "\u200d"}:
        if unicodedata.category(char) == "Cf":
            segment = segment.replace(char, "")
    word = unicodedata.normalize("NFKC", segment).strip().replace("’", "'")
    return word if keep_case else word.lower().replace("i\u0307", "i")


def words(text, keep_case=False):
    return [word for sentence in sentences(text, keep_case) for word in sentence]


def ngrams(text, n, left_out=()):
    runs = (s[at : at + n] for s in sentences(text) for at in range(len(s) - n + 1))
    return [" ".join(run) for run in runs if run[0] not in left_out and run[-1] not in left_out]


def page_text(html):
    def text_of(node):
        if node.is_text_node:
            return node.text_content
        if not node.is_element_node or node.tag in HIDDEN:
            return ""
        inner = "".join(map(text_of, node.iter(include_text=True)))
        if node.tag in WITHIN_A_WORD:
            return inner
        return f" {inner} " if node.tag in ("a", "br") else f"\n\n{inner}\n\n"

    return text_of(LexborHTMLParser(html, scripting=True).root)
