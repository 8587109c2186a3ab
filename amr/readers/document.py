"""What `amr.urls` and `amr.files` yield."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from amr.common.checks import MIB
from amr.engine.task.counters import note_undecodable
from amr.errors import BinaryInputError, SkippedInputError, UsageError
from amr.formats import decoding, html
from amr.formats.framing import split_head
from amr.storage import compression
from amr.storage.blobs import Blob, InMemory
from amr.storage.http.redaction import redact

OnGuess = Callable[[str], None]
"""Told the codec, when an encoding had to be guessed."""


class Unread(NamedTuple):
    """A document that has not been read yet."""

    location: str
    blob: Blob
    encoding: str | None = None
    found: bool = False
    """In a folder or by a pattern, as opposed to named."""
    content_type: str = ""
    url: str | None = None
    """After redirects."""

    @property
    def name(self) -> str:
        """The path, whose suffix may tell the format."""
        return self.url.partition("?")[0].partition("#")[0] if self.url else self.location

    @property
    def name_in_reports(self) -> str:
        return redact(self.location) if self.url else self.location

    @property
    def is_html(self) -> bool:
        return decoding.is_html(self.name, self.content_type)

    def blocks(self) -> Generator[bytes]:
        """Decompressed. The first holds at least `decoding.HEAD` bytes, if there are so many."""
        size = self.blob.size
        if isinstance(self.blob, InMemory) and not compression.kind_of(self.blob.data):
            yield self.blob.data
            return
        with self.blob.open() as file:
            first = file.read(min(max(size + 1, decoding.HEAD), MIB) if size >= 0 else MIB)
            if len(first) == size < MIB and not compression.kind_of(first):
                yield first
                return
            blocks = compression.unpacked(chain([first], iter(lambda: file.read(MIB), b"")))
            head, blocks = split_head(blocks, decoding.HEAD)
            yield head
            yield from blocks

    def page_text(self, on_guess: OnGuess, paragraphs: bool = True) -> tuple[str, int]:
        """An HTML page's text, and the number of places where its bytes did not decode."""
        data = b"".join(self.blocks())
        try:
            source, places = decoding.decode_page(
                data, self.content_type, self.encoding, self.url, on_guess
            )
        except BinaryInputError as error:
            raise SkippedInputError(*error.args) if self.found else error from None
        is_xhtml = decoding.is_xhtml(self.name, self.content_type)
        return html.page_text(source, is_xhtml, paragraphs), places

    def sniff(self, head: bytes) -> tuple[str | None, int]:
        """The declared codec and the length of the byte order mark. Refuses binary data."""
        codec, mark = decoding.declared(head, self.content_type, self.encoding)
        try:
            decoding.refuse_binary(head, self.content_type, codec)
        except BinaryInputError as error:
            raise SkippedInputError(*error.args) if self.found else error from None
        return codec, mark

    def text(self, on_guess: OnGuess) -> Iterator[bytes]:
        """Plain text, as blocks of UTF-8 that may end anywhere."""
        blocks = self.blocks()
        head = next(blocks)
        codec, mark = self.sniff(head)
        try:
            yield from decoding.text_to_utf8(chain([head[mark:]], blocks), codec, on_guess)
        finally:
            blocks.close()


class Document:
    """One file or page, whole. `amr.urls` and `amr.files` yield these.

    To make one, give its bytes or text. `content_type`, or else the suffix of `location`, says
    whether it is HTML.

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
        """Decoded; for HTML, the page's title and body text. Binary data raises `InputError`."""
        text, undecodable = self._decoded
        if undecodable:
            note_undecodable(self._unread.name_in_reports, undecodable, whole=True)
        return text

    @cached_property
    def _decoded(self) -> tuple[str, int]:
        if self._unread.is_html:
            return self._unread.page_text(_ignore)
        data = b"".join(self._unread.text(_ignore))
        return data.decode(errors="replace"), decoding.count_undecodable(data)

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
