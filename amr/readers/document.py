"""What `amr.urls` and `amr.files` yield."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, NoReturn

from amr.engine.task.counters import note_undecodable
from amr.errors import UsageError
from amr.formats import decoding, html, kinds
from amr.readers.unread import Parsed, Unread
from amr.storage.blobs import InMemory


class Document:
    """One file or page, whole. `amr.urls` and `amr.files` yield these.

    To make one, give its bytes or text. `content_type`, else the suffix of `location`, else how
    it starts, says whether it is HTML.

    >>> page = amr.Document("hello.html", "<p>Hello, <b>world</b>")
    >>> page.location, page.text
    ('hello.html', 'Hello, world')
    """

    def __init__(self, location: str, data: bytes | str, content_type: str = "") -> None:
        encoding = "utf-8" if isinstance(data, str) else None
        data = data.encode(errors="replace") if isinstance(data, str) else data
        self.location = location
        """Its path or URL, without credentials."""
        self.data = data
        """Its bytes, decompressed."""
        self._unread = Unread(location, InMemory(data), encoding, content_type=content_type)

    @property
    def text(self) -> str:
        """Decoded: a page's title and body, or what the source selects; a PDF's or docx's text.

        Other binary data raises `InputError`.
        """
        page, undecodable, _ = self._parsed
        if undecodable:
            note_undecodable(self._unread.name_in_reports, undecodable, whole=True)
        return page.text

    @property
    def title(self) -> str:
        """A page's title, or "".

        >>> amr.Document("a.html", "<title>Tea</title>").title
        'Tea'
        """
        return self._parsed.page.title if self._is_page() else ""

    @property
    def links(self) -> list[str]:
        """The absolute URLs that the whole page links to, in page order, without fragments.

        >>> amr.Document("https://example.com/a/", "<html><a href=../b#top>b</a>").links
        ['https://example.com/b']
        """
        return list(self._parsed.page.links) if self._is_page() else []

    def _as_key(self) -> object:
        """What a checkpoint knows it by, as the argument of a call."""
        unread = self._unread
        return (
            self.location,
            self.data,
            unread.content_type,
            unread.encoding,
            *unread.reading.selection,
        )

    def _is_page(self) -> bool:
        self._unread = self._unread.identified()
        return self._unread.kind == "html"

    @cached_property
    def _parsed(self) -> Parsed:
        if self._is_page() or self._unread.kind in kinds.BINARY:
            self._unread = self._unread._replace(parsed=(parsed := self._unread.parse(True, True)))
            return parsed
        data = b"".join(self._unread.text(_ignore))
        return Parsed(
            html.Page(data.decode(errors="replace")), decoding.count_undecodable(data), None
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Document) and (self.location, self.data) == (
            other.location,
            other.data,
        )

    if not TYPE_CHECKING:

        def __getitem__(self, key: object) -> NoReturn:
            raise UsageError("this is a whole document; for its records, add .jsonl() or .csv()")

    def __hash__(self) -> int:
        return hash(self.location)

    def __repr__(self) -> str:
        return f"<Document {self.location!r}, {len(self.data):,} bytes>"


def load_document(unread: Unread) -> Document:
    document = Document(unread.location, b"".join(unread.blocks()))
    document._unread = unread._replace(blob=document._unread.blob)
    return document


def as_unread(record: object) -> object:
    """A `Document` as readers take it, and anything else as it is."""
    return record._unread if isinstance(record, Document) else record


def _ignore(codec: str) -> None:
    pass
