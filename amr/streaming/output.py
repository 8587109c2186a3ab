"""The output folder: claimed at the start, filled at the end, and removed if the job fails."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterable
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

import anyio

from amr.common import scratch
from amr.streaming.errors import LaunchError


class Output:
    """A job's output folder, or `s3://` prefix, while its parts are written."""

    def __init__(self, location: str) -> None:
        self.location = location.rstrip("/") or "/"
        self.on_s3 = location.startswith("s3://")
        self.uri = self.location if self.on_s3 else f"file:{os.path.abspath(location)}"
        self._folder = Path(location).absolute()

    @asynccontextmanager
    async def claimed(self) -> AsyncIterator[None]:
        in_thread, published = anyio.to_thread.run_sync, False
        cleanup = ExitStack()
        with anyio.CancelScope(shield=True):
            await in_thread(self._claim, cleanup)
        try:
            yield
            await in_thread(self._publish)
            published = True
        finally:
            if self.on_s3 or not published:
                with anyio.CancelScope(shield=True):
                    await in_thread(shutil.rmtree, self._folder, True)
            cleanup.close()

    def write(self, pieces: Iterable[tuple[str, bytes]]) -> None:
        for name, data in pieces:
            with (self._folder / "_temporary" / "done" / name).open("ab") as file:
                file.write(data)

    def _claim(self, cleanup: ExitStack) -> None:
        try:
            if self.on_s3:
                from amr.storage import s3

                if s3.holds_anything(self.location):
                    raise FileExistsError
                self._folder = Path(tempfile.mkdtemp(prefix="amr-"))
                cleanup.enter_context(scratch.removed_if_killed(str(self._folder)))
            else:
                self._folder.mkdir(parents=True)
        except FileExistsError:
            raise LaunchError(f"output directory {self.location} already exists") from None
        except OSError as error:
            raise LaunchError(f"cannot create {self.location}: {error.strerror or error}") from None
        for inner in ("done", "0/_temporary"):
            (self._folder / "_temporary" / inner).mkdir(parents=True)

    def _publish(self) -> None:
        done = self._folder / "_temporary" / "done"
        parts = sorted(done.iterdir())
        (done / "_SUCCESS").touch()
        if self.on_s3:
            from amr.storage import s3

            s3.upload_all([*parts, done / "_SUCCESS"], self.location)
            return
        for path in [*parts, done / "_SUCCESS"]:
            path.replace(self._folder / path.name)
        shutil.rmtree(done.parent)
