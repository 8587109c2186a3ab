"""Output that appears whole or not at all."""

from __future__ import annotations

import errno
import os
import stat
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from importlib import import_module
from pathlib import Path

import aiofiles
import anyio

from amr.common import scratch

Write = Callable[[bytes], Awaitable[object]]


@asynccontextmanager
async def writing(location: str) -> AsyncIterator[Write]:
    """A draft that replaces a local file or an `s3://` object if the block succeeds."""
    async with replacing(location) as path:
        # A cancelled open would leak its file. A pipe's may wait for ever, so that is not shielded.
        with anyio.CancelScope(shield=os.path.isfile(path)):  # noqa: ASYNC240
            file = await aiofiles.open(path, "ab")
        try:
            yield file.write
        finally:
            with anyio.CancelScope(shield=True):
                await file.close()


@asynccontextmanager
async def replacing(location: str) -> AsyncIterator[str]:
    """An empty file beside the target, which takes its place if the block succeeds."""
    in_thread, cleanup = anyio.to_thread.run_sync, ExitStack()
    try:
        with anyio.CancelScope(shield=True):
            target, draft = await in_thread(_begin, location, cleanup)
        yield draft
        if draft != target:
            await in_thread(_publish, draft, target)
    finally:
        cleanup.close()


async def check_writable(location: str) -> None:
    """Raise now what `replacing` would."""

    def try_a_draft() -> None:
        with ExitStack() as cleanup:
            _begin(location, cleanup)

    await anyio.to_thread.run_sync(try_a_draft)


def _begin(location: str, cleanup: ExitStack) -> tuple[str, str]:
    """The target and its draft."""
    if location.startswith("s3://"):
        import_module("amr.storage.s3")  # without the extra, fail before any work
        name = os.path.join(tempfile.gettempdir(), f"amr-{os.urandom(8).hex()}")
        return location, _new_draft(name, 0o600, location, cleanup)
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
    return target, _new_draft(draft, 0o666 if mode is None else 0o600, location, cleanup)


def _new_draft(draft: str, mode: int, location: str, cleanup: ExitStack) -> str:
    cleanup.enter_context(scratch.removed_if_killed(draft))
    try:
        os.close(os.open(draft, os.O_CREAT | os.O_EXCL, mode))
    except OSError as error:
        raise type(error)(error.errno, f"cannot write ({error.strerror})", location) from None
    cleanup.callback(scratch.remove, draft)
    return draft


def _publish(draft: str, target: str) -> None:
    if target.startswith("s3://"):
        from amr.storage import s3

        s3.upload(Path(draft), target)
        return
    with open(draft, "rb") as file:
        os.fsync(file.fileno())
    with suppress(FileNotFoundError):
        os.chmod(draft, stat.S_IMODE(os.stat(target).st_mode))
    os.replace(draft, target)


def first_bytes(location: str, count: int) -> bytes | None:
    """The start of the file that writing here would replace, if there is one. It blocks."""
    try:
        if location.startswith("s3://"):
            from amr.storage import s3

            return s3.first_bytes(location, count)
        path = os.path.expanduser(location)
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise OSError(errno.EINVAL, "not a regular file", location)
        with open(path, "rb") as file:
            return file.read(count)
    except FileNotFoundError:
        return None
