"""One run of a command: feed it, listen to it, and never leave it behind. It blocks."""

from __future__ import annotations

import errno
import fcntl
import os
import re
import selectors
import shlex
import shutil
import signal
import subprocess
import termios
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, NamedTuple

from amr.common.checks import KIB, MIB
from amr.streaming.errors import CommandError

_TAIL = 2 * KIB
_LONGEST_REPORT = 64 * KIB
_INTERPRETERS = {".py": "python3", ".rb": "ruby", ".r": "Rscript", ".awk": "awk -f", ".pl": "perl"}
_POLL = 0.05


class Setting(NamedTuple):
    """Where and how an attempt's commands run."""

    folder: str
    environment: dict[str, str]
    timeout: float | None
    exit_status_counts: bool
    pulse: Callable[[], None]


class Reporter:
    """Reads stderr: counters, status, and the tail of everything else."""

    def __init__(self, prefix: str) -> None:
        self._reports = re.compile(rb"(?m)^%b(.*)\n" % re.escape(prefix.encode()))
        self._unfinished = self._tail = b""
        self.counters: Counter[str] = Counter()
        self.status = ""

    @property
    def tail(self) -> str:
        return "\n".join(self._tail.decode(errors="replace").strip().splitlines()[-20:])

    def hear(self, data: bytes) -> None:
        """Take in some of stderr. Empty bytes mean its end."""
        text = self._unfinished + (data.replace(b"\r", b"\n") or b"\n")
        cut = text.rfind(b"\n") + 1 if len(text) < 2 * _LONGEST_REPORT else len(text)
        pieces, self._unfinished = self._reports.split(text[:cut]), text[cut:]
        self._tail = (self._tail + b"".join(pieces[::2]))[-_TAIL:]
        for line, times in Counter(pieces[1::2]).items():
            report = line.decode(errors="replace")
            if counter := re.fullmatch(r"counter:\s*([^,]*,[^,]*),([+-]?\d{1,19})\s*", report):
                self.counters[counter[1]] += times * int(counter[2])
            elif report.startswith("status:"):
                self.status = report[7:].strip()
            else:
                self._tail += b"cannot parse reporter line: %b\n" % line[:200]


def run(
    command: list[str],
    feed: Iterable[bytes],
    output: IO[bytes],
    setting: Setting,
    reporter: Reporter,
) -> None:
    """Run a command. Its output goes to a file, so it is never stuck writing while we are too."""
    with _own_group() as group:
        process = _start(command, output, group, setting)
        try:
            stalled = _converse(process, iter(feed), output, setting, reporter)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(group, signal.SIGKILL)
            process.kill()
            process.__exit__(None, None, None)
            reporter.hear(b"")
    status = process.returncode
    if stalled:
        fate = f"made no progress for {setting.timeout:g} s and was killed"
    elif status and setting.exit_status_counts:
        fate = f"exited with status {status}" if status > 0 else f"was killed by signal {-status}"
    else:
        return
    said = f"\nIts stderr ended with:\n{reporter.tail}" if reporter.tail else ""
    if {"|", ">", "<", "&&"} & set(command):
        said += "\nThere is no shell; for a pipeline, write sh -c '...'"
    raise CommandError(f"`{shlex.join(command)}` {fate}{said}")


@contextmanager
def _own_group() -> Iterator[int]:
    """A process group whose leader kills it when we go, even if we are killed."""
    script = ["/bin/sh", "-c", "read -r never; kill -9 0"]
    with subprocess.Popen(script, stdin=subprocess.PIPE, process_group=0) as leader:
        yield leader.pid


def _start(
    command: list[str], output: IO[bytes], group: int, setting: Setting
) -> subprocess.Popen[bytes]:
    here = os.path.join(setting.folder, command[0])
    path = setting.environment.get("PATH")
    program = here if os.path.isfile(here) else shutil.which(command[0], path=path)
    if not program:
        raise CommandError(f"cannot find {command[0]} in the task's folder or on PATH")

    def spawn(*launcher: str) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [*launcher, *command[1:]],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.PIPE,
            cwd=setting.folder,
            env=setting.environment,
            process_group=group,
        )

    try:
        return spawn(program)
    except OSError as error:
        with open(program, "rb") as file:
            first_line = file.readline(200)
        if error.errno == errno.ENOEXEC and b"#!" not in first_line:
            if interpreter := _INTERPRETERS.get(os.path.splitext(program)[1].lower()):
                hint = f"add one, or write '{interpreter} {command[0]}'"
                raise CommandError(f"{command[0]} has no #! line; {hint}") from None
            return spawn("/bin/sh", program)
        raise CommandError(
            f"cannot run {command[0]}: {error.strerror}. Its first line is {first_line!r}; the "
            "interpreter must exist, with no byte order mark before it and no CR after it"
        ) from None


def _converse(
    process: subprocess.Popen[bytes],
    feed: Iterator[bytes],
    output: IO[bytes],
    setting: Setting,
    reporter: Reporter,
) -> bool:
    """Feed the command until it exits, or stalls (True). Any reading or writing is progress."""
    stdin, stderr = process.stdin, process.stderr
    assert stdin and stderr  # noqa: PT018
    os.set_blocking(stdin.fileno(), False)
    with suppress(OSError, AttributeError):
        fcntl.fcntl(stdin, fcntl.F_SETPIPE_SZ, MIB)
    pending = memoryview(b"")
    last_progress, written = time.monotonic(), (0, b"")
    with selectors.DefaultSelector() as selector:
        selector.register(stdin, selectors.EVENT_WRITE)
        selector.register(stderr, selectors.EVENT_READ)
        while True:
            setting.pulse()
            if not selector.get_map():
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL)
            exited = process.poll() is not None
            ready = selector.select(0 if exited else _POLL) if selector.get_map() else []
            for key, _ in ready:
                if key.fileobj is stderr:
                    reporter.hear(data := os.read(key.fd, _LONGEST_REPORT))
                    if not data:
                        selector.unregister(stderr)
                    continue
                pending = pending or memoryview(next(filter(None, feed), b""))
                finished = not pending or exited
                try:
                    pending = pending[os.write(key.fd, pending) :]
                except BrokenPipeError:  # it has read all that it wants
                    finished = True
                if finished:
                    selector.unregister(stdin)
                    stdin.close()
            if exited and not ready:
                return False
            if ready or written != (written := (os.fstat(output.fileno()).st_size, _unread(stdin))):
                last_progress = time.monotonic()
            elif setting.timeout and time.monotonic() - last_progress > setting.timeout:
                return True


def _unread(pipe: IO[bytes]) -> bytes:
    """How full the pipe is: it changes while a slow command reads."""
    with suppress(OSError, ValueError):
        return fcntl.ioctl(pipe, termios.FIONREAD, bytes(4))
    return b""
