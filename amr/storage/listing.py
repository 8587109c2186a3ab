"""Paths, folders and globs, as the files that they name. Everything here blocks."""

from __future__ import annotations

import errno
import glob
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from amr.errors import InputError, SkippedInputError
from amr.storage.blobs import UNKNOWN, Blob, LocalFile

_LOOKS_LIKE_A_SITE = re.compile(
    r"(?i)(?:www\.[\w.-]+|[\w.-]+\.(?:com|org|net|edu|gov|io|dev|info|app|co|uk|de|jp|fr|ru|cn)"
    r"|localhost|\d+\.\d+\.\d+\.\d+)(?::\d+)?(?:/|$)"
)


class Entry(NamedTuple):
    """One input that a listing found, or the error that stands in its place."""

    location: str
    content: Blob | Exception
    found: bool = False
    """In a folder or by a pattern, as opposed to named."""
    kind: str | None = None
    """What its content shows it to be, if that has been looked at."""


class Outputs:
    """Files that a job writes, to be recognised among its inputs under any name."""

    def __init__(self, locations: Iterable[str]) -> None:
        self._locations = set(locations)
        self._inodes = set()
        for location in self._locations:
            with suppress(OSError, ValueError):
                status = os.stat(os.path.expanduser(location))
                self._inodes.add((status.st_dev, status.st_ino))

    def includes(self, entry: Entry) -> bool:
        if isinstance(entry.content, LocalFile):
            return entry.content.inode in self._inodes
        return entry.location in self._locations and not isinstance(entry.content, Exception)


def list_files(name: str) -> Iterator[Entry]:
    """The files that a name stands for, sorted. As in a shell, dotfiles must be spelled out."""
    path = os.path.expanduser(name)
    if "\0" in path:
        yield Entry(name, InputError("not a path: it holds a NUL character"))
    elif os.path.lexists(path):
        yield from _visit(path, False)
    elif re.search(r"[*?[]", path) and "://" not in path:
        matches = sorted(set(glob.glob(path, recursive=True)))
        if "**" in path:  # it has already descended, so a folder's files would come twice
            matches = [match for match in matches if not os.path.isdir(match)]
        for match in matches:
            yield from _visit(match, True)
        if not matches:
            yield Entry(name, FileNotFoundError(errno.ENOENT, "no file matches this pattern"))
    elif "://" in name:
        web = name.lower().startswith(("http://", "https://"))
        reason = "not a file; amr.urls reads URLs" if web else "amr reads only http, https and s3"
        yield Entry(name, InputError(reason))
    else:
        hint = f"; for a web page, write https://{name}" if _LOOKS_LIKE_A_SITE.match(name) else ""
        yield Entry(name, FileNotFoundError(errno.ENOENT, f"no such file or folder{hint}"))


def _visit(path: str, found: bool) -> Iterator[Entry]:
    try:
        status = os.stat(path)
        inside = _entries_of(path) if stat.S_ISDIR(status.st_mode) else None
    except OSError as error:
        yield Entry(path, type(error)(error.errno, error.strerror), found)
        return
    if inside is not None:
        for inner in inside:
            yield from _visit(inner, True)
    elif stat.S_ISREG(status.st_mode):
        yield Entry(path, LocalFile.of(path, status), found)
    else:  # a pipe, as from the shell's <(...), is read once and from the start
        yield Entry(
            path, SkippedInputError("special file") if found else LocalFile(path, UNKNOWN), found
        )


def _entries_of(folder: str) -> list[str]:
    """A folder's entries. As in `grep -r`, links to folders are left out, not to count twice."""
    with os.scandir(folder) as entries:
        shown = (entry for entry in entries if not entry.name.startswith("."))
        return sorted(
            entry.path for entry in shown if not (entry.is_symlink() and os.path.isdir(entry))
        )
