"""What `amr.urls` and `amr.files` yield."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from amr.checks import MIB
from amr.errors import BinaryInputError, SkippedInputError, UsageError
from amr.formats import decoding, html
from amr.sources import compression
from amr.sources.blobs import Blob, InMemory


class Raw(NamedTuple):
    """A document that has not been read yet."""

    location: str
    blob: Blob
    encoding: str | None = None
    found: bool = False
    content_type: str = ""
    url: str | None = None

    @property
    def name(self) -> str:
        """The path, whose suffix may tell the format."""
        return self.url.partition("?")[0].partition("#")[0] if self.url else self.location

    @property
    def is_html(self) -> bool:
        return decoding.is_html(self.name, self.content_type)

    def blocks(self) -> Generator[bytes]:
        """Decompressed. The first holds at least `decoding.HEAD` bytes, if there are so many."""
        if isinstance(self.blob, InMemory) and not compression.kind_of(self.blob.data):
            yield self.blob.data
            return
        with self.blob.open() as file:
            step = min(max(self.blob.size, decoding.HEAD), MIB) if self.blob.size >= 0 else MIB
            blocks = compression.unpacked(iter(lambda: file.read(step), b""))
            head = b""
            for block in blocks:
                if len(head := head + block) >= decoding.HEAD:
                    break
            yield head
            yield from blocks

    def page(self, on_guess: Callable[[str], None]) -> bytes:
        """HTML source, as UTF-8."""
        data = b"".join(self.blocks())
        try:
            return decoding.page_to_utf8(data, self.content_type, self.encoding, self.url, on_guess)
        except BinaryInputError as error:
            raise SkippedInputError(*error.args) if self.found else error from None

    def sniff(self, head: bytes) -> tuple[str | None, int]:
        """The declared codec and the length of the byte order mark. Refuses binary data."""
        codec, mark = decoding.declared(head, self.content_type, self.encoding)
        try:
            decoding.refuse_binary(head, self.content_type, codec)
        except BinaryInputError as error:
            raise SkippedInputError(*error.args) if self.found else error from None
        return codec, mark

    def text(self, on_guess: Callable[[str], None]) -> Iterator[bytes]:
        """Plain text, as blocks of UTF-8 that may end anywhere."""
        blocks = self.blocks()
        head = next(blocks)
        codec, mark = self.sniff(head)
        try:
            yield from decoding.text_to_utf8(chain([head[mark:]], blocks), codec, on_guess)
        finally:
            blocks.close()


class Document:
    """One file or page, whole."""

    def __init__(self, location: str, data: bytes | str, content_type: str = "") -> None:
        """The suffix of `location`, or `content_type`, says whether it is HTML."""
        encoding = "utf-8" if isinstance(data, str) else None
        data = data.encode(errors="replace") if isinstance(data, str) else data
        self.location = location
        """Its path or URL, without credentials."""
        self.data = data
        """Its bytes, decompressed."""
        self._raw = Raw(location, InMemory(data), encoding, content_type=content_type)

    @classmethod
    def _load(cls, raw: Raw) -> Document:
        document = cls(raw.location, b"".join(raw.blocks()))
        document._raw = raw._replace(blob=document._raw.blob)
        return document

    @cached_property
    def text(self) -> str:
        """Decoded; for HTML, the page's title and body text. Binary data raises `InputError`."""
        if self._raw.is_html:
            return html.page_text(self._raw.page(_ignore).decode(errors="replace"))
        return b"".join(self._raw.text(_ignore)).decode(errors="replace")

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


def _ignore(codec: str) -> None:
    pass
