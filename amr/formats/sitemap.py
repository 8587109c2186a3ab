"""Sitemaps, and indexes of sitemaps (sitemaps.org)."""

from __future__ import annotations

import re
from typing import NamedTuple

from amr.formats import xml

_ROOT = re.compile(
    rb"(?s)(?:\xef\xbb\xbf|\s|<\?(?>.*?\?>)|<!--(?>.*?-->))*+<(?:\w+:)?(urlset|sitemapindex)[\s>/]"
)
_BARE_AMPERSAND = re.compile(rb"(<!\[CDATA\[[^<]*)|&(?!#?\w+;)")


class Sitemap(NamedTuple):
    """The URLs that one file lists."""

    pages: list[str]
    sitemaps: list[str]


def is_sitemap(head: bytes) -> bool:
    return bool(_ROOT.match(head))


def read(data: bytes) -> Sitemap:
    """An XML sitemap, or a text with a URL on each line. Anything else lists nothing."""
    if not is_sitemap(data):
        lines = data.decode("utf-8-sig", "replace").split()
        return Sitemap(lines if all(line.startswith("http") for line in lines) else [], [])
    handler = _Locations()
    data = _BARE_AMPERSAND.sub(lambda found: found[1] or b"&amp;", data)  # a common slip
    "".join(xml.parse([data], handler, None))
    return handler.sitemap


class _Locations(xml.TextHandler):
    """Gathers each `loc` of a page or a sitemap, and not those of images and videos."""

    def __init__(self) -> None:
        super().__init__()
        self.sitemap = Sitemap([], [])
        self._open: list[str] = []
        self._text: list[str] = []

    def start(self, name: str, attributes: dict[str, str]) -> None:
        self._open.append(name)
        self._text = []

    def data(self, text: str) -> None:
        self._text.append(text)

    def end(self, name: str) -> None:
        if self._open.pop() == "loc" and len(self._open) == 2:
            listed = self.sitemap.sitemaps if self._open[1] == "sitemap" else self.sitemap.pages
            listed.append("".join(self._text).strip())
