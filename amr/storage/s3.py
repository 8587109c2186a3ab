"""`s3://` locations: objects to read, patterns to list, and uploads. Everything here blocks."""

from __future__ import annotations

import errno
import glob
import io
import re
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from amr.common.checks import KIB, MIB
from amr.errors import InputError
from amr.storage.listing import Entry
from amr.storage.s3_requests import Listed, listing, request, split

_NOT_A_PATH = re.compile(r"(?:^|/)\.{0,2}(?:/|$)|[\x00-\x1f\x7f]")


class S3Object(NamedTuple):
    """One version of an object, as a `Blob`."""

    location: str
    size: int
    version: str
    """Its ETag. Every read insists on it, so ranges never come from two versions."""

    def open(self) -> BinaryIO:
        return io.BufferedReader(_Ranges(self), 64 * KIB)

    def read(self, start: int, stop: int) -> bytes:
        options: Any = {"range": (start, stop)} | (
            {"if_match": self.version} if self.version else {}
        )
        return request(
            self.location, lambda store, key: bytes(store.get(key, options=options).bytes())
        )


class _Ranges(io.RawIOBase):
    """A file over ranged requests, which reads further ahead while it is read in sequence."""

    def __init__(self, source: S3Object) -> None:
        self._source, self._position = source, 0
        self._held, self._held_from = b"", 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._source.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        at, size = self._position - self._held_from, self._source.size
        if self._position >= size:
            return 0
        if not 0 <= at < len(self._held):
            ahead = min(2 * len(self._held), 16 * MIB) if at == len(self._held) else 0
            stop = min(self._position + max(len(buffer), ahead), size)
            self._held, self._held_from = self._source.read(self._position, stop), self._position
            at = 0
        data = memoryview(self._held)[at : at + len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def list_objects(pattern: str) -> list[Entry]:
    """One object, all below a prefix, or those that a glob matches; sorted."""
    try:
        entries = sorted(_matches(pattern), key=lambda entry: entry.location.split("/"))
    except (OSError, InputError) as error:
        return [Entry(pattern, error)]
    return entries or [Entry(pattern, FileNotFoundError(errno.ENOENT, "no object matches"))]


def _matches(pattern: str) -> list[Entry]:
    """The objects that a name stands for. As on a disk, one that exists is never a glob."""
    bucket, key = split(pattern)
    named: list[Entry] = []
    refusal = None
    if key and not pattern.endswith("/"):
        try:
            facts = request(pattern, lambda store, key: store.head(key))
            named = [_entry(bucket, Listed(key, facts["size"], facts["e_tag"] or ""), False)]
            if facts["size"]:  # some tools mark a folder with an empty object of its name
                return named
        except FileNotFoundError:
            pass
        except PermissionError as error:  # as for any missing key, under a policy for one prefix
            refusal = error
    is_glob = glob.has_magic(key)
    with suppress(PermissionError) if named or is_glob else nullcontext():
        if below := _below(bucket, key, re.compile(re.escape(key and key + "/")), key):
            return below
    if is_glob and not named:
        prefix = re.split(r"[*?[]", key)[0].rpartition("/")[0]
        return _below(bucket, prefix, _glob_pattern(key), key)
    if refusal:
        raise refusal
    return named


def _below(bucket: str, prefix: str, wanted: re.Pattern[str], spelled: str) -> list[Entry]:
    def is_hidden(key: str) -> bool:
        names = key[len(prefix) :].split("/")
        return "/." not in spelled and any(n.startswith(".") and n.strip(".") for n in names)

    found = (f for f in listing(bucket, prefix) if wanted.match(f.key) and not is_hidden(f.key))
    return [_entry(bucket, listed, True) for listed in found]


def _entry(bucket: str, listed: Listed, found: bool) -> Entry:
    location = f"s3://{bucket}/{listed.key}"
    if _NOT_A_PATH.search(listed.key):
        reason = "its key has an empty, `.` or `..` segment, or a control character; rename it"
        return Entry(location, InputError(reason), found)
    return Entry(location, S3Object(location, listed.size, listed.etag), found)


def _glob_pattern(key: str) -> re.Pattern[str]:
    """A glob as a pattern that matches an object, or a prefix of one that ends in a slash."""
    meanings = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    pieces = [
        meanings.get(token) or (re.sub(r"^\[!", "[^", token) if token[1:] else re.escape(token))
        for token in re.findall(r"(?s)\*\*/?|\[!?[\w.-]+\]|.", key)
    ]
    return re.compile("".join(pieces) + r"(?:/|\Z)")


def first_bytes(location: str, count: int) -> bytes:
    size = request(location, lambda store, key: store.head(key)["size"])
    return S3Object(location, size, "").read(0, min(size, count)) if size else b""


def holds_anything(location: str) -> bool:
    return request(location, lambda store, key: any(store.list(key or None, chunk_size=1)))


def upload(path: Path, location: str) -> None:
    """Upload a file. The object appears only when its upload is complete."""
    # Few parts at once, since they share the line and each has a time limit. S3 takes 10,000.
    part = max(8 * MIB, path.stat().st_size // 9000)
    request(location, lambda store, key: store.put(key, path, chunk_size=part, max_concurrency=4))


def upload_all(paths: Sequence[Path], prefix: str) -> None:
    """Upload files in order. If one fails, those before it are deleted."""
    for count, path in enumerate(paths):
        try:
            upload(path, f"{prefix}/{path.name}")
        except OSError:
            for sent in paths[:count]:
                with suppress(OSError):
                    request(f"{prefix}/{sent.name}", lambda store, key: store.delete(key))
            raise
