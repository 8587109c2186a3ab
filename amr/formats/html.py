"""A page's text, title and links, from the tree that a browser would build."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple, cast

from amr.common import checks

if TYPE_CHECKING:
    from turbohtml import Document, Element

_UNREAD = "script,style,template,noscript,iframe,rt,rp"
_INLINE = (
    "span,code,i,strong,em,b,"  # the usual ones first, which is quicker
    "abbr,bdi,bdo,big,cite,data,del,dfn,font,ins,kbd,mark,nobr,q,rb,ruby,s,samp,"
    "small,strike,sub,sup,time,tt,u,var,wbr"
)
_ENDS_ONLY_A_WORD = "a,br"
_ALL_LINKS = "//a/@href | //area/@href | //frame/@src"
_SELF_CLOSED = re.compile(
    r"""<(?!(?i:br)[\s/])([a-zA-Z][^\s/<>]*+)(?:[^"'/<>]++|"[^"<]*+"|'[^'<]*+'|/(?!>))*+/>"""
)


class Selection(NamedTuple):
    """Which of a page is its text: what is selected, less what is dropped, or the main content."""

    main: bool = False
    select: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()

    @classmethod
    def of(cls, main: object, select: object, drop: object) -> Selection:
        selection = cls(
            checks.flag("main", main),
            checks.strings("select", select),
            checks.strings("drop", drop),
        )
        for selector in selection.selectors:
            try:
                _parse("").select(selector)
            except (ValueError, RecursionError) as error:
                raise ValueError(f"{selector!r} is not a CSS selector: {error}") from None
        return selection

    @property
    def selectors(self) -> tuple[str, ...]:
        return self.select + self.drop


class Page(NamedTuple):
    """What one parse of a page gives."""

    text: str
    title: str = ""
    links: tuple[str, ...] = ()
    matched: tuple[str, ...] = ()
    """The selectors that matched something."""


def read_page(
    html: str,
    xhtml: bool = False,
    paragraphs: bool = True,
    selection: Selection = Selection(),  # noqa: B008
    url: str | None = None,
    with_title: bool = False,
) -> Page:
    """A page's text and, given its `url`, its links and title.

    Inline elements do not end a word. A link or `br` does, and any other element ends a paragraph
    too. Without `paragraphs` the words are the same, and it is quicker.
    """
    if xhtml:
        html = _SELF_CLOSED.sub(lambda tag: f"{tag[0][:-2]}></{tag[1]}>", html)
    document = _parse(html)
    root = cast("Element", document.root)
    title = _title(root) if with_title or url is not None else ""
    links = () if url is None else _links(document, url)
    matched = _apply(selection, root)
    return Page(_text(root, paragraphs, selection.main), title, links, matched)


def _parse(html: str) -> Document:
    import turbohtml  # a twentieth of a second, which a job without pages is spared

    return turbohtml.parse(html, scripting=True, positions=False)


def _title(root: Element) -> str:
    title = root.select_one("title")
    return " ".join(title.text.split()) if title and not title.closest("svg") else ""


def _links(document: Document, url: str) -> tuple[str, ...]:
    from amr.formats.links import resolve_all

    rare = {
        element.tag
        for element in document.iter_elements(("base", "area", "frame", "meta"))
        if element.tag != "meta" or (element.attr("http-equiv") or "").lower() == "refresh"
    }
    base = document.base_url(url) if "base" in rare else url
    references = cast("list[str]", document.xpath(_ALL_LINKS if rare else "//a/@href"))
    if "meta" in rare and (refresh := document.meta_refresh(base)) and refresh[1] != base:
        references.insert(0, refresh[1])
    return resolve_all(base, references, is_own=base == url)


def _apply(selection: Selection, root: Element) -> tuple[str, ...]:
    """Edit the tree by the selectors, and return those that match."""
    if not selection.selectors:
        return ()
    from turbohtml import Element

    matched = tuple(selector for selector in selection.selectors if root.select_one(selector))
    dropped = root.select(",".join(selection.drop)) if selection.drop else []
    if selection.select:
        selected = root.select(either := ",".join(selection.select))
        root.prune(either)
        for element in selected:
            element.wrap(Element("div"))  # so that neighbouring inline ones stay apart
    for element in dropped:
        element.clear()
    return matched


def _text(root: Element, paragraphs: bool, main: bool) -> str:
    import turbohtml

    root.remove(_UNREAD).strip_tags(_INLINE)
    for node in root.xpath_iter("descendant::comment() | descendant::processing-instruction()"):
        assert isinstance(node, turbohtml.Node)
        node.extract()
    if main:
        from amr.formats.main_text import keep_main_content

        root.normalize()
        keep_main_content(root)
    if paragraphs:
        for element in root.select(_ENDS_ONLY_A_WORD):
            element.insert_before(turbohtml.Text(" "))
            element.insert_after(turbohtml.Text(" "))
        root.strip_tags(_ENDS_ONLY_A_WORD)
    root.normalize()  # now one string lies between any two tags
    return "\n\n".join(root.strings) if paragraphs else " ".join(root.stripped_strings)
