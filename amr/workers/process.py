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
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from amr.errors import WorkerLostError
from amr.workers import pickling, protocol
from amr.workers.job_code import JobCode, PickledFunction, surroundings, unpicklable

# Not `-m`, and never the caller's `__main__`: a script needs no guard.
_START = (
    "import sys; _, pipe, cursor, preload, *sys.path[:] = sys.argv; "
    "from amr.workers.child import main; main(int(pipe), int(cursor), preload.split())"
)


@dataclass(eq=False, repr=False)
class _Sent:
    """What a worker already has of one job."""

    job: weakref.ref[JobCode]
    functions: set[int]
    module_states: int = 0


class Worker:
    """A child process and its socket.

    It leads its own process group, so Ctrl-C passes it by and a kill reaches its children.
    """

    def __init__(self, preload: Sequence[str]) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs, tempfile.TemporaryFile() as shared:
            for end in (self._socket, theirs):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
            self._socket.setblocking(False)
            shared.truncate(protocol.CURSOR_BYTES)
            self.cursor = memoryview(mmap.mmap(shared.fileno(), protocol.CURSOR_BYTES)).cast("q")
            descriptors = (theirs.fileno(), shared.fileno())
            _, path, environment, _ = surroundings()
            arguments = [*map(str, descriptors), " ".join(preload), *map(str, path)]
            self.process = subprocess.Popen(
                [sys.executable, "-c", _START, *arguments],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                env=environment,
                start_new_session=True,
            )
        self._sent: dict[int, _Sent] = {}

    def request(self, function: PickledFunction, argument: object) -> list[pickling.Buffer]:
        """The message that has this worker call the function."""
        job, pickled = function.job, function.pickled
        met: pickling.Met = []
        try:
            encoded = protocol.encode(argument, met)
        except Exception as error:
            raise unpicklable("a record", error) from error
        job.note(met)
        ended = [n for n, sent in self._sent.items() if getattr(sent.job(), "released", True)]
        for number in ended:
            del self._sent[number]
        is_new = job.number not in self._sent
        sent = self._sent.setdefault(job.number, _Sent(weakref.ref(job), set()))
        request = protocol.Request(
            job.number,
            job.surroundings if is_new else None,
            job.module_states[sent.module_states :],
            function.number,
            None if function.number in sent.functions else pickled,
            ended,
        )
        sent.functions.add(function.number)
        sent.module_states = len(job.module_states)
        self.cursor[protocol.CALL] = protocol.UNSTARTED
        return protocol.encode(request) + encoded

    async def exchange(self, request: list[pickling.Buffer]) -> list[bytearray] | None:
        """Send a request, and return the reply's buffers, or None if the worker has gone."""
        try:
            await self._send(deque(request))
            (head_size,) = protocol.LENGTH.unpack(await self._read(protocol.LENGTH.size))
            return [await self._read(size) for size in pickle.loads(await self._read(head_size))]
        except (EOFError, ConnectionError):
            return None

    async def _send(self, buffers: deque[pickling.Buffer]) -> None:
        """Send many buffers with each system call, since a batch may have one for each page."""
        while buffers:
            try:
                sent = self._socket.sendmsg(list(islice(buffers, 64)))
            except BlockingIOError:
                await asyncio.get_running_loop().sock_sendall(self._socket, buffers.popleft())
                continue
            while buffers and sent >= len(buffers[0]):
                sent -= len(buffers.popleft())
            if sent:
                buffers[0] = memoryview(buffers[0])[sent:]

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
        """Block until a process that was killed is gone, and close its socket."""
        self.process.wait()
        self._socket.close()

    def exit_error(self) -> WorkerLostError:
        status = self.process.returncode
        if status >= 0:
            return WorkerLostError(f"its worker process exited with status {status}")
        name = next((s.name for s in signal.Signals if s == -status), "unknown")
        return WorkerLostError(f"its worker process was killed by signal {-status} ({name})")
