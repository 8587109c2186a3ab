"""What kind of document something is: by its content type, else its name, else its first bytes."""

from __future__ import annotations

import codecs
import functools
import re
from typing import Literal

Kind = Literal["text", "html", "xml", "json", "table", "warc", "parquet", "pdf", "docx", "epub"]
BINARY: tuple[Kind, ...] = ("pdf", "docx", "epub")
"""The kinds whose text has to be extracted."""

_SUFFIXES: dict[Kind, str] = {
    "html": "html htm xhtml xhtm xht shtml",
    "xml": "xml rss atom rdf svg",
    "json": "json jsonl ndjson",
    "table": "csv tsv",
    "warc": "warc wet",
    "parquet": "parquet",
    "pdf": "pdf",
    "docx": "docx",
    "epub": "epub",
    "text": "txt text md markdown rst log py js css",
}
_BY_SUFFIX = {suffix: kind for kind, listed in _SUFFIXES.items() for suffix in listed.split()}
_SUFFIX = re.compile(r"(?i)\.(\w+?)(?:\.(?:gz|bz2|xz|zst))?$")
_TYPE = re.compile(
    r"(?i)\s*(?:(?P<html>text/html|application/xhtml\+xml)"
    r"|(?P<docx>application/vnd\.openxmlformats-officedocument\.wordprocessingml\.document)"
    r"|(?P<epub>application/epub\+zip)|(?P<pdf>application/(?:x-)?pdf)|(?P<warc>application/warc)"
    r"|(?P<xml>\w+/(?:[\w.-]+\+)?xml)|(?P<json>\w+/(?:[\w.-]+\+|x-)?(?:nd)?jsonl?)"
    r"|(?P<table>text/(?:csv|tab-separated-values)))\s*(?:[;,]|$)"
)
_VAGUE_TYPE = re.compile(
    r"(?i)\s*(?:$|\w+/octet-stream|application/(?:x-)?(?:gzip|bzip2|xz|zstd|download))"
)
_START = re.compile(
    rb"(?is)(?P<pdf>%PDF-)|(?P<warc>WARC/\d)|(?P<parquet>PAR1\x15)"
    rb"|PK\x03\x04(?:.{26}(?P<epub>mimetypeapplication/epub)"
    rb"|(?=.*\[Content_Types\]).*?(?P<docx>word/))"
    rb"|(?:\xef\xbb\xbf|\s)*+(?:(?:<\?xml[^>]*+>\s*+|<!--(?>.*?-->)\s*+)*+"
    rb"(?P<html><(?:!doctype\s+html|html|head|body|meta|script|style)[\s>])"
    rb"|(?P<xml><\?xml\s|<(?:rss|feed)\s+(?:version|xmlns))"
    rb'|(?P<json>(?:\[\s*+)?\{\s*+"[^"\n]*+"\s*+:))'
)


def by_label(name: str, content_type: str) -> Kind | None:
    """None if neither tells."""
    stated = _by_type(content_type)
    if stated not in (None, "text"):
        return stated
    suffix = _SUFFIX.search(name[-20:])
    named = _BY_SUFFIX.get(suffix[1].lower()) if suffix else None
    # A server that says "plain text" of a page is showing its source.
    return stated if stated and named in (None, "html") else named


@functools.lru_cache(256)
def _by_type(content_type: str) -> Kind | None:
    if match := _TYPE.match(content_type):
        return match.lastgroup  # type: ignore[return-value]
    return None if is_vague(content_type) else "text"


def is_vague(content_type: str) -> bool:
    return bool(_VAGUE_TYPE.match(content_type))


def by_content(head: bytes) -> Kind:
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        head = head.decode("utf-16", "replace").encode()
    match = _START.match(head)
    return match.lastgroup if match else "text"  # type: ignore[return-value]


def is_xhtml(name: str, content_type: str) -> bool:
    if _by_type(content_type) == "html":
        return "xhtml+xml" in content_type.lower()
    suffix = _SUFFIX.search(name[-20:])
    return bool(suffix and suffix[1].lower().startswith("xht"))
