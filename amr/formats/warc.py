"""Web archives (WARC), and the text that Common Crawl extracts from them (WET)."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from amr.errors import InputError, missing_extra
from amr.formats.framing import Layout

_START = re.compile(rb"[\r\n]*+(WARC/|W?A?R?C?\Z)")
_LENGTH = re.compile(rb"(?i)\ncontent-length:[ \t]*(\d{1,18})")
_LONGEST_HEADER = 1 << 20


class Records(Layout):
    """Cuts between an archive's records, each of which states its length."""

    def last_cut(self, data: bytes) -> int:
        cut = max(_ends(data), default=0)
        if not cut and not _may_be_a_record(data):
            raise _damaged()
        return cut

    def count(self, data: bytes) -> int:
        return sum(1 for _ in _ends(data))


def _ends(data: bytes) -> Iterator[int]:
    """Where each whole record ends, up to the first that is cut short or damaged."""
    at = 0
    while (start := _START.match(data, at)) and start[1] == b"WARC/":
        body = data.find(b"\r\n\r\n", start.end(), start.end() + _LONGEST_HEADER) + 4
        length = _LENGTH.search(data, start.end(), body)
        if not length or (at := body + int(length[1])) > len(data):
            return
        yield at


def _may_be_a_record(data: bytes) -> bool:
    head, is_whole, _ = data[:_LONGEST_HEADER].lstrip(b"\r\n").partition(b"\r\n\r\n")
    is_sound = _LENGTH.search(head) if is_whole else len(data) < _LONGEST_HEADER
    return bool(_START.match(data) and is_sound)


def _damaged() -> InputError:
    return InputError("not a WARC record: the archive is damaged, or is no archive")


class Archived(NamedTuple):
    """A successful response, or the text of one."""

    url: str
    content_type: str
    coding: str
    """Its Content-Encoding, which `body` still has."""
    body: bytes


def check_installed() -> None:
    from importlib.util import find_spec

    if not find_spec("fastwarc"):
        raise missing_extra("reading WARC files", "warc")


def responses(data: bytes) -> Iterator[tuple[int, Archived | InputError]]:
    """What these records hold, each with its index among them."""
    start = 0
    for index, end in enumerate(_ends(data)):
        try:
            if archived := _response(data, start):
                yield index, archived
        except (OSError, ValueError) as error:
            yield index, InputError(f"malformed WARC record: {error}")
        start = end
    if rest := data[start:].strip():
        raise InputError("the archive is cut short") if _may_be_a_record(rest) else _damaged()


def _response(data: bytes, start: int) -> Archived | None:
    from fastwarc.warc import WarcRecord, WarcRecordType

    stream = io.BytesIO(data)
    stream.seek(data.index(b"WARC/", start))
    record = WarcRecord.from_reader(stream)
    url = (record.headers.get("WARC-Target-URI") or "").strip("<>")
    if record.record_type == WarcRecordType.response and record.is_http:
        record.parse_http(auto_decode="transfer")
        headers = record.http_headers
        if not 200 <= (status := headers.status_code or 0) < 300 or status == 206:
            return None
        kind, coding = (headers.get(name) or "" for name in ("Content-Type", "Content-Encoding"))
        return Archived(url, kind, coding, record.reader.read())
    is_page = record.record_type == WarcRecordType.resource and url.startswith("http")
    if is_page or record.record_type == WarcRecordType.conversion:
        kind = record.headers.get("Content-Type") or ""
        return Archived(
            url, kind if is_page else f"{kind}; charset=utf-8", "", record.reader.read()
        )
    return None
