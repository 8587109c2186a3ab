"""Any text as UTF-8 bytes. w3lib decides and decodes as a browser does.

Bytes that do not decode stay invalid in the UTF-8, where `count_undecodable` finds them.
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from frostwork.encoding import autodetect_encoding
from w3lib import encoding as browser

from amr.common.checks import KIB
from amr.errors import BinaryInputError, InputError
from amr.formats.framing import Spaced, recut
from amr.text.words import slices

HEAD = 8 * KIB
"""Bytes that tell what a document is."""
_SAMPLE = 64 * KIB
_NOT_ASCII = re.compile(rb"[\x80-\xff]")
_CONTROLS = bytes([*range(8), *range(14, 26), *range(28, 32)])
_WORKBOOK = re.compile(rb"(?s)\xd0\xcf\x11\xe0|PK\x03\x04.*(?:xl/|opendocument\.spreadsheet)")
_BINARY_TYPE = re.compile(r"(?i)(?:image(?!/svg)|audio|video|font)/|application/(?:pdf|zip)\b")
_XML_DECLARATION = re.compile(rb"<\?xml\s[^>]{0,200}>")
_REFUSED = "replacement"  # the Encoding Standard's name for charsets that must not be read
_CHECKED_AT_ONCE = 128 * KIB


def check_encoding(label: str | None) -> str | None:
    """The codec for a browser's or Python's name of an encoding."""
    if label is None:
        return None
    try:
        if (codec := browser.resolve_encoding(label)) and codec != _REFUSED:
            return codec
        b"x".decode(label, "replace")
        return codecs.lookup(label).name
    except LookupError:
        raise ValueError(f"encoding must be a name such as 'utf-8', not {label!r}") from None


def declared(
    head: bytes, content_type: str, chosen: str | None, html: bool = False
) -> tuple[str | None, int]:
    """The codec, if anything states it, and the length of the byte order mark."""
    codec, mark = browser.read_bom(head[:8])
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32", 0
    if codec:
        return codec, len(mark or b"")
    codec = chosen or browser.http_content_type_encoding(content_type)
    if not (codec or html) and (declaration := _XML_DECLARATION.match(head)):
        codec = browser.html_body_declared_encoding(declaration[0])
    return _readable(codec), 0


def _readable(codec: str | None) -> str | None:
    if codec == _REFUSED:
        raise InputError(
            "its charset is one that browsers refuse, such as ISO-2022-KR or HZ; "
            "name it as the encoding to read it"
        )
    return codec


def is_cuttable(codec: str | None) -> bool:
    """Whether a white space byte is always white space, and leaves no state behind."""
    return not (codec or "").startswith(("utf-16", "utf-32", "utf-7", "iso2022", "hz"))


def refuse_binary(head: bytes, content_type: str, codec: str | None, html: bool = False) -> None:
    """Raise `BinaryInputError` if these first bytes, or the content type, are not those of text."""
    head = head[:HEAD] if is_cuttable(codec) else to_utf8(head[:HEAD], codec)
    controls = len(head) - len(head.translate(None, _CONTROLS))
    nul = b"\0" in head and not html  # a browser reads past a stray NUL
    if nul or controls > 4 + len(head) // 20 or head.startswith(b"%PDF-"):
        utf16 = head.count(0) > len(head) // 4 and b"\0\0" not in head
        hint = " (if it is UTF-16 with no byte order mark, set the encoding)" if utf16 else ""
        hint = " (a spreadsheet? save it as CSV)" if _WORKBOOK.match(head) else hint
        raise BinaryInputError(f"binary data, not text{hint}")
    if _BINARY_TYPE.match(content_type):
        raise BinaryInputError(f"binary data, not text ({content_type})")


def to_utf8(data: bytes, codec: str | None) -> bytes:
    if codec in (None, "utf-8"):
        return data
    text, places = _decode(data, codec)
    return _encode_marks(text.replace("\ufffd", _MARK) if places else text)


def count_undecodable(data: bytes) -> int:
    """The places where these bytes are not UTF-8."""
    if data.isascii():
        return 0
    # frostwork validates far faster than Python decodes. In slices, since it is slow to refuse.
    pieces = (piece + b"\n" for piece in slices(data, _CHECKED_AT_ONCE) if not piece.isascii())
    if all(autodetect_encoding(piece) == "UTF-8" for piece in pieces):
        return 0
    return _decode(data, "utf-8")[1]


def _decode(data: bytes, codec: str) -> tuple[str, int]:
    """The text, and how many replacement characters were not in it already."""
    text = browser.to_unicode(data, codec)
    if "\ufffd" not in text:
        return text, 0
    written = "\ufffd".encode(codec, "ignore") if codec.startswith(("utf", "gb")) else b""
    return text, max(0, text.count("\ufffd") - (data.count(written) if written else 0))


_MARK = "\udcff"
codecs.register_error("amr-mark", lambda error: (_MARK, error.end))


def _encode_marks(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:  # UTF-7 can hold half a surrogate pair
        return text.encode(errors="surrogatepass")


def decode_page(
    data: bytes,
    content_type: str,
    chosen: str | None,
    url: str | None,
    on_guess: Callable[[str], None],
) -> tuple[str, int]:
    """HTML source, and the number of places where it did not decode."""
    codec, mark = declared(data, content_type, chosen, html=True)
    refuse_binary(data, content_type, codec, html=True)
    if not codec:
        _readable(codec := browser.html_encoding(None, data, url=url))
        if codec != "utf-8" and not browser.html_body_declared_encoding(data):
            on_guess(codec)
    return _decode(data[mark:], codec)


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
    """Decode blocks of plain text. If `codec` is None it is guessed, and `on_guess` is told."""
    if codec == "utf-8":
        yield from blocks
        return
    if codec and not is_cuttable(codec):
        yield from (_encode_marks(text) for text in codecs.iterdecode(blocks, codec, "amr-mark"))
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
