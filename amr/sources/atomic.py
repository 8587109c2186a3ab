"""Output that appears whole or not at all."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import aiofiles
import anyio

from amr import scratch

Write = Callable[[bytes], Awaitable[object]]


@asynccontextmanager
async def writing(location: str) -> AsyncIterator[Write]:
    """A local file or an `s3://` object."""
    async with replacing(location) as path:
        file = await aiofiles.open(path, "ab")
        try:
            yield file.write
        finally:
            with anyio.CancelScope(shield=True):
                await file.close()


@asynccontextmanager
async def replacing(location: str) -> AsyncIterator[str]:
    """An empty file beside the target, which takes its place if the block succeeds."""
    if location.startswith("s3://"):
        from amr.sources import s3

        async with s3.replacing(location) as draft:
            yield draft
        return
    with anyio.CancelScope(shield=True):
        target, draft = await anyio.to_thread.run_sync(_begin, location)
    if draft == target:
        yield target
        return
    try:
        yield draft
        await anyio.to_thread.run_sync(_publish, draft, target)
    finally:
        scratch.remove(draft)


def _begin(location: str) -> tuple[str, str]:
    path, mode = os.path.expanduser(location), None
    with suppress(FileNotFoundError):
        mode = os.stat(path).st_mode
    if mode is not None and stat.S_ISDIR(mode):
        raise IsADirectoryError(errno.EISDIR, "cannot write a file over a folder", location)
    if (mode is not None and not stat.S_ISREG(mode)) or path.startswith(("/dev/std", "/dev/fd/")):
        return path, path  # a pipe or device is written to, never replaced
    target = os.path.realpath(path)
    folder, name = os.path.split(target)
    draft = os.path.join(folder, f".{name[:100]}.{os.urandom(4).hex()}.tmp")
    try:
        os.close(os.open(draft, os.O_CREAT | os.O_EXCL, 0o666 if mode is None else 0o600))
    except OSError as error:
        raise type(error)(error.errno, f"cannot write ({error.strerror})", location) from None
    return target, draft


def _publish(draft: str, target: str) -> None:
    with open(draft, "rb") as file:
        os.fsync(file.fileno())
    with suppress(FileNotFoundError):
        os.chmod(draft, stat.S_IMODE(os.stat(target).st_mode))
    os.replace(draft, target)


def first_bytes(location: str, count: int) -> bytes | None:
    """Of the file that writing here would replace, if there is one. It blocks."""
    try:
        if location.startswith("s3://"):
            from amr.sources import s3

            return s3.first_bytes(location, count)
        path = os.path.expanduser(location)
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise OSError(errno.EINVAL, "not a regular file", location)
        with open(path, "rb") as file:
            return file.read(count)
    except FileNotFoundError:
        return None
