"""Real server processes on loopback, for tests and the benchmark."""

import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress

from tests.support.helpers import wait_until


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


@contextmanager
def running(command, port=None, **settings):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), **quiet, **settings) as process:
        try:
            if port:
                wait_until(lambda: listens(port), 60)
            yield process
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
            process.kill()


@contextmanager
def dask_cluster(workers=2, nanny=True):
    """The scheduler's address, and the worker processes. A nanny restarts its worker."""
    dask, port = [sys.executable, "-m", "dask"], free_port()
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    address = f"tcp://127.0.0.1:{port}"
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(running([*dask, "scheduler", "--port", port, *local], port, cwd=folder))
        worker = [*dask, "worker", address, "--nthreads", "1", *local] + ["--no-nanny"] * (
            not nanny
        )
        processes = [stack.enter_context(running(worker, cwd=folder)) for _ in range(workers)]
        wait = (
            f"import distributed; distributed.Client({address!r}).wait_for_workers({workers}, 60)"
        )
        subprocess.run([sys.executable, "-c", wait], check=True)
        yield address, processes
