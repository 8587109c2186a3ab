"""Lists of inputs and of stop words, as people type them or save them from a spreadsheet."""

from __future__ import annotations

import os
import re
from contextlib import suppress

import click

from amr.cli.list_tables import COLUMN_TITLE, column_of_inputs
from amr.errors import InputError
from amr.readers.unread import Unread
from amr.report import describe
from amr.storage.blobs import UNKNOWN, LocalFile, StandardInput
from amr.text.stop_words import stopwords

_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*)"[,;\s]*')


def read_inputs(path: str) -> list[str]:
    """The inputs in a `-i` file: a table's column of them, or else one a line, without blanks,
    `#` comments or a column's title."""
    data = _read(path)
    names = column_of_inputs(data.decode(errors="replace"), path)
    if names is None:
        names = [name for name in map(_first_cell, _lines(data)) if name]
        if names and COLUMN_TITLE.fullmatch(names[0]) and not os.path.exists(names[0]):
            del names[0]
    return [os.fsdecode(name.encode()) for name in names]  # as if from the command line


def stopwords_named(names: str) -> list[str]:
    """The words of one `--stopwords`: files and languages, with commas between. A file wins."""
    words: list[str] = []
    for name in [names] if _is_a_file(names) else filter(None, map(str.strip, names.split(","))):
        if _is_a_file(name) or not name.replace("-", "").isalpha():
            words += _read_stopwords(name)
            continue
        try:
            words += stopwords(name)
        except ValueError as error:
            raise click.UsageError(f"there is no file called {name}, and {error}") from None
    return words


def _is_a_file(name: str) -> bool:
    path = os.path.expanduser(name)
    return name == "-" or (os.path.exists(path) and not os.path.isdir(path))


def holds_urls(path: str) -> bool:
    if not os.path.isfile(path):  # a pipe can be read only once
        return False
    with suppress(OSError), open(path, "rb") as file:
        return bool(re.match(rb"(?:https?://\S+\s+){2}", file.read(4096)))
    return False


def _read_stopwords(path: str) -> list[str]:
    """The words between spaces, commas or semicolons. `#` or Snowball's `|` starts a comment."""
    lines = (re.split(r"\||\s#\s", line)[0] for line in _lines(_read(path)))
    return [word.strip('"') for line in lines for word in re.findall(r"[^\s,;、]+", line)]


def _first_cell(line: str) -> str:
    quoted = _QUOTED_CELL.fullmatch(line)
    cell = quoted[1].replace('""', '"').strip() if quoted else line.partition("\t")[0].rstrip(",; ")
    return line if cell == line or os.path.exists(line) else cell


def _read(path: str) -> bytes:
    raw = Unread(
        path, StandardInput.take() if path == "-" else LocalFile(os.path.expanduser(path), UNKNOWN)
    )
    try:
        return b"".join(raw.text(lambda codec: None))
    except (OSError, InputError) as error:
        reason = getattr(error, "strerror", None) or describe(error)
        raise click.UsageError(f"cannot read {path}: {reason}") from None


def _lines(data: bytes) -> list[str]:
    lines = (line.decode(errors="replace").strip().strip("\ufeff") for line in data.splitlines())
    return [line for line in lines if line and not line.startswith("#")]
