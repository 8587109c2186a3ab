"""Workers take as long to start as this process does, so for a large job both start at once."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from amr.checks import KIB, MIB

if TYPE_CHECKING:
    from amr.workers.nursery import Nursery

_PRELOAD = {
    "wordcount": "amr.flow.word_count amr.formats.tally_arrays icu4py.breakers",
    "count": "amr.flow.grouping amr.flow.tallies",
    "index": "amr.index.inverting amr.index.pages amr.formats.word_ids icu4py.breakers",
    "streaming": "amr.streaming.tasks amr.streaming.ordering",
}


@contextmanager
def head_start(words: Sequence[str]) -> Iterator[Nursery | None]:
    """A guess from the bare command line, whose parsing needs the very imports that take time."""
    command, *arguments = words or [""]
    wanted = command == "streaming" or any(map(_looks_large, arguments))
    decided = any(word.startswith(("--workers", "--cluster", "--help")) for word in arguments)
    if command not in _PRELOAD or decided or not wanted:
        yield None
        return
    from amr.workers.nursery import Nursery, usable_cores

    nursery = Nursery(cores := usable_cores())
    try:
        nursery.move_in()
        nursery.warm(cores, _PRELOAD[command].split())
        yield nursery
    finally:
        nursery.close()


def _looks_large(path: str) -> bool:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return False
    return status.st_size > (4 * KIB if stat.S_ISDIR(status.st_mode) else MIB)
