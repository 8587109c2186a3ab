"""A worker process: it runs one function call at a time, and holds nothing that matters."""

import gc
import mmap
import os
import pickle
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any, BinaryIO

from amr.errors import UsageError, describe
from amr.workers import pickling, protocol
from amr.workers.pickling import PackedError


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
    shelf = _Shelf()
    with suppress(EOFError, ConnectionError):
        while True:
            request, argument = _receive(incoming), _receive(incoming)
            cursor[protocol.CALL] = protocol.UNTIMED
            reply = _answer(shelf, request, argument, cursor)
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
    shelf: "_Shelf",
    request: Callable[[], Any],
    argument: Callable[[], Any],
    cursor: protocol.Cursor,
) -> list[pickling.Buffer]:
    try:
        try:
            function, value = shelf.take(*request()), argument()
        except Exception as error:
            raise UsageError(
                f"a worker could not load a function or its input ({describe(error)}); define it "
                "in an importable module, in the main script or in a function, or pass workers=0"
            ) from error
        return protocol.encode((function(value, cursor), None))
    except BaseException as error:
        return protocol.encode((None, PackedError.pack(error)))


class _Shelf:
    """Functions stay between calls, each with the folder, path and environment of its job."""

    def __init__(self) -> None:
        self._shipments: dict[int, tuple[Any, protocol.Function | bytes]] = {}
        self._surroundings: Any = None

    def take(self, number: int, shipment: Any, forget: list[int]) -> protocol.Function:
        for old in forget:
            self._shipments.pop(old, None)
        if shipment:
            self._shipments[number] = shipment
        surroundings, function = self._shipments[number]
        if surroundings != self._surroundings:
            folder, sys.path[:], environment = self._surroundings = surroundings
            os.chdir(folder)
            for name in os.environ.keys() - environment.keys():
                del os.environ[name]
            os.environ.update(environment.items() - os.environ.items())
        if isinstance(function, bytes):
            loaded: protocol.Function = pickling.loads(function)
            self._shipments[number] = surroundings, loaded
            return loaded
        return function
