"""Lists of inputs and of stop words, as people type them or save them from a spreadsheet."""

from __future__ import annotations

import os
import re
from contextlib import suppress

import click

from amr.errors import InputError
from amr.readers.document import Unread
from amr.report import describe
from amr.storage.blobs import UNKNOWN, LocalFile, StandardInput

_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*)"[,;\s]*')
_COLUMN_TITLE = re.compile(r"(?i)(?:url|uri|link|address|input|path|file(?:name)?|page)s?:?")


def read_inputs(path: str) -> list[str]:
    """The inputs in a `-i` file, one a line, without blanks, `#` comments or a column's title."""
    names = [name for name in map(_first_cell, _lines(path)) if name]
    if names and _COLUMN_TITLE.fullmatch(names[0]) and not os.path.exists(names[0]):
        del names[0]
    return [os.fsdecode(name.encode()) for name in names]  # as if from the command line


def holds_urls(path: str) -> bool:
    if not os.path.isfile(path):  # a pipe can be read only once
        return False
    with suppress(OSError), open(path, "rb") as file:
        return bool(re.match(rb"(?:https?://\S+\s+){2}", file.read(4096)))
    return False


def read_stopwords(path: str) -> list[str]:
    """The words between spaces, commas or semicolons. `#` or Snowball's `|` starts a comment."""
    lines = (re.split(r"\||\s#\s", line)[0] for line in _lines(path))
    return [word.strip('"') for line in lines for word in re.findall(r"[^\s,;、]+", line)]


def _first_cell(line: str) -> str:
    quoted = _QUOTED_CELL.fullmatch(line)
    cell = quoted[1].replace('""', '"').strip() if quoted else line.partition("\t")[0].rstrip(",; ")
    return line if cell == line or os.path.exists(line) else cell


def _lines(path: str) -> list[str]:
    raw = Unread(
        path, StandardInput.take() if path == "-" else LocalFile(os.path.expanduser(path), UNKNOWN)
    )
    try:
        data = b"".join(raw.text(lambda codec: None))
    except (OSError, InputError) as error:
        reason = getattr(error, "strerror", None) or describe(error)
        raise click.UsageError(f"cannot read {path}: {reason}") from None
    lines = (line.decode(errors="replace").strip().strip("\ufeff") for line in data.splitlines())
    return [line for line in lines if line and not line.startswith("#")]
