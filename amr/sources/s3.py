"""`s3://` locations, through obstore. It retries failed requests itself."""

from __future__ import annotations

import errno
import functools
import glob
import io
import os
import re
import tempfile
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import anyio

from amr.checks import KIB, MIB
from amr.errors import InputError, missing_extra
from amr.sources.listing import Entry

try:
    from obstore.store import S3Store
except ImportError:
    raise missing_extra("s3://", "s3") from None


class S3Object(NamedTuple):
    location: str
    size: int
    version: str
    """Its ETag. Every read insists on it, so ranges never come from two versions."""

    def open(self) -> BinaryIO:
        return io.BufferedReader(_Ranges(self), 64 * KIB)

    def read(self, start: int, stop: int) -> bytes:
        with _explained(self.location) as (store, key):
            options = {"range": (start, stop)} | (
                {"if_match": self.version} if self.version else {}
            )
            return bytes(store.get(key, options=options).bytes())


class _Ranges(io.RawIOBase):
    """Reads further ahead for as long as it is read in sequence."""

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
    """One object, all below a prefix, or those that a glob matches; sorted. It blocks."""
    try:
        entries = sorted(_matches(pattern), key=lambda entry: entry.location.split("/"))
    except (OSError, InputError) as error:
        return [Entry(pattern, error)]
    return entries or [Entry(pattern, FileNotFoundError(errno.ENOENT, "no object matches"))]


def _matches(pattern: str) -> Iterator[Entry]:
    def entry(facts: Any, found: bool) -> Entry:
        location = f"s3://{pattern.split('/')[2]}/{facts['path']}"
        return Entry(location, S3Object(location, facts["size"], facts["e_tag"] or ""), found)

    with _explained(pattern) as (store, key):
        if key and not pattern.endswith("/"):
            with suppress(FileNotFoundError):
                yield entry(store.head(key), found=False)
                return
        prefix = re.split(r"[*?[]", key)[0].rpartition("/")[0] if glob.has_magic(key) else key
        wanted = _glob_pattern(key) if key else re.compile("")
        for page in store.list(prefix or None, chunk_size=1000):
            for facts in page:
                hidden = "/." in "/" + facts["path"][len(prefix) :].lstrip("/") and "/." not in key
                if not hidden and wanted.match(facts["path"]):
                    yield entry(facts, found=True)


def _glob_pattern(key: str) -> re.Pattern[str]:
    """It matches an object, or a prefix of one that ends in a slash."""
    meanings = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    pieces = [
        meanings.get(token) or (re.sub(r"^\[!", "[^", token) if token[1:] else re.escape(token))
        for token in re.findall(r"(?s)\*\*/?|\[!?[\w.-]+\]|.", key)
    ]
    return re.compile("".join(pieces) + r"(?:/|\Z)")


def first_bytes(location: str, count: int) -> bytes:
    with _explained(location) as (store, key):
        size = store.head(key)["size"]
    return S3Object(location, size, "").read(0, min(size, count)) if size else b""


def holds_anything(location: str) -> bool:
    with _explained(location) as (store, key):
        return bool(next(iter(store.list(key or None, chunk_size=1)), None))


def upload(path: Path, location: str) -> None:
    """An object appears only when its upload is complete."""
    with _explained(location) as (store, key):
        store.put(key, path)


def upload_all(paths: Sequence[Path], prefix: str) -> None:
    """In order; and if one fails, those before it are taken back."""
    for count, path in enumerate(paths):
        try:
            upload(path, f"{prefix}/{path.name}")
        except OSError:
            for sent in paths[:count]:
                with suppress(OSError), _explained(f"{prefix}/{sent.name}") as (store, key):
                    store.delete(key)
            raise


@asynccontextmanager
async def replacing(location: str) -> AsyncIterator[str]:
    with tempfile.NamedTemporaryFile(prefix="amr-") as draft:
        yield draft.name
        await anyio.to_thread.run_sync(upload, Path(draft.name), location)


@contextmanager
def _explained(location: str) -> Iterator[tuple[Any, str]]:
    """The store and the key. obstore's errors run to pages, so only their gist is kept."""
    bucket, _, key = location.removeprefix("s3://").partition("/")
    variables = tuple((k, v) for k, v in os.environ.items() if k.startswith("AWS_"))
    try:
        yield _store(bucket, variables), key.strip("/")
    except FileNotFoundError:
        raise FileNotFoundError(errno.ENOENT, "no such bucket or object", location) from None
    except Exception as error:
        text = str(error).split("\n\nDebug source")[0]
        code = re.search(r"<Code>(\w+)</Code>", text)
        gist = code[1] if code else " ".join(text.split())[:300]
        if "Precondition" in type(error).__name__:
            gist = "the object changed while it was being read"
        raise OSError(errno.EIO, f"S3 request failed ({gist})", location) from None


@functools.lru_cache(16)
def _store(bucket: str, variables: tuple[tuple[str, str], ...]) -> S3Store:
    given = dict(variables)
    endpoint = (
        given.get("AWS_ENDPOINT_URL_S3")
        or given.get("AWS_ENDPOINT_URL")
        or given.get("AWS_ENDPOINT")
    )
    return S3Store(
        bucket,
        config={"endpoint": endpoint} if endpoint else None,
        client_options={"allow_http": bool(endpoint and endpoint.startswith("http://"))},
        retry_config={"max_retries": 4, "retry_timeout": timedelta(seconds=60)},
    )
