import asyncio
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
AMR = [sys.executable, "-W", "error", "-m", "amr"]


def cli(*arguments, stdin=b"", **settings):
    done = subprocess.run(
        [*AMR, *map(str, arguments)], input=stdin, capture_output=True, **settings
    )
    done.out, done.err = done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")
    assert "Traceback" not in done.err, done.err
    return done


def script(folder, source):
    path = folder / "script.py"
    path.write_text(textwrap.dedent(source))
    return [sys.executable, "-W", "error", str(path)]


def output_of(command, **settings):
    done = subprocess.run(command, capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stderr
    assert not done.stderr
    return done.stdout


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return value


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.01)


def as_step(function, is_async):
    async def coroutine(value):
        await asyncio.sleep(0)
        return function(value)

    return coroutine if is_async else function


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Calls:
    """Counts calls across processes, in a file."""

    def __init__(self, folder):
        self.path = folder / "calls"
        self.path.touch()

    def note(self, name):
        """How many times this name has been noted, this time included."""
        with self.path.open("a") as file:
            file.write(f"{name}\n")
        return self.count(name)

    def count(self, name):
        return self.all().count(str(name))

    def all(self):
        return self.path.read_text().splitlines()
