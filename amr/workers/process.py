"""One worker process, as its parent sees it."""

from __future__ import annotations

import asyncio
import mmap
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from amr.errors import WorkerLostError
from amr.workers import pickling, protocol
from amr.workers.executor import Shipment, Surroundings, surroundings, unpicklable

# Not `-m`, and never the caller's `__main__`: a script needs no guard.
_START = (
    "import sys; _, pipe, cursor, preload, *sys.path[:] = sys.argv; "
    "from amr.workers.child import main; main(int(pipe), int(cursor), preload.split())"
)


class Worker:
    """It leads its own process group, so Ctrl-C passes it by and a kill reaches its children."""

    def __init__(self, preload: Sequence[str]) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs, tempfile.TemporaryFile() as shared:
            for end in (self._socket, theirs):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
            self._socket.setblocking(False)
            shared.truncate(protocol.CURSOR_BYTES)
            self.cursor = memoryview(mmap.mmap(shared.fileno(), protocol.CURSOR_BYTES)).cast("q")
            descriptors = (theirs.fileno(), shared.fileno())
            _, path, environment = surroundings()
            arguments = [*map(str, descriptors), " ".join(preload), *map(str, path)]
            self.process = subprocess.Popen(
                [sys.executable, "-c", _START, *arguments],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                env=environment,
                start_new_session=True,
            )
        self._shipped: dict[int, weakref.ref[Shipment]] = {}

    def request(self, shipment: Shipment, around: Surroundings, argument: Any) -> list[Any]:
        try:
            encoded = protocol.encode(argument)
        except Exception as error:
            raise unpicklable("a record", error) from error
        cargo = None if shipment.number in self._shipped else (around, shipment.pickled)
        forget = [number for number, alive in self._shipped.items() if not alive()]
        for number in forget:
            del self._shipped[number]
        self._shipped[shipment.number] = weakref.ref(shipment)
        self.cursor[protocol.CALL] = protocol.UNSTARTED
        return protocol.encode((shipment.number, cargo, forget)) + encoded

    async def exchange(self, request: list[pickling.Buffer]) -> list[bytearray] | None:
        """The reply's buffers, or None if the worker has gone."""
        loop = asyncio.get_running_loop()
        try:
            for buffer in request:
                await loop.sock_sendall(self._socket, buffer)
            (head_size,) = protocol.LENGTH.unpack(await self._read(protocol.LENGTH.size))
            return [await self._read(size) for size in pickle.loads(await self._read(head_size))]
        except (EOFError, ConnectionError):
            return None

    async def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            try:
                count = self._socket.recv_into(rest)
            except BlockingIOError:
                count = await asyncio.get_running_loop().sock_recv_into(self._socket, rest)
            if not count:
                raise EOFError
            rest = rest[count:]
        return data

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def close(self) -> None:
        """Blocks until a killed process is gone."""
        self.process.wait()
        self._socket.close()

    def obituary(self) -> WorkerLostError:
        status = self.process.returncode
        if status >= 0:
            return WorkerLostError(f"its worker process exited with status {status}")
        name = next((s.name for s in signal.Signals if s == -status), "unknown")
        return WorkerLostError(f"its worker process was killed by signal {-status} ({name})")
