"""Readers: steps that take documents, or pieces of them, and yield records."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import ClassVar, NamedTuple

from amr.engine.task.chunks import Chunk, Origin
from amr.engine.task.counters import note_undecodable
from amr.engine.task.order import Span
from amr.engine.task.parts import Part
from amr.engine.task.task import Task
from amr.errors import InputError, SkippedInputError, UsageError
from amr.formats import decoding, framing, kinds
from amr.formats.framing import Layout
from amr.readers import pieces
from amr.readers.document import as_unread, load_document
from amr.readers.pieces import Range, Text
from amr.readers.unread import OnGuess, Parsed, Unread
from amr.report import brief
from amr.storage.blobs import UNKNOWN, InMemory

_WHOLE = ("html", *kinds.BINARY)
FIELDS = "fields"
"""The topic of notes on the field that was asked for, or those that records have in its place."""
MATCHED = "matched"
"""The topic of notes on how many pages each selector matched."""


class Dividing(NamedTuple):
    """What a reader may use while it divides a document."""

    size: Callable[[], int] | None
    """The bytes in a stream's next part. None if a stream should stay whole, where it can."""
    on_guess: OnGuess
    new_path: Callable[[], str] | None = None
    """Names a temporary file that workers can read, if there can be one."""


class Reader:
    """The first step after a source of documents. To add a format, say how to `read` a document,
    and if a large one can go to several workers, how to `divide` it."""

    builtin = True
    verb: ClassVar[str]
    preload: ClassVar[tuple[str, ...]] = ()
    """Modules that a worker may as well import while it waits for its first batch."""

    @property
    def needs_paragraphs(self) -> bool:
        """Whether it matters where a page's paragraphs end."""
        return True

    def divides(self, document: Unread) -> bool:
        return False

    def divide(self, document: Unread, spans: list[Span], how: Dividing) -> Iterator[Part]:
        """Parts that cover these spans of a document, in order. It blocks."""
        raise NotImplementedError

    def read(self, piece: object, origin: Origin, task: Task) -> Iterator[Chunk]:
        """The records of a document, or of one of its parts. An `InputError` fails the input."""
        raise NotImplementedError

    def read_strings(self, strings: Chunk, task: Task) -> Iterator[Chunk]:
        for index, string in enumerate(strings.records):
            document = Unread("", InMemory(string.encode(errors="replace")), "utf-8", kind="text")
            yield from self.read_or_fail(document, strings.locate(index), task)

    def __call__(self, chunks: Iterator[Chunk], task: Task) -> Iterator[Chunk]:
        for chunk in chunks:
            if chunk.records and set(map(type, chunk.records)) == {str}:
                yield from self.read_strings(chunk, task)
                continue
            for index, record in enumerate(chunk.records):
                if isinstance(record, str):
                    yield from self.read_strings(chunk.slice(index, index + 1), task)
                else:
                    yield from self.read_or_fail(as_unread(record), chunk.locate(index), task)

    def read_or_fail(self, piece: object, origin: Origin, task: Task) -> Iterator[Chunk]:
        try:
            yield from self.read(piece, origin, task)
        except (InputError, OSError) as error:
            if not (isinstance(piece, Unread) and piece.is_member):
                task.fail(origin, error, ends_input=True)
            elif isinstance(error, SkippedInputError):
                task.fail(origin, error)
            else:
                task.fail(origin, InputError(f"{piece.name_in_reports}: {error}"))


class Load(Reader):
    """Yields each document whole, for a first step that is not a reader."""

    def identity(self) -> object:
        return "Load"

    def read(self, piece: object, origin: Origin, task: Task) -> Iterator[Chunk]:
        assert isinstance(piece, Unread)
        if piece.reading.selection.selectors:  # to learn whether they match
            piece = piece._replace(blob=InMemory(b"".join(piece.blocks()))).identified()
            if piece.kind == "html":
                piece = piece._replace(parsed=piece.parse(with_links=True))
        note_matches(piece.parsed, origin, task)
        yield Chunk([load_document(piece)], lambda _: origin)


def note_matches(parsed: Parsed | None, origin: Origin, task: Task) -> None:
    for selector in parsed.page.matched if parsed else ():
        task.note(origin, MATCHED, selector)


class TextReader(Reader):
    """For a format of text: say where it may be cut (`layout`), and how to `parse` a piece."""

    reads_pages: ClassVar[bool] = False
    """Whether it reads the text of a page or a PDF, and not its bytes."""

    @property
    def reads_again(self) -> bool:
        """Whether parsing one piece may need the rest of its document."""
        return False

    def converts(self, document: Unread) -> bool:
        """Whether `stream` gives something other than the document's own text."""
        return False

    def stream(self, document: Unread, on_guess: OnGuess) -> Iterator[bytes]:
        return document.text(on_guess)

    def layout(self, head: bytes, document: Unread) -> Layout:
        return framing.Lines()

    def checked(self, layout: Layout) -> Layout:
        """The same layout, unless it raises `InputError` because this reader cannot use it."""
        return layout

    def parse(self, text: Text, origin: Origin, task: Task) -> Iterator[Chunk]:
        raise NotImplementedError

    def divides(self, document: Unread) -> bool:
        return not (self.reads_pages and document.likely_kind in _WHOLE)

    def divide(self, document: Unread, spans: list[Span], how: Dividing) -> Iterator[Part]:
        document = document.identified() if self.reads_pages else document
        if self.divides(document):
            yield from pieces.divide(document, self, spans, how.size, how.on_guess)
        else:
            is_pipe = document.blob.size == UNKNOWN
            yield pieces.whole(int(spans[0][0]), document.in_memory() if is_pipe else document)

    def read(self, piece: object, origin: Origin, task: Task) -> Iterator[Chunk]:
        for text in self.texts(piece, origin, task):
            if text.data:
                yield from self.parse(text, origin, task)

    def texts(self, piece: object, origin: Origin, task: Task) -> Iterator[Text]:
        """Decode a piece, and take note of guesses and of bytes that do not decode."""

        def on_guess(codec: str) -> None:
            document = piece.document if isinstance(piece, Range) else piece
            assert isinstance(document, Unread)
            task.result.guessed_encodings[document.name_in_reports] = codec

        def note(name: str, places: int) -> None:
            note_undecodable(name, places, whole=False)
            task.credit(Chunk((), lambda _: origin))

        found: Iterable[Text]
        if isinstance(piece, Unread) and self.reads_pages:
            piece = piece.identified()
            if piece.kind in _WHOLE:
                page, places, guess = parsed = piece.parse(self.needs_paragraphs)
                note_matches(parsed, origin, task)
                if guess:
                    on_guess(guess)
                if places:
                    note(piece.name_in_reports, places)
                yield Text(page.text.encode(errors="replace"), Layout(), (1).__int__)
                return
        if isinstance(piece, Unread):
            found = pieces.texts(piece, self, on_guess)
        elif isinstance(piece, Range | Text):
            found = [piece.read(on_guess) if isinstance(piece, Range) else piece]
        else:
            raise UsageError(f"{self.verb}() takes documents or strings, not {brief(piece)}")
        for text in found:
            if places := decoding.count_undecodable(text.data):
                note(text.name, places)
            yield text
