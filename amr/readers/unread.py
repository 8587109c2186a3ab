"""A document before it is read: where its bytes are, and how they become text."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple, cast

from amr.common.checks import MIB
from amr.errors import BinaryInputError, SkippedInputError
from amr.formats import decoding, html, kinds
from amr.formats.framing import split_head
from amr.redaction import redact
from amr.storage import compression
from amr.storage.blobs import UNKNOWN, Blob, InMemory, StandardInput

MAX_BYTES = 64 * MIB

OnGuess = Callable[[str], None]
"""Told the codec, when an encoding had to be guessed."""


class Reading(NamedTuple):
    """A source's options for what its documents' text is."""

    selection: html.Selection = html.Selection()
    field: str | None = None
    """The one field or column of records that holds words."""
    max_bytes: int = MAX_BYTES

    def identity(self) -> list[object]:
        """Only what is in use, so that other keys stay as they were."""
        chosen = (*self.selection, self.field)
        return [self.max_bytes, *[chosen] * any(chosen)]


class Parsed(NamedTuple):
    """A page, with what decoding it showed."""

    page: html.Page
    undecodable: int
    guessed_encoding: str | None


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
    reading: Reading = Reading()
    kind: kinds.Kind | None = None
    """Known once it has been `identified`."""
    parsed: Parsed | None = None
    """Kept if a page had to be parsed early, so that it is parsed only once."""
    is_member: bool = False
    """Whether it came out of an archive, and so is not an input itself."""

    @property
    def name(self) -> str:
        """The path, whose suffix may tell the format."""
        return self.url.partition("?")[0].partition("#")[0] if self.url else self.location

    @property
    def name_in_reports(self) -> str:
        return redact(self.location) if self.url else self.location

    @property
    def likely_kind(self) -> kinds.Kind | None:
        """Its kind, if that is known without reading."""
        return self.kind or kinds.by_label(self.name, self.content_type)

    def identified(self) -> Unread:
        """The document with its `kind`, for which its first bytes may have to be read."""
        if kind := self.likely_kind:
            return self._replace(kind=kind)
        if self.blob.size != UNKNOWN:
            with closing(self.blocks()) as blocks:
                return self._replace(kind=kinds.by_content(next(blocks)[: decoding.HEAD]))
        pipe = cast(io.BufferedReader, self.blob.open())
        head = pipe.peek()
        with suppress(compression.DamagedError):
            head = next(compression.unpacked([head]), b"")
        kind = kinds.by_content(head[: decoding.HEAD])
        return self._replace(blob=StandardInput(UNKNOWN, pipe), kind=kind)

    def in_memory(self) -> Unread:
        """The document with its bytes read, for a worker that could not open it, or not soon."""
        with self.blob.open() as file:
            return self._replace(blob=InMemory(file.read()))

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

    def parse(
        self, paragraphs: bool = True, with_links: bool = False, with_title: bool = False
    ) -> Parsed:
        """Read an HTML page, or extract the text of a kind that is binary."""
        if self.parsed:
            return self.parsed
        data, guesses = b"".join(self.blocks()), list[str]()
        with self._skipping_binary():
            if self.kind in kinds.BINARY:
                return Parsed(html.Page(_extract(self.kind, data, self.reading.max_bytes)), 0, None)
            source, places = decoding.decode_page(
                data, self.content_type, self.encoding, self.url, guesses.append
            )
        is_xhtml = kinds.is_xhtml(self.name, self.content_type)
        url = self._address() if with_links else None
        page = html.read_page(source, is_xhtml, paragraphs, self.reading.selection, url, with_title)
        return Parsed(page, places, guesses[0] if guesses else None)

    def _address(self) -> str:
        """The URL that its links are relative to."""
        from amr.formats.links import canonical

        location = self.url or self.location
        return canonical(location) or Path(os.path.abspath(location)).as_uri()

    def sniff(self, head: bytes) -> tuple[str | None, int]:
        """The declared codec and the length of the byte order mark. Refuses binary data."""
        codec, mark = decoding.declared(head, self.content_type, self.encoding)
        with self._skipping_binary():
            decoding.refuse_binary(head, self.content_type, codec)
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

    def passed_over(self, reason: str) -> SkippedInputError:
        return SkippedInputError(reason, self.name_in_reports if self.is_member else None)

    @contextmanager
    def _skipping_binary(self) -> Iterator[None]:
        try:
            yield
        except BinaryInputError as error:
            if not self.found:
                raise
            reason = str(error)
            raise self.passed_over(
                "binary file" if reason.startswith("binary") else reason
            ) from None


def _extract(kind: kinds.Kind | None, data: bytes, max_bytes: int) -> str:
    from amr.formats import pdf, zipped

    if kind == "pdf":
        return pdf.text_of(data)
    return (zipped.docx_text if kind == "docx" else zipped.epub_text)(data, max_bytes)
