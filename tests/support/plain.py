"""Slow and obvious forms of what amr does quickly. Tests and the benchmark compare with these."""

import unicodedata

from icu4py.breakers import WordBreaker
from selectolax.lexbor import LexborHTMLParser

HIDDEN = frozenset({"iframe", "noscript", "rp", "rt", "script", "style", "template"})
WITHIN_A_WORD = frozenset(
    "a abbr b bdi bdo big cite code data del dfn em font i ins kbd mark nobr q rb ruby s samp "  # noqa: SIM905
    "small span strike strong sub sup time tt u var wbr".split()
)


def words(text, keep_case=False):
    found = []
    for segment in WordBreaker(text, "und"):
        if not any(map(str.isalnum, segment)):
            continue
        for char in set(segment) - {"\u200c", "\u200d"}:
            if unicodedata.category(char) == "Cf":
                segment = segment.replace(char, "")
        word = unicodedata.normalize("NFKC", segment).strip().replace("’", "'")
        found.append(word if keep_case else word.lower())
    return found


def page_text(html):
    def text_of(node):
        if node.is_text_node:
            return node.text_content
        if not node.is_element_node or node.tag in HIDDEN:
            return ""
        inner = "".join(map(text_of, node.iter(include_text=True)))
        return inner if node.tag in WITHIN_A_WORD else f" {inner} "

    return text_of(LexborHTMLParser(html, scripting=True).root)
