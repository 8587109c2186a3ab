"""A page's main content, without the menus, footers, banners and comments around it.

Elements that say what they are, by tag, role or class, are believed, unless they hold most of the
page's prose. Then the smallest element that holds nearly all the remaining prose is kept, with the
headline and what follows it, and without lists of links. No rule knows any particular site.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from turbohtml import Element, Node

_NEVER = "head svg select button textarea label dialog video audio object canvas".split()  # noqa: SIM905
_FURNITURE_TAGS = frozenset({"nav", "footer", "aside", "menu", "figcaption", "form", "address"})
_FURNITURE_ROLES = frozenset(
    [
        "navigation",
        "banner",
        "contentinfo",
        "complementary",
        "search",
        "dialog",
        "alertdialog",
        "menu",
        "menubar",
        "toolbar",
    ]
)
_FURNITURE_NAME = re.compile(
    r"comment(?!ary)|kommentar|disqus|footer|sidebar|navigation|navbar|breadcrumb|cookie|consent"
    r"|newsletter|subscri|social|sharing|sharedaddy|related|recommend|advert|sponsor|popup|modal"
    r"|masthead|copyright|pagination|byline|caption|toolbar|paywall|outbrain|taboola|signup"
    r"|(?<![a-z])(?:nav|menu|share|ads?|promo|banner|tags|meta|metadata|author|bio|widget|login"
    r"|respond|reply|skip|search|pager|credits?|cta|rating|print|topbar|foot|more|teasers)(?![a-z])"
)
_DESCRIBES_CONTENT = re.compile(r"(?:tag|category|has|with|no|is|topic|type|author)-")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_SECTION = re.compile(r"sect(?:ion|\d)|chapter|refentry|refsect")
_MAY_LIST_LINKS = "div,ul,ol,dl,section,header,table,li,p,h2,h3,h4"
_BOXES = [
    *_FURNITURE_TAGS,
    *[
        "div",
        "section",
        "article",
        "header",
        "ul",
        "ol",
        "dl",
        "table",
        "td",
        "figure",
        "p",
        "h2",
        "h3",
        "h4",
        "h5",
    ],
]
_WHOLE = frozenset(["p", "ul", "ol", "dl", "pre", "blockquote", "table"])
_HAS_TEXT = "descendant::*[not(self::a)][text()[string-length() > 20][normalize-space()]]"
_LABEL = 40  # characters: an element with less text of its own holds no prose
_FEW_LINES = 500
_MOST, _NEARLY_ALL, _MAINLY_LINKS = 0.5, 0.8, 0.6

Weights = dict["Node", int]


def keep_main_content(root: Element) -> None:
    """Empty all else in a tree that has no inline tags. One with no main content stays whole."""
    own = _own_prose(root)
    elements = _with_ancestors(own)
    prose = _summed(own, elements)
    most = max(_MOST * prose.get(root, 0), _FEW_LINES)
    furniture = {
        e for e in root.iter_elements(_BOXES) if _is_furniture(e) and prose.get(e, 0) <= most
    }
    furniture.update(root.iter_elements(_NEVER))
    prose = _summed(own, [element for element in elements if element not in furniture])
    if root not in prose:
        return
    for element in furniture:
        element.clear()  # the empty element still keeps its neighbours' words apart
        prose.pop(element, None)
    main = root
    while inner := next((e for e in main if _holds_nearly_all(e, prose, root)), None):
        main = cast("Element", inner)
    _keep_from_headline(root, main)
    _drop_lists_of_links(root, prose)


def _own_prose(root: Element) -> Weights:
    """For each element with prose directly in it, how much."""
    from turbohtml import Text

    weights: Weights = {}
    for element in cast("list[Element]", root.xpath(_HAS_TEXT)):
        text = " ".join([node.data for node in element if type(node) is Text])
        if (weight := len(" ".join(text.split())) - _LABEL) > 0 and not element.closest("a[href]"):
            weights[element] = weight
    return weights


def _with_ancestors(some: Iterable[Node]) -> list[Node]:
    """These nodes and all that hold them, each after its parent."""
    found: dict[Node, None] = {}
    for node in some:
        chain, above = [], cast("Node | None", node)
        while above and above not in found:
            chain.append(above)
            above = above.parent
        found.update(dict.fromkeys(reversed(chain)))
    return list(found)


def _summed(own: Weights, elements: list[Node]) -> Weights:
    """For each of these elements, which follow their parents, the weight of all that is in it."""
    totals = own.copy()
    for element in reversed(elements):
        if element in totals and (parent := element.parent):
            totals[parent] = totals.get(parent, 0) + totals[element]
    return totals


def _is_furniture(element: Element) -> bool:
    return _says_furniture(
        element.tag, element.attr("role"), element.attr("class") or "", element.attr("id") or ""
    )


@functools.lru_cache(4096)
def _says_furniture(tag: str, role: str | None, classes: str, name: str) -> bool:
    if tag in ("body", "main") or role in ("main", "note", "doc-footnote") or "footnote" in classes:
        return False
    if tag in _FURNITURE_TAGS or role in _FURNITURE_ROLES:
        return True
    # The id of a section, heading or term is made from its subject, which may well be cookies.
    is_anchor = not (tag in ("div", "ul", "ol") or (tag == "section" and classes))
    names = classes if is_anchor or _SECTION.match(classes) else f"{classes} {name}"
    return any(map(_names_furniture, names.split()))


@functools.lru_cache(16384)
def _names_furniture(name: str) -> bool:
    name = _CAMEL_HUMP.sub("-", name[:100]).lower()
    return bool(_FURNITURE_NAME.search(name)) and not _DESCRIBES_CONTENT.match(name)


def _holds_nearly_all(node: Node, prose: Weights, root: Element) -> bool:
    if prose.get(node, 0) < _NEARLY_ALL * prose[root]:
        return False
    element = cast("Element", node)
    neighbours = cast("list[Element]", element.xpath("following-sibling::*"))
    return element.tag not in _WHOLE and not any(_goes_on(element, other) for other in neighbours)


def _goes_on(element: Element, neighbour: Element) -> bool:
    """Whether a neighbour is more of the same text: a paragraph, a table or the next section."""
    if neighbour.tag in ("p", "pre", "table"):
        return True
    classes = element.attr("class") or ""
    is_section = bool(_SECTION.match(classes)) if classes else element.tag == "section"
    return is_section and (neighbour.tag, neighbour.attr("class") or "") == (element.tag, classes)


def _keep_from_headline(root: Element, main: Element) -> None:
    """Remove what follows the main element, and what precedes it or else the headline above it."""
    for element in (main, *main.ancestors):
        for node in list(element.next_siblings):
            node.extract()
    headlines = [] if main.select_one("h1") else root.select("h1")
    first = headlines[-1] if headlines else main
    for element in (first, *first.ancestors):
        for node in list(element.previous_siblings):
            node.extract()


def _drop_lists_of_links(root: Element, prose: Weights) -> None:
    links: Weights = {link: len(link.text.strip()) for link in root.select("a[href]")}
    linked = _summed(links, _with_ancestors(links))
    for element in root.select(_MAY_LIST_LINKS):
        if prose.get(element, 0) < min(linked.get(element, 0), prose[root] / 2) and linked[
            element
        ] > _MAINLY_LINKS * len(" ".join(element.text.split())):
            element.clear()
