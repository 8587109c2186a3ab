"""The files that appear in each attempt's working directory."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from amr.common.checks import MIB
from amr.streaming.splits import local_path

_COPY_BELOW = 16 * MIB


class Shipped(NamedTuple):
    """One file or folder that appears in each attempt's working directory."""

    name: str
    path: str
    data: bytes | None
    """None for one that is linked to, and not copied."""


def ship(files: Iterable[str], commands: list[list[str]], far: bool) -> list[Shipped]:
    """Prepare the files for each attempt's working directory.

    `files` are paths, each perhaps with `#name`. With `far`, the workers see none of our files.

    Scripts that a command names in the current folder come along too, and commands are changed
    to name them as the tasks will find them.
    """
    named: dict[str, str] = {}
    for file in files:
        path, mark, name = (file, "", "") if os.path.exists(file) else file.partition("#")
        path = local_path(path, ValueError)
        if not os.path.exists(path):
            raise ValueError(f"cannot ship {path}: no such file or folder")
        name = name or os.path.basename(os.path.abspath(path))
        if "/" in name or name in (".", ".."):
            raise ValueError(f"cannot ship {path} as {name!r}: that is not a plain name")
        if named.setdefault(name, path) != path:
            raise ValueError(f"two shipped files are named {name}")
        for command in commands:
            if not mark and os.path.abspath(command[0]) == os.path.abspath(path):
                command[0] = name
    small = sum(map(_size, named.values())) < _COPY_BELOW
    programs = {os.path.normpath(command[0]) for command in commands}
    shipped = [s for n, p in named.items() for s in _pack(n, p, far or small or n in programs)]
    for name in sorted(set(_named_in(commands))):
        if name.partition("/")[0] not in named:
            # Linked, so that a script finds the modules beside it; copied if it needs a new mode.
            needs_mode = name in programs and not os.access(name, os.X_OK)
            shipped += _pack(name, name, far or needs_mode)
    return shipped


def unpack(files: Iterable[Shipped], folder: str) -> None:
    for name, path, data in files:
        target = Path(folder, name)
        target.parent.mkdir(parents=True, exist_ok=True)
        if data is None:
            target.symlink_to(path)
        else:
            target.write_bytes(data)
            target.chmod(0o700)


def _named_in(commands: list[list[str]]) -> Iterator[str]:
    for command in commands:
        command[:] = [
            os.path.abspath(w) if w.startswith("../") and os.path.isfile(w) else w for w in command
        ]
        for word in command:
            for name in {word, *re.split(r"""[\s|;&<>()'"=]+""", word)}:
                inside = not os.path.isabs(name) and ".." not in name.split("/")
                # A data file that happens to be called `sort` must not stand in for the program.
                shadows = "/" not in name and shutil.which(name) and not os.access(name, os.X_OK)
                if inside and os.path.isfile(name) and not shadows:
                    yield os.path.normpath(name)


def _pack(name: str, path: str, copy: bool) -> Iterator[Shipped]:
    if not copy:
        yield Shipped(name, os.path.abspath(path), None)
    elif os.path.isdir(path):
        for inner in sorted(os.listdir(path)):
            yield from _pack(os.path.join(name, inner), os.path.join(path, inner), copy)
    else:
        yield Shipped(name, path, Path(path).read_bytes())


def _size(path: str) -> int:
    inside = (file for file in Path(path).rglob("*") if file.is_file())
    return os.path.getsize(path) + sum(file.stat().st_size for file in inside)
