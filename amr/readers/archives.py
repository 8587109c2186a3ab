"""`.warc()`: the documents in a web archive."""

from __future__ import annotations

from collections.abc import Iterator

from amr.common.checks import too_large
from amr.engine.task.chunks import Chunk, Origin
from amr.engine.task.task import Task
from amr.errors import InputError, UsageError
from amr.formats import warc
from amr.formats.framing import Layout
from amr.readers import pieces
from amr.readers.base import Load, TextReader
from amr.readers.pieces import Text
from amr.readers.unread import OnGuess, Reading, Unread
from amr.redaction import redact, without_credentials
from amr.report import brief
from amr.storage import compression
from amr.storage.blobs import InMemory

MEMBERS = "members"
"""The topic of notes on how many more documents than inputs there were."""


class Warc(TextReader):
    """Yields a `Document` for each successful response in an archive."""

    verb = "warc"
    preload = ("fastwarc.warc",)

    def identity(self) -> object:
        return "Warc"

    def converts(self, document: Unread) -> bool:
        return True

    def stream(self, document: Unread, on_guess: OnGuess) -> Iterator[bytes]:
        return document.blocks()

    def layout(self, head: bytes, document: Unread) -> Layout:
        if document.found and head and not head.lstrip().startswith(b"WARC/"):
            raise document.passed_over("other file (it is no WARC archive)")
        return warc.Records()

    def read(self, piece: object, origin: Origin, task: Task) -> Iterator[Chunk]:
        for member, place in members(piece, origin, task):
            yield from Load().read_or_fail(member, place, task)


def members(piece: object, origin: Origin, task: Task) -> Iterator[tuple[Unread, Origin]]:
    """The documents in an archive, or in a piece of one. A position is a record's number."""
    if not isinstance(piece, Unread | Text):
        raise UsageError(f"warc() takes documents, not {brief(piece)}")
    for text in (
        [piece] if isinstance(piece, Text) else pieces.texts(piece, Warc(), lambda codec: None)
    ):
        if text.data and text.first_line() == 1:
            task.note(origin, MEMBERS, amount=-1)
        for index, found in warc.responses(text.data):
            place = origin[0], text.first_line() + index
            try:
                if isinstance(found, InputError):
                    raise found
                member = _member(found, text.reading)
            except InputError as error:
                task.fail(place, error)
            else:
                yield member, place


def _member(found: warc.Archived, reading: Reading) -> Unread:
    codings = compression.kinds_of_coding(found.coding)
    body, size = [], 0
    try:
        for block in compression.decoded([found.body], codings):
            body.append(block)
            if (size := size + len(block)) > max(reading.max_bytes, len(found.body)):
                raise too_large(reading.max_bytes)
    except InputError as error:
        # Some archivers decode the body, and leave the header.
        if (
            body
            or not isinstance(error, compression.DamagedError)
            or compression.kind_of(found.body)
        ):
            raise InputError(f"{redact(found.url)}: {error}") from None
        body = [found.body]
    url, blob = without_credentials(found.url), InMemory(b"".join(body))
    return Unread(url, blob, None, True, found.content_type, url, reading, is_member=True)
