"""Owns worker processes and the scratch folder, whichever loop or thread is using them."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from amr.workers.process import Worker

IDLE_SECONDS = 10.0

# Its input ends when we die, even by SIGKILL. A thread in each worker could not do this job,
# because a call that is stuck in C keeps the GIL.
_JANITOR = """
while read -r line; do groups=$line; done
for group in $groups; do kill -9 "-$group"; done
rm -rf "$1" || { sleep 1; rm -rf "$1"; }
"""


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError), open("/sys/fs/cgroup/cpu.max") as limits:
        quota, period = map(int, limits.read().split())  # a container's
        return min(cores or 1, -(-quota // period))
    return cores or 1


class Supervisor:
    """Starts, lends out and stops worker processes, and owns the scratch folder."""

    def __init__(self, keep: int) -> None:
        self._keep = keep
        self._lock = threading.RLock()
        self._workers: set[Worker] = set()
        self._idle: list[tuple[Worker, float]] = []
        self._janitor: subprocess.Popen[bytes] | None = None
        self._timer: threading.Timer | None = None
        self._folder: str | None = None
        self._folder_users = 0
        self.pid = os.getpid()

    @property
    def in_use(self) -> bool:
        return self._folder is not None

    @property
    def workers(self) -> int:
        return len(self._workers)

    def acquire_folder(self) -> str:
        """A private folder that lasts until all who acquired it have released it."""
        with self._lock:
            if self._folder is None:
                self._folder = tempfile.mkdtemp(prefix="amr-")
                self._janitor = subprocess.Popen(
                    ["/bin/sh", "-c", _JANITOR, "amr-janitor", self._folder],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
            self._folder_users += 1
            return self._folder

    def release_folder(self) -> None:
        with self._lock:
            self._folder_users -= 1
            if self._folder and not self._folder_users and not self._workers:
                self.close()

    def warm(self, count: int, preload: Sequence[str] = ()) -> None:
        with self._lock:
            while len(self._workers) < count:
                self.give_back(self._spawn(preload))

    def borrow(self) -> Worker:
        with self._lock:
            while self._idle:
                worker, _ = self._idle.pop()
                if worker.process.poll() is None:
                    return worker
                self.discard(worker)
            return self._spawn(())

    def give_back(self, worker: Worker) -> None:
        with self._lock:
            self._idle.append((worker, time.monotonic()))
            self._schedule_pruning()

    def discard(self, worker: Worker) -> None:
        worker.kill()
        worker.close()
        with self._lock:
            self._workers.discard(worker)
            self._tell_janitor()

    def close(self) -> None:
        if os.getpid() != self.pid:  # a forked child must leave its parent's workers alone
            return
        with self._lock:
            if self._timer:
                self._timer.cancel()
            for worker in self._workers:
                worker.kill()
            for worker in self._workers:
                worker.close()
            if self._folder:
                shutil.rmtree(self._folder, ignore_errors=True)
            if self._janitor:
                self._janitor.kill()
                self._janitor.communicate()
            self._workers, self._idle = set(), []
            self._timer = self._folder = self._janitor = None

    def _spawn(self, preload: Sequence[str]) -> Worker:
        worker = Worker(preload)
        self._workers.add(worker)
        self._tell_janitor()
        return worker

    def _tell_janitor(self) -> None:
        if self._janitor and self._janitor.stdin:
            line = " ".join(str(worker.process.pid) for worker in self._workers) + "\n"
            with suppress(BrokenPipeError):
                self._janitor.stdin.write(line.encode())

    def _schedule_pruning(self) -> None:
        if self._timer is None and len(self._idle) > self._keep:
            self._timer = threading.Timer(IDLE_SECONDS / 2, self._prune)
            self._timer.daemon = True
            self._timer.start()

    def _prune(self) -> None:
        with self._lock:
            self._timer = None
            long_ago = time.monotonic() - IDLE_SECONDS
            while len(self._idle) > self._keep and self._idle[0][1] < long_ago:
                self.discard(self._idle.pop(0)[0])
            if not self._workers and not self._folder_users:
                self.close()
            self._schedule_pruning()
