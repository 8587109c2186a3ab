"""Any text as UTF-8 bytes. w3lib decides and decodes as a browser does."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from w3lib import encoding as browser

from amr.checks import KIB
from amr.errors import BinaryInputError
from amr.formats.framing import Spaced, recut

HEAD = 8 * KIB
"""Bytes that tell what a document is."""
_SAMPLE = 64 * KIB
_NOT_ASCII = re.compile(rb"[\x80-\xff]")
_CONTROLS = bytes([*range(8), *range(14, 26), *range(28, 32)])
_BINARY_TYPE = re.compile(r"(?i)(?:image(?!/svg)|audio|video|font)/|application/(?:pdf|zip)\b")
_HTML_TYPE = re.compile(r"(?i)\s*(?:text/html|application/xhtml\+xml)")
_VAGUE_TYPE = re.compile(r"(?i)\s*(?:$|\w+/octet-stream|application/(?:x-)?(?:gzip|bzip2|xz|zstd))")
_PAGE_START = re.compile(rb"(?i)(?:\xef\xbb\xbf)?\s*(?:<\?xml[^>]*>\s*)?<(?:!doctype )?html[\s>]")
_HTML_NAME = re.compile(r"(?i)\.(?:x?html?|shtml)(?:\.(?:gz|bz2|xz|zst))?$")


def check_encoding(label: str | None) -> str | None:
    """The codec for a browser's or Python's name of an encoding."""
    if label is None:
        return None
    try:
        if not (codec := browser.resolve_encoding(label)):
            b"x".decode(label, "replace")
        return codec or codecs.lookup(label).name
    except LookupError:
        raise ValueError(f"encoding must be a name such as 'utf-8', not {label!r}") from None


def is_html(name: str, content_type: str) -> bool:
    if _HTML_TYPE.match(content_type):
        return True
    return bool(_VAGUE_TYPE.match(content_type) and _HTML_NAME.search(name))


def sniffed_type(head: bytes) -> str:
    """For a stream, which has neither a name nor a content type."""
    return "text/html" if _PAGE_START.match(head) else ""


def declared(head: bytes, content_type: str, chosen: str | None) -> tuple[str | None, int]:
    """The codec, if anything states it, and the length of the byte order mark."""
    codec, mark = browser.read_bom(head[:8])
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32", 0
    if codec:
        return codec, len(mark or b"")
    return chosen or browser.http_content_type_encoding(content_type), 0


def is_cuttable(codec: str | None) -> bool:
    """Whether a white space byte is always white space, and leaves no state behind."""
    return not (codec or "").startswith(("utf-16", "utf-32", "utf-7", "iso2022", "hz", "repl"))


def refuse_binary(head: bytes, content_type: str, codec: str | None, html: bool = False) -> None:
    head = head[:HEAD] if is_cuttable(codec) else to_utf8(head[:HEAD], codec)
    controls = len(head) - len(head.translate(None, _CONTROLS))
    nul = b"\0" in head and not html  # a browser reads past a stray NUL
    if nul or controls > 4 + len(head) // 20 or head.startswith(b"%PDF-"):
        utf16 = head.count(0) > len(head) // 4 and b"\0\0" not in head
        hint = " (if it is UTF-16 with no byte order mark, set the encoding)" if utf16 else ""
        raise BinaryInputError(f"binary data, not text{hint}")
    if _BINARY_TYPE.match(content_type):
        raise BinaryInputError(f"binary data, not text ({content_type})")


def to_utf8(data: bytes, codec: str | None) -> bytes:
    """Invalid UTF-8 is left as it is, for whoever decodes it to replace."""
    if codec in (None, "utf-8"):
        return data
    return browser.to_unicode(data, codec).encode(errors="replace")


def page_to_utf8(
    data: bytes,
    content_type: str,
    chosen: str | None,
    url: str | None,
    on_guess: Callable[[str], None],
) -> bytes:
    codec, mark = declared(data, content_type, chosen)
    refuse_binary(data, content_type, codec, html=True)
    if not codec:
        codec = browser.html_encoding(None, data, url=url)
        if codec != "utf-8" and not browser.html_body_declared_encoding(data):
            on_guess(codec)
    return to_utf8(data[mark:], codec)


def guess(blocks: Iterable[bytes]) -> str:
    """The codec of undeclared text, judged where it first leaves ASCII. Blocks end in spaces."""
    sample = b""
    for block in blocks:
        if sample:
            sample += block[: _SAMPLE + 1]
        elif not block.isascii() and (match := _NOT_ASCII.search(block)):
            start = Spaced().last_cut(block[: match.start()])
            sample = block[max(start, match.start() - 64) :][: _SAMPLE + 1]
        if len(sample) > _SAMPLE:
            sample = sample[:_SAMPLE]
            sample = re.sub(rb"[\xc0-\xff][\x80-\xbf]{0,2}\Z", b"", sample)  # perhaps cut in two
            break
    # In plain text, a quoted <meta charset> declares nothing.
    return browser.html_encoding(None, sample.replace(b"<", b" "))


def text_to_utf8(
    blocks: Iterable[bytes], codec: str | None, on_guess: Callable[[str], None]
) -> Iterator[bytes]:
    if codec == "utf-8":
        yield from blocks
        return
    if codec and not is_cuttable(codec):
        yield from (text.encode() for text in codecs.iterdecode(blocks, codec, "replace"))
        return
    rest = recut(blocks, Spaced().last_cut)
    for block in rest:
        if codec is None and not block.isascii():
            seen = [block]
            codec = guess(chain([block], (seen.append(later) or later for later in rest)))  # type: ignore[func-returns-value]
            if codec != "utf-8":
                on_guess(codec)
            block = b"".join(seen)
        yield to_utf8(block, codec)
