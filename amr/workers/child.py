"""A worker process: it runs one function call at a time, and holds nothing that matters."""

import gc
import mmap
import os
import pickle
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, BinaryIO

from amr.errors import UsageError
from amr.report import describe
from amr.workers import pickling, protocol
from amr.workers.exceptions import PackedError
from amr.workers.module_sync import synchronise
from amr.workers.user_modules import ModuleState

_MOST_GARBAGE = 4 << 20  # bytes of pickled functions


def main(socket_fd: int, cursor_fd: int, preload: list[str]) -> None:
    pickling.in_worker = True
    for descriptor in (socket_fd, cursor_fd):
        os.set_inheritable(descriptor, False)
    cursor = memoryview(mmap.mmap(cursor_fd, protocol.CURSOR_BYTES)).cast("q")
    connection = socket.socket(fileno=socket_fd)
    incoming = connection.makefile("rb")
    gc.set_threshold(100_000, 20, 100)  # batches make many containers, and few cycles
    for module in preload:
        import_module(module)
    gc.freeze()
    jobs = _Jobs()
    with suppress(EOFError, ConnectionError):
        while True:
            request, argument = _receive(incoming), _receive(incoming)
            cursor[protocol.CALL] = protocol.UNTIMED
            reply = _answer(jobs, request, argument, cursor)
            with suppress(OSError, ValueError, AttributeError):
                sys.stdout.flush()
                sys.stderr.flush()
            for buffer in reply:
                connection.sendall(buffer)
            del request, argument, reply


def _receive(incoming: BinaryIO) -> Callable[[], Any]:
    def read(size: int) -> bytes:
        if len(data := incoming.read(size)) < size:
            raise EOFError
        return data

    (head_size,) = protocol.LENGTH.unpack(read(protocol.LENGTH.size))
    body, *buffers = map(read, pickle.loads(read(head_size)))
    return lambda: pickling.loads(body, buffers)


def _answer(
    jobs: "_Jobs",
    request: Callable[[], Any],
    argument: Callable[[], Any],
    cursor: protocol.Cursor,
) -> list[pickling.Buffer]:
    try:
        try:
            function, value = jobs.function_for(request()), argument()
        except Exception as error:
            raise UsageError(
                f"a worker could not load a function or its input ({describe(error)}); define it "
                "in an importable module, in the main script or in a function, or pass workers=0"
            ) from error
        return protocol.encode((function(value, cursor), None))
    except BaseException as error:
        return protocol.encode((None, PackedError.pack(error)))


@dataclass(eq=False, repr=False)
class _Job:
    """What this worker has been sent of one job."""

    surroundings: protocol.Surroundings
    module_states: list[ModuleState] = field(default_factory=list)
    functions: dict[int, protocol.Function | bytes] = field(default_factory=dict)
    size: int = 0


class _Jobs:
    """The running jobs' functions, which stay between calls."""

    def __init__(self) -> None:
        self._jobs: dict[int, _Job] = {}
        self._current = -1
        self._surroundings: object = None
        self._garbage = 0

    def function_for(self, request: protocol.Request) -> protocol.Function:
        """A request's function. It also sets the job's folder, path, environment and globals."""
        self._forget(request.ended_jobs)
        if request.surroundings:
            self._jobs[request.job] = _Job(request.surroundings)
        job = self._jobs[request.job]
        job.module_states += map(pickle.loads, request.module_states)
        if request.pickled:
            job.functions[request.function] = request.pickled
            job.size += len(request.pickled)
        if request.job != self._current or request.module_states:
            self._current = -1
            self._enter(job)
            self._current = request.job
        if isinstance(function := job.functions[request.function], bytes):
            loaded: protocol.Function = pickling.loads(function)
            job.functions[request.function] = loaded
            return loaded
        return function

    def _enter(self, job: _Job) -> None:
        if job.surroundings != self._surroundings:
            folder, sys.path[:], environment, _ = self._surroundings = job.surroundings
            os.chdir(folder)
            for name in os.environ.keys() - environment.keys():
                del os.environ[name]
            os.environ.update(environment.items() - os.environ.items())
        if context := job.surroundings.decimal_context:
            import_module("decimal").setcontext(pickle.loads(context))
        for state in job.module_states:
            synchronise(state)

    def _forget(self, numbers: list[int]) -> None:
        self._garbage += sum(self._jobs.pop(number).size for number in numbers)
        if self._garbage > _MOST_GARBAGE:  # functions and tracebacks are in reference cycles
            self._garbage = 0
            gc.collect()
