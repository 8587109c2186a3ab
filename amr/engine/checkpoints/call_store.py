"""The file of finished calls: one SQLite database. See docs/formats.md.

It is used on the loop, since a result has to be safe at once. A write is a short append to a log.
"""

from __future__ import annotations

import asyncio
import json
import os
import sqlite3
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from isal.isal_zlib import crc32

from amr.common import scratch
from amr.engine.loop.ledger import StoredBatch
from amr.errors import JobError

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"amrK")
_DELAY = 0.002  # seconds for which results are gathered, and that a kill can lose
_AT_ONCE = 500
_SCHEMA = f"""
PRAGMA auto_vacuum = INCREMENTAL;
BEGIN;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE steps (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name BLOB, digests TEXT, has_calls INTEGER
);
CREATE TABLE recipes (recipe BLOB PRIMARY KEY, code BLOB);
CREATE TABLE calls (id INTEGER PRIMARY KEY, key BLOB UNIQUE, checksum INTEGER, result BLOB);
CREATE TABLE members (
    key BLOB, call INTEGER, size INTEGER, is_one_for_one INTEGER, PRIMARY KEY (key, call)
) WITHOUT ROWID;
COMMIT;
"""


class StoredStep(NamedTuple):
    """A row of `steps`."""

    id: int
    digests: dict[str, str]
    has_calls: bool


class CallStore:
    """A checkpoint folder's finished calls. The caller holds the folder's lock.

    Every key begins with its step's `prefix`.
    """

    def __init__(self, folder: str, prunes: bool) -> None:
        self.path = os.path.join(os.path.abspath(folder), "calls.sqlite")
        self._unwritten: list[tuple[int, bytes, int, bytes]] = []
        self._members: list[tuple[bytes, int, int, bool]] = []
        self._timer: asyncio.TimerHandle | None = None
        self._error: JobError | None = None
        self._used = array("q") if prunes else None

    def open(self) -> None:
        """Open or create the database. It blocks."""
        os.close(scratch.private(self.path, os.O_CREAT))
        database = self._database = sqlite3.connect(self.path, check_same_thread=False)
        with self._explaining():
            database.executescript("PRAGMA trusted_schema = OFF; PRAGMA locking_mode = EXCLUSIVE")
            if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                database.executescript(_SCHEMA)
            if self._one("PRAGMA application_id") != _APPLICATION_ID:
                raise sqlite3.DatabaseError("not a checkpoint")
            if (version := self._one("PRAGMA user_version")) > FORMAT_VERSION:
                raise JobError(f"{self.path} has format {version}, from a newer amr; upgrade amr")
            if self._one("SELECT count(*) FROM sqlite_master WHERE type IN ('trigger', 'view')"):
                raise sqlite3.DatabaseError("not a checkpoint's schema")
            database.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -32768"
            )
            self._last = self._last_at_first = self._one("SELECT max(id) FROM calls") or 0

    def steps_named(self, name: bytes) -> list[StoredStep]:
        """The stored steps of this name, newest first."""
        rows = self._all(
            "SELECT id, digests, has_calls FROM steps WHERE name = ? ORDER BY -id", [name]
        )
        return [StoredStep(number, json.loads(text), bool(has)) for number, text, has in rows]

    def step_with(self, digests: dict[str, str]) -> StoredStep | None:
        """The newest step of any name that has calls, and exactly these digests."""
        query = "SELECT max(id) FROM steps WHERE has_calls AND digests = ?"
        ((number,),) = self._all(query, [json.dumps(digests)])
        return StoredStep(number, digests, True) if number else None

    def replace_digests(self, number: int, digests: dict[str, str]) -> None:
        """Replace some of a step's digests."""
        with self._explaining(), self._database as database:
            change = "UPDATE steps SET digests = json_patch(digests, ?) WHERE id = ?"
            database.execute(change, (json.dumps(digests), number))

    def put_step(
        self, number: int | None, name: bytes, digests: dict[str, str], has_calls: bool
    ) -> int:
        """Replace a step's row, or without a number add one. It returns the number."""
        with self._explaining(), self._database as database:
            row = number, name, json.dumps(digests), has_calls
            return database.execute("REPLACE INTO steps VALUES (?, ?, ?, ?)", row).lastrowid or 0

    def first_code_of(self, recipe: bytes, code: bytes) -> bytes:
        """The digest of the code that a recipe was first seen with, which may be now."""
        with self._explaining(), self._database as database:
            database.execute("INSERT OR IGNORE INTO recipes VALUES (?, ?)", (recipe, code))
            return bytes(self._one("SELECT code FROM recipes WHERE recipe = ?", recipe))

    def results(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """The results that are stored and intact, by key."""
        rows = self._among("SELECT key, checksum, result, id FROM calls WHERE key IN ({})", keys)
        if self._used is not None:
            self._used.extend(row[3] for row in rows)
        return {
            key: result
            for key, checksum, result, _ in rows
            if type(result) is bytes and crc32(result, crc32(key)) == checksum
        }

    def batches_with(self, keys: Sequence[bytes]) -> dict[bytes, list[StoredBatch]]:
        found: dict[bytes, list[StoredBatch]] = {}
        query = "SELECT key, size, call, is_one_for_one FROM members WHERE key IN ({})"
        for key, size, call, is_one_for_one in self._among(query, keys):
            if call <= self._last_at_first:
                found.setdefault(key, []).append(StoredBatch(size, call, bool(is_one_for_one)))
        return found

    def add(
        self, key: bytes, result: bytes, members: Sequence[bytes] = (), is_one_for_one: bool = False
    ) -> None:
        if self._error:
            raise self._error
        self._last += 1
        self._unwritten.append((self._last, key, crc32(result, crc32(key)), result))
        if members:
            self._members += [
                (member, self._last, len(members), is_one_for_one) for member in members
            ]
        if len(self._unwritten) >= _AT_ONCE:
            self._write()
        elif not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_DELAY, self._write)

    def finish(self) -> None:
        self._write()
        if self._error:
            raise self._error

    def prune(self, steps: Iterable[int], whole_steps: Iterable[int]) -> None:
        """Delete what this run did not use, apart from the calls of `whole_steps`. It blocks."""
        with self._explaining(), self._database as database:
            database.execute("CREATE TEMP TABLE used (id INTEGER PRIMARY KEY)")
            database.executemany("INSERT OR IGNORE INTO used VALUES (?)", zip(self._used or ()))
            database.executemany(
                "INSERT OR IGNORE INTO used SELECT id FROM calls WHERE key > ? AND key < ?",
                [(prefix(number), prefix(number + 1)) for number in whole_steps],
            )
            database.execute(
                "DELETE FROM calls WHERE id <= ? AND id NOT IN used", [self._last_at_first]
            )
            database.execute("DELETE FROM members WHERE call NOT IN (SELECT id FROM calls)")
            database.execute(f"DELETE FROM steps WHERE id NOT IN ({','.join(map(str, steps))})")
        self._database.executescript("PRAGMA incremental_vacuum")

    def close(self) -> None:
        """Close the database. It blocks."""
        if hasattr(self, "_database"):
            self._database.close()

    def _write(self) -> None:
        if self._timer:
            self._timer.cancel()
        calls, members = self._unwritten, self._members
        self._unwritten, self._members, self._timer = [], [], None
        try:
            if calls:
                with self._explaining(), self._database as database:
                    database.executemany("REPLACE INTO calls VALUES (?, ?, ?, ?)", calls)
                    database.executemany("REPLACE INTO members VALUES (?, ?, ?, ?)", members)
        except JobError as error:
            self._error = error

    def _among(self, query: str, keys: Sequence[bytes]) -> list[Any]:
        rows = []
        for at in range(0, len(keys), _AT_ONCE):
            some = keys[at : at + _AT_ONCE]
            rows += self._all(query.format(",".join("?" * len(some))), some)
        return rows

    def _all(self, query: str, values: Sequence[object]) -> list[Any]:
        with self._explaining():
            return self._database.execute(query, values).fetchall()

    def _one(self, query: str, *values: object) -> Any:
        return self._database.execute(query, values).fetchone()[0]

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        """A damaged file is never deleted, since what it holds may have been paid for."""
        try:
            yield
        except sqlite3.OperationalError as error:
            raise JobError(f"cannot use the checkpoint {self.path}: {error}") from error
        except sqlite3.DatabaseError as error:
            raise JobError(
                f"{self.path} is damaged ({error}); save what it holds with sqlite3's .recover, "
                "or delete it to make its calls again"
            ) from error


def prefix(step: int) -> bytes:
    return step.to_bytes(4)
