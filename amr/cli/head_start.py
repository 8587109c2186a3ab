"""Workers take as long to start as this process does, so for a large job both start at once."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import pairwise
from typing import TYPE_CHECKING

from amr.common.checks import KIB, MIB
from amr.workers.allocator import keep_buffers

if TYPE_CHECKING:
    from amr.workers.supervisor import Supervisor

_PRELOAD = {
    "wordcount": "amr.counting.words amr.counting.tally_arrays icu4py.breakers",
    "count": "amr.counting.fields amr.counting.reducers",
    "index": "amr.index.inverting amr.index.pages amr.text.word_ids icu4py.breakers",
    "streaming": "amr.streaming.tasks amr.streaming.ordering",
}


@contextmanager
def head_start(words: Sequence[str]) -> Iterator[Supervisor | None]:
    """Start workers early if the raw command line suggests a large job. Parsing it takes time."""
    command, *arguments = words or [""]
    lists = [path for flag, path in pairwise(arguments) if flag in ("-i", "--inputs-from")]
    has_many = any(_looks_large(path, 4 * KIB) for path in lists)
    has_many = has_many or "--crawl" in arguments
    has_many = has_many or any(".warc" in name and _looks_large(name) for name in arguments)
    wanted = command == "streaming" or has_many or any(map(_looks_large, arguments))
    decided = any(word.startswith(("--workers", "--cluster", "--help")) for word in arguments)
    if command not in _PRELOAD or decided or not wanted:
        yield None
        return
    from amr.workers.supervisor import Supervisor, usable_cores

    supervisor = Supervisor(cores := usable_cores())
    try:
        supervisor.acquire_folder()
        pages = ["turbohtml"] * (has_many and command != "count")
        pages += ["pyarrow.parquet"] * any(
            name.endswith(".parquet") and find_spec("pyarrow") for name in arguments
        )
        supervisor.warm(cores, _PRELOAD[command].split() + pages)
        keep_buffers()
        yield supervisor
    finally:
        supervisor.close()


def _looks_large(path: str, size: int = MIB) -> bool:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return False
    return status.st_size > (4 * KIB if stat.S_ISDIR(status.st_mode) else size)
