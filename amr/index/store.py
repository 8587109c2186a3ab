"""The index file: one SQLite database. Everything here blocks. See docs/formats.md."""

from __future__ import annotations

import json
import os
import sqlite3
import struct
import threading
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from isal import isal_zlib

from amr.errors import InputError
from amr.text.words import WORD_RULE, Tokenizer

FORMAT_VERSION = 2
POSITION_BITS = 36
"""A place in the index is one integer: a document's id, and in so many bits a position."""
_APPLICATION_ID = b"amrI"
_SCHEMA = f"""
PRAGMA page_size = 16384;
PRAGMA application_id = {int.from_bytes(_APPLICATION_ID)};
PRAGMA user_version = {FORMAT_VERSION};
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
BEGIN;
CREATE TABLE settings (tokenizer TEXT, checksum INTEGER);
CREATE TABLE documents (
    id INTEGER PRIMARY KEY, location BLOB, place INTEGER, length INTEGER, title BLOB
);
CREATE TABLE passages (start INTEGER PRIMARY KEY, stop INTEGER, checksum INTEGER, data BLOB);
CREATE TABLE pages (id INTEGER PRIMARY KEY, low INTEGER, high INTEGER, data BLOB);
"""


class Documents(NamedTuple):
    """Some documents' rows, and those of their passages. Either may go on in the next."""

    rows: list[tuple[int, str, int, int, str]]
    passages: list[tuple[int, int, int, bytes]]


def passage_row(start: int, words: int, data: bytes) -> tuple[int, int, int, bytes]:
    return start, start + words, _passage_checksum(start, start + words, data), data


def _passage_checksum(start: int, stop: int, data: bytes) -> int:
    return isal_zlib.crc32(data, isal_zlib.crc32(b"%d %d " % (start, stop)))


def version_in(header: bytes) -> int | None:
    """The format's version, or None unless these are the first bytes of an index."""
    ours = header.startswith(b"SQLite format 3\0") and header[68:72] == _APPLICATION_ID
    return struct.unpack_from(">I", header, 60)[0] if ours else None


class Writer:
    """Fills a new file, which nobody sees until it is complete, so it keeps no journal."""

    def __init__(self, path: str) -> None:
        self._database = sqlite3.connect(path, check_same_thread=False)
        self._database.executescript(_SCHEMA)

    def add(self, records: Iterable[Any]) -> None:
        for record in records:
            if isinstance(record, Documents):
                self._database.executemany(
                    "INSERT INTO documents VALUES (?, ?, ?, ?, ?)"
                    " ON CONFLICT (id) DO UPDATE SET length = excluded.length",
                    (
                        (n, os.fsencode(location), place, length, title.encode(errors="replace"))
                        for n, location, place, length, title in record.rows
                    ),
                )
                self._database.executemany(
                    "INSERT INTO passages VALUES (?, ?, ?, ?)", record.passages
                )
            else:
                self._database.execute("INSERT INTO pages VALUES (NULL, ?, ?, ?)", record)

    def finish(self, tokenizer: Tokenizer) -> None:
        settings = json.dumps({**tokenizer.as_options(), "word_rule": tokenizer.rule})
        checksum = _checksum(settings, *_directory(self._database))
        self._database.execute("INSERT INTO settings VALUES (?, ?)", (settings, checksum))
        self._database.commit()

    def close(self) -> None:
        self._database.close()


class Reader:
    """An open index file, checked for damage."""

    def __init__(self, path: str) -> None:
        self._path, self._lock = path, threading.Lock()
        with open(path, "rb") as file:
            version = version_in(file.read(100))
        if version is None:
            raise InputError(f"{path} is not an amr index; build one with `amr index`")
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path} has index format {version}, from a newer amr; upgrade amr to read it"
            )
        self.version = version
        address = f"{Path(path).absolute().as_uri()}?immutable=1"
        self._database = sqlite3.connect(address, uri=True, check_same_thread=False)
        try:
            with self.explaining_damage():
                self._load()
            if self.word_rule > WORD_RULE:
                raise InputError(f"{path} has words from a newer amr; upgrade amr to read it")
        except BaseException:
            self.close()
            raise

    def _load(self) -> None:
        self._database.execute("PRAGMA trusted_schema = OFF")
        if self._database.execute("SELECT 1 FROM sqlite_master WHERE type != 'table'").fetchone():
            raise ValueError("it holds more than tables")
        ((settings, checksum),) = self._database.execute("SELECT * FROM settings").fetchall()
        self.documents, self.pages = _directory(self._database)
        if checksum != _checksum(settings, self.documents, self.pages):
            raise ValueError("wrong checksum")
        self.options = json.loads(settings)
        self.word_rule: int = self.options.pop("word_rule", 1)

    def page(self, number: int) -> bytes:
        with self._lock:
            rows = self._database.execute("SELECT data FROM pages WHERE id = ?", (number,))
            data: bytes = rows.fetchone()[0]
        return data

    def passage(self, place: int) -> tuple[str, int, int]:
        """The text that holds the word at this place, and where its words start and stop."""
        query = "SELECT * FROM passages WHERE start <= ? ORDER BY start DESC LIMIT 1"
        with self._lock:
            start, stop, checksum, data = self._database.execute(query, (place,)).fetchone()
        if not start <= place < stop or checksum != _passage_checksum(start, stop, data):
            raise ValueError("a passage is missing")
        return isal_zlib.decompress(data).decode(errors="replace"), start, stop

    @contextmanager
    def explaining_damage(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.ProgrammingError:
            raise RuntimeError("this index is closed; use it inside its `async with`") from None
        except Exception as error:
            raise InputError(f"{self._path} is damaged ({error}); build it again") from error

    def close(self) -> None:
        with self._lock:
            self._database.close()


def _directory(database: sqlite3.Connection) -> tuple[list[Any], list[Any]]:
    return (
        database.execute("SELECT * FROM documents ORDER BY id").fetchall(),
        database.execute("SELECT id, low, high FROM pages ORDER BY id").fetchall(),
    )


def _checksum(settings: str, documents: list[Any], pages: list[Any]) -> int:
    """A CRC-32 of all but the pages' data, which has checksums of its own."""
    has_titles = any(len(row) > 4 for row in documents[:1])
    form = b"%d %b %d %d" + b" %b" * has_titles
    rows = [*(form % row for row in documents), *(b"%d %d %d" % row for row in pages)]
    return zlib.crc32(b"\n".join([settings.encode(), *rows]))
