"""The text of XML documents and feeds, as it is read."""

from __future__ import annotations

import codecs
from collections.abc import Iterable, Iterator
from html.entities import html5
from xml.parsers import expat

from amr.errors import LineError
from amr.formats.html import read_page

_FEEDS = ("rss", "feed", "RDF")
_MAY_HOLD_HTML = frozenset({"title", "subtitle", "description", "summary", "content", "encoded"})
_FEED_KEEPING = frozenset(
    "link guid id uri url comments commentRss docs generator language ttl date pubDate "  # noqa: SIM905
    "lastBuildDate updated published updatePeriod updateFrequency icon logo width height".split()
)
_CODE = frozenset({"script", "style"})


class TextHandler:
    """Is told of each element, by its local name, and gathers text."""

    def __init__(self) -> None:
        self.pieces: list[str] = []

    def start(self, name: str, attributes: dict[str, str]) -> None: ...
    def end(self, name: str) -> None: ...
    def data(self, text: str) -> None: ...


def parse(blocks: Iterable[bytes], handler: TextHandler, encoding: str | None) -> Iterator[str]:
    """What the handler gathers, block by block. No DTD or other file is ever read."""
    parser = expat.ParserCreate(encoding)
    parser.buffer_text = True
    parser.UseForeignDTD(True)  # so that HTML's entities, which feeds use, are no error
    parser.StartElementHandler = lambda name, given: handler.start(name.rpartition(":")[2], given)
    parser.EndElementHandler = lambda name: handler.end(name.rpartition(":")[2])
    parser.CharacterDataHandler = handler.data
    parser.SkippedEntityHandler = lambda name, _: handler.data(html5.get(f"{name};", " "))
    has_begun, blank_lines = False, 0
    try:
        for block in blocks:
            if not has_begun:  # templates leave blank lines above the declaration
                rest = block.removeprefix(codecs.BOM_UTF8).lstrip()
                blank_lines += block.count(b"\n", 0, len(block) - len(rest))
                block, has_begun = rest, bool(rest)
            parser.Parse(block)
            yield "".join(handler.pieces)
            handler.pieces.clear()
        if has_begun:
            parser.Parse(b"", True)
    except expat.ExpatError as error:
        yield "".join(handler.pieces)
        reason = f"malformed XML: {expat.ErrorString(error.code)}"
        raise LineError(reason, error.lineno + blank_lines) from None
    yield "".join(handler.pieces)


def text_of(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """The text of XML in UTF-8. A tag ends a paragraph or, among text, only a word."""
    return (text.encode() for text in parse(blocks, _Prose(), "utf-8"))


class _Prose(TextHandler):
    """Takes all text but code. In a feed it reads escaped HTML, and leaves out ids and dates."""

    def __init__(self) -> None:
        super().__init__()
        self._is_feed: bool | None = None
        self._has_text = [False]
        """For each open element."""
        self._unread_from = 0
        self._html: list[str] | None = None

    def start(self, name: str, attributes: dict[str, str]) -> None:
        if self._is_feed is None:
            self._is_feed = name in _FEEDS
        self._boundary()
        self._has_text.append(False)
        if name in _CODE or (self._is_feed and name in _FEED_KEEPING):
            self._unread_from = self._unread_from or len(self._has_text)
        elif self._is_feed and name in _MAY_HOLD_HTML:
            is_plain = attributes.get("type") in ("text", "xhtml")
            self._html = None if is_plain else []

    def end(self, name: str) -> None:
        if self._unread_from == len(self._has_text):
            self._unread_from = 0
        self._has_text.pop()
        self._boundary()

    def data(self, text: str) -> None:
        if not self._unread_from:
            self._has_text[-1] = self._has_text[-1] or not text.isspace()
            (self.pieces if self._html is None else self._html).append(text)

    def _boundary(self) -> None:
        if self._html is not None:
            source, self._html = "".join(self._html), None
            is_markup = "&" in source or ">" in source
            self.pieces.append(read_page(source).text if is_markup else source)
        self.pieces.append(" " if self._has_text[-1] else "\n\n")
