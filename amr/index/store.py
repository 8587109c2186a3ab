"""The index file: one SQLite database. Everything here blocks. See docs/index.md."""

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
from typing import Any

from amr.errors import InputError
from amr.text.words import WORD_RULE, Tokenizer

FORMAT_VERSION = 1
_APPLICATION_ID = b"amrI"
_SCHEMA = f"""
PRAGMA application_id = {int.from_bytes(_APPLICATION_ID)};
PRAGMA user_version = {FORMAT_VERSION};
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
BEGIN;
CREATE TABLE settings (tokenizer TEXT, checksum INTEGER);
CREATE TABLE documents (id INTEGER PRIMARY KEY, location BLOB, place INTEGER, length INTEGER);
CREATE TABLE pages (id INTEGER PRIMARY KEY, low INTEGER, high INTEGER, data BLOB);
"""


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
            if isinstance(record, list):
                self._database.executemany(
                    "INSERT INTO documents VALUES (?, ?, ?, ?)"
                    " ON CONFLICT (id) DO UPDATE SET length = excluded.length",
                    ((n, os.fsencode(location), *rest) for n, location, *rest in record),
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
        database.execute(
            "SELECT id, location, place, length FROM documents ORDER BY id"
        ).fetchall(),
        database.execute("SELECT id, low, high FROM pages ORDER BY id").fetchall(),
    )


def _checksum(settings: str, documents: list[Any], pages: list[Any]) -> int:
    """A CRC-32 of all but the pages' data, which has checksums of its own."""
    rows = [*(b"%d %b %d %d" % row for row in documents), *(b"%d %d %d" % row for row in pages)]
    return zlib.crc32(b"\n".join([settings.encode(), *rows]))
