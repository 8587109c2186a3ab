"""The text of docx and EPUB files, which are zip archives of XML."""

from __future__ import annotations

import io
import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote

from amr.common.checks import too_large
from amr.errors import BinaryInputError, LineError
from amr.formats import decoding, xml
from amr.formats.html import Selection, read_page

_OFFICE_CONTAINER = b"\xd0\xcf\x11\xe0"
_WORD_NOTES = re.compile(r"word/(?:foot|end)notes\.xml")
_WORD_MARKS = {"tab": " ", "br": "\n", "cr": "\n", "noBreakHyphen": "-", "footnoteReference": " "}


def docx_text(data: bytes, max_bytes: int) -> str:
    """The body and its notes, as they read with tracked changes accepted."""
    if data.startswith(_OFFICE_CONTAINER):
        raise BinaryInputError("encrypted docx file (or an old .doc; save a plain .docx copy)")
    with _opened(data, max_bytes, "docx") as archive:
        relations = archive.elements("_rels/.rels", "Relationship")
        body = [r["Target"].lstrip("/") for r in relations if r["Type"].endswith("/officeDocument")]
        names = [body[0], *filter(_WORD_NOTES.fullmatch, archive.names)]
        return "".join(t for name in names for t in xml.parse([archive.read(name)], _Word(), None))


def epub_text(data: bytes, max_bytes: int) -> str:
    """The bodies of its chapters, in reading order."""
    with _opened(data, max_bytes, "EPUB") as archive:
        package = archive.elements("META-INF/container.xml", "rootfile")[0]["full-path"]
        files = {item["id"]: unquote(item["href"]) for item in archive.elements(package, "item")}
        names = [
            posixpath.normpath(posixpath.join(posixpath.dirname(package), files[entry["idref"]]))
            for entry in archive.elements(package, "itemref")
        ]
        if "META-INF/encryption.xml" in archive.names:  # which may be only for its fonts
            locked = archive.elements("META-INF/encryption.xml", "CipherReference")
            if not {unquote(entry["URI"]) for entry in locked}.isdisjoint(names):
                raise BinaryInputError("encrypted EPUB file (it has DRM)")
        return "\n\n".join(_chapter(archive.read(name)) for name in names)


def _chapter(data: bytes) -> str:
    source, _ = decoding.decode_page(data, "", None, None, lambda codec: None)
    return read_page(source, xhtml=True, selection=Selection(drop=("head",))).text


class _Archive:
    """A zip file's members, of which no more than `max_bytes` may be read in all."""

    def __init__(self, file: zipfile.ZipFile, max_bytes: int) -> None:
        self._file, self._max_bytes, self._room = file, max_bytes, max_bytes
        self.names = file.namelist()

    def read(self, name: str) -> bytes:
        member = self._file.getinfo(name)
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise NotImplementedError("an unusual compression")  # which zipfile would not bound
        self._room -= member.file_size
        if self._room < 0:
            raise too_large(self._max_bytes)
        with self._file.open(member) as file:
            return file.read(member.file_size + 1)

    def elements(self, name: str, tag: str) -> list[dict[str, str]]:
        """The attributes of each such element in a member."""
        handler = _Elements(tag)
        "".join(xml.parse([self.read(name)], handler, None))
        return handler.found


@contextmanager
def _opened(data: bytes, max_bytes: int, kind: str) -> Iterator[_Archive]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as file:
            yield _Archive(file, max_bytes)
    except (
        zipfile.BadZipFile,
        zlib.error,
        LookupError,
        EOFError,
        RuntimeError,
        ValueError,
        LineError,
    ) as error:
        raise BinaryInputError(f"damaged {kind} file ({error})") from None


class _Elements(xml.TextHandler):
    """Gathers the attributes of the elements with one name."""

    def __init__(self, tag: str) -> None:
        super().__init__()
        self._tag = tag
        self.found: list[dict[str, str]] = []

    def start(self, name: str, attributes: dict[str, str]) -> None:
        if name == self._tag:
            self.found.append(attributes)


class _Word(xml.TextHandler):
    """Gathers a Word document's text. A word may be cut into runs anywhere."""

    _in_text, _unread = False, 0

    def start(self, name: str, attributes: dict[str, str]) -> None:
        self._in_text = name == "t"
        self._unread += name in ("Fallback", "moveFrom", "rt")  # copies, and ruby annotations
        self.pieces.append("\n\n" if name == "txbxContent" else _WORD_MARKS.get(name, ""))

    def end(self, name: str) -> None:
        self._in_text = False
        self._unread -= name in ("Fallback", "moveFrom", "rt")
        if name == "p":
            self.pieces.append("\n\n")

    def data(self, text: str) -> None:
        if self._in_text and not self._unread:
            self.pieces.append(text)
