"""Temporary files inside a job's private folder."""

import errno
import os
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from amr.errors import DiskFullError


def new_path(folder: str) -> str:
    """An unused path in the folder, which is made only now: most jobs never need it."""
    with explaining_full_disk(), suppress(FileExistsError):
        os.mkdir(folder, 0o700)
    return os.path.join(folder, os.urandom(8).hex())


def private(path: Any, flags: int) -> int:
    """An `opener` for files that only their owner may read."""
    return os.open(path, flags, 0o600)


def remove(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)


def remove_with(owner: object, path: str) -> None:
    """Delete the file as soon as nothing refers to its owner, and not only when the job ends."""
    weakref.finalize(owner, remove, path).atexit = False


@contextmanager
def explaining_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise DiskFullError(
            f"the disk is full: cannot spill to {tempfile.gettempdir()} ({error.strerror}). "
            "Free some space, set TMPDIR to a larger disk, or raise `memory`"
        ) from error


@contextmanager
def removed_if_killed(path: str) -> Iterator[None]:
    """Removes this file or folder if the process dies inside the block, even by SIGKILL."""
    import subprocess  # which workers never need

    watcher = subprocess.Popen(
        ["/bin/sh", "-c", 'read -r _ || rm -rf -- "$1"', "amr-janitor", os.path.abspath(path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        yield
    finally:
        watcher.communicate(b"\n")
