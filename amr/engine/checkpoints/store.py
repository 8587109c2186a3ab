"""The checkpoint file: one SQLite database. Everything here blocks. See docs/formats.md."""

from __future__ import annotations

import fcntl
import os
import sqlite3
import threading
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from isal.isal_zlib import crc32

from amr.common import scratch
from amr.errors import JobError

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"amrC")
_BUSY = 600  # seconds that a reader and the writer may wait for each other
_SCHEMA = f"""
PRAGMA page_size = 16384;
PRAGMA auto_vacuum = FULL;
BEGIN;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE entries (
    id INTEGER PRIMARY KEY, input BLOB, facts BLOB, checksum INTEGER, records BLOB
);
COMMIT;
"""
_RECORDS = "SELECT records FROM entries WHERE id = ?"


class Row(NamedTuple):
    """One entry, as the database holds it."""

    id: int
    input: bytes
    facts: bytes
    size: int


class Store:
    """A checkpoint folder's database, and the lock that keeps a second run out."""

    def __init__(self, folder: str) -> None:
        os.makedirs(folder, 0o700, exist_ok=True)
        self.path = os.path.join(os.path.abspath(folder), "checkpoint.sqlite")
        self._claim = scratch.private(os.path.join(folder, "lock"), os.O_CREAT | os.O_RDWR)
        self._database: sqlite3.Connection
        self._lock = threading.Lock()

    def try_to_claim(self) -> bool:
        """Take the folder's lock, if it is free. It ends with the process, however that ends."""
        try:
            fcntl.flock(self._claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def open(self) -> list[Row]:
        """The entries that are intact. If the file itself is damaged, it starts afresh."""
        try:
            try:
                return self._open()
            except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
                if not _means_damage(error):
                    raise
            self._database.close()
            for path in (self.path, self.path + "-journal"):
                scratch.remove(path)
            return self._open()
        except sqlite3.Error as error:
            raise JobError(f"cannot open the checkpoint {self.path}: {error}") from error

    def _open(self) -> list[Row]:
        os.close(scratch.private(self.path, os.O_CREAT))
        database = self._database = sqlite3.connect(
            self.path, timeout=_BUSY, check_same_thread=False
        )
        database.execute("PRAGMA trusted_schema = OFF")
        if not os.path.getsize(self.path):
            database.executescript(_SCHEMA)
        # A killed process leaves the file consistent; after a power cut, the checksums decide.
        database.executescript("PRAGMA synchronous = OFF; PRAGMA secure_delete = OFF")
        ours = database.execute("PRAGMA application_id").fetchone()[0] == _APPLICATION_ID
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if ours and version > FORMAT_VERSION:
            raise JobError(f"{self.path} has format {version}, from a newer amr; upgrade amr")
        schema = database.execute("SELECT type, name FROM sqlite_master").fetchall()
        if schema != [("table", "entries")]:
            raise sqlite3.DatabaseError("not a checkpoint's schema")
        if database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
            raise sqlite3.DatabaseError("damaged")
        rows, damaged = [], []
        for number, *blobs, checksum in database.execute(
            "SELECT id, input, facts, records, checksum FROM entries"
        ):
            if all(type(blob) is bytes for blob in blobs) and _checksum(blobs) == checksum:
                rows.append(Row(number, blobs[0], blobs[1], len(blobs[2])))
            else:
                damaged.append(number)
        self.change(damaged, [])
        return rows

    def change(self, remove: Iterable[int], add: Iterable[tuple[bytes, bytes, bytes]]) -> None:
        try:
            with self._lock, self._database as database:
                database.executemany(
                    "INSERT INTO entries (input, facts, records, checksum) VALUES (?, ?, ?, ?)",
                    ((*entry, _checksum(entry)) for entry in add),
                )
                database.executemany("DELETE FROM entries WHERE id = ?", zip(remove))
        except sqlite3.OperationalError as error:
            raise JobError(f"cannot write the checkpoint {self.path}: {error}") from error

    def records_of(self, entry: int) -> bytes:
        with self._lock:
            records: bytes = self._database.execute(_RECORDS, (entry,)).fetchone()[0]
        return records

    def close(self) -> None:
        with self._lock, suppress(AttributeError):
            self._database.close()
        os.close(self._claim)


def read_records(path: str, ids: Iterable[int]) -> list[bytes]:
    """One entry's records. It makes its own connection, so any process can call it during a run."""
    with closing(sqlite3.connect(path, timeout=_BUSY)) as database:
        database.execute("BEGIN")
        return [database.execute(_RECORDS, (number,)).fetchone()[0] for number in ids]


def _checksum(blobs: Sequence[bytes]) -> int:
    return crc32(blobs[2], crc32(blobs[0] + blobs[1]))


def _means_damage(error: Exception) -> bool:
    """Whether the file is damaged. After a full disk or a lock, its entries are still good."""
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
