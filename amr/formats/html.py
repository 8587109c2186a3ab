"""A page's text, by the HTML standard's own parsing rules."""

import re
from collections import Counter

from amr.errors import InputError

UNREAD = ("script", "style", "template", "noscript", "iframe", "rt", "rp")
INLINE = (
    *("a", "abbr", "b", "bdi", "bdo", "big", "cite", "code", "data", "del", "dfn", "em", "font"),
    *("i", "ins", "kbd", "mark", "nobr", "q", "rb", "ruby", "s", "samp", "small", "span"),
    *("strike", "strong", "sub", "sup", "time", "tt", "u", "var", "wbr"),
)
VOID = ("area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "param")
VOID_IN_MEDIA = ("source", "track")
MAX_DEPTH = 10_000

_UNREAD = ",".join(UNREAD)
_ENDS_A_WORD = f":not({','.join(INLINE)})"
_NEVER_NESTS = {*VOID, *VOID_IN_MEDIA, "wbr", "p", "li", "dd", "dt", "option", "tr", "td", "th"}
_TAG_NAME = re.compile(r"<(/?)([a-zA-Z][^\s/<>]*)")


def page_text(html: str) -> str:
    """The title and the body. Inline elements do not end a word; every other element does."""
    from selectolax.lexbor import LexborHTMLParser

    _refuse_deep_nesting(html)
    page = LexborHTMLParser(html, scripting=True)
    for element in page.css(_UNREAD):
        element.decompose(recursive=False)
    for element in page.css(_ENDS_A_WORD)[1:]:
        element.insert_before(" ")
        element.insert_after(" ")
    return page.root.text() if page.root else ""


def _refuse_deep_nesting(html: str) -> None:
    """The parser's time grows with the square of the depth, so estimate the depth first."""
    if html.count("<") <= MAX_DEPTH:
        return
    stack: list[str] = []
    unclosed: Counter[str] = Counter()
    for match in _TAG_NAME.finditer(html):
        name = match[2].lower()
        if name in _NEVER_NESTS:
            continue
        if not match[1]:
            stack.append(name)
            unclosed[name] += 1
            if len(stack) > MAX_DEPTH:
                raise InputError(f"HTML is nested more than {MAX_DEPTH:,} elements deep")
        elif unclosed[name]:
            while (closed := stack.pop()) != name:
                unclosed[closed] -= 1
            unclosed[name] -= 1
