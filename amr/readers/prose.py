"""The prose in any document, for counting and indexing: without markup, keys or other columns."""

from __future__ import annotations

from collections.abc import Iterator
from importlib.util import find_spec

from amr.engine.task.chunks import Chunk, Origin
from amr.engine.task.task import Task
from amr.errors import InputError, how_to_install
from amr.formats import warc
from amr.formats.framing import Layout
from amr.readers.archives import MEMBERS, members
from amr.readers.base import TextReader
from amr.readers.pieces import Text
from amr.readers.unread import OnGuess, Unread

PROSE_RULE = 2
"""In checkpoint keys. Under rule 1, the markup of XML and JSON was words."""


class ProseReader(TextReader):
    """Reads the text of pages, XML and PDFs, the strings of JSON, and an archive's documents."""

    reads_pages = True

    @property
    def prose_layout(self) -> Layout:
        """Where plain text may be cut."""
        raise NotImplementedError

    def converts(self, document: Unread) -> bool:
        return document.kind in ("xml", "warc")

    def stream(self, document: Unread, on_guess: OnGuess) -> Iterator[bytes]:
        if document.kind == "warc":
            return document.blocks()
        if document.kind == "xml":
            from amr.formats import xml

            return xml.text_of(document.text(on_guess))
        return document.text(on_guess)

    def layout(self, head: bytes, document: Unread) -> Layout:
        if document.kind == "warc":
            _need_fastwarc(document)
            return warc.Records()
        if document.kind != "json" and not document.reading.field:
            return self.prose_layout
        _refuse_unless_records(document)
        from amr.readers import values  # msgspec takes time to import

        return values.layout(head, document)

    def read(self, piece: object, origin: Origin, task: Task) -> Iterator[Chunk]:
        if isinstance(piece, Unread):
            piece = piece.identified()
        elif isinstance(piece, Text) and not piece.data:
            return
        is_archive = isinstance(piece, Unread) and piece.kind == "warc"
        if not (is_archive or isinstance(getattr(piece, "layout", None), warc.Records)):
            if isinstance(piece, Unread):
                _refuse_unless_records(piece)
            yield from self.read_document(piece, origin, task)
            if isinstance(piece, Unread) and piece.is_member:
                task.note(origin, MEMBERS)
            return
        if isinstance(piece, Unread):
            _need_fastwarc(piece)
        for member, place in members(piece, origin, task):
            if member.identified().kind == "warc":
                task.fail(place, member.passed_over("nested archive"))
                continue
            yield from self.read_or_fail(member, place, task)

    def read_document(self, piece: object, origin: Origin, task: Task) -> Iterator[Chunk]:
        """Read what is no archive."""
        return super().read(piece, origin, task)

    def texts(self, piece: object, origin: Origin, task: Task) -> Iterator[Text]:
        for text in super().texts(piece, origin, task):
            if text.layout.has_fields:
                from amr.readers import values

                text = text._replace(data=values.prose(text, origin, task))
            yield text


def _refuse_unless_records(document: Unread) -> None:
    """With a field to pick, a document must be JSON or a table. A named text may be a table."""
    is_records = document.kind in ("json", "table") or (
        document.kind == "text" and not document.found
    )
    if document.reading.field and not is_records:
        raise _unread(document, "other file (--field reads JSON and tables)")


def _need_fastwarc(document: Unread) -> None:
    if not find_spec("fastwarc"):
        raise _unread(document, f"WARC file ({how_to_install('reading it', 'warc')})")


def _unread(document: Unread, reason: str) -> InputError:
    return document.passed_over(reason) if document.found else InputError(reason)
