"""Hadoop's input selection: which files, cut into which map tasks. Everything here blocks."""

from __future__ import annotations

import codecs
import fnmatch
import glob
import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Self

from amr.common.checks import MIB
from amr.formats.framing import recut
from amr.report import Location
from amr.storage import compression
from amr.storage.blobs import Blob, LocalFile
from amr.streaming.errors import LaunchError
from amr.streaming.spec import Spec

_BLOCK_SIZE = 32 * MIB
_WORTH_DIVIDING = 8 * MIB
_RECURSIVE = "mapreduce.input.fileinputformat.input.dir.recursive"
_LINE_END = re.compile(rb"\r\n|[\r\n]")


class Split(Location):
    """One map task's input. As a string, it names that input."""

    number = 0
    uri: str
    blob: Blob
    start: int
    length: int

    @classmethod
    def of(cls, name: str, blob: Blob, start: int, length: int) -> Self:
        split = cls(name if length == blob.size else f"{name} (from byte {start})")
        split.uri = name if "://" in name else f"file:{os.path.abspath(name)}"
        split.blob, split.start, split.length = blob, start, length
        return split

    @property
    def packing(self) -> str | None:
        is_url = self.uri.startswith("http")  # those are decompressed as they are fetched
        return None if is_url else _packing(self.uri)

    def blocks(self) -> Iterator[tuple[int, bytes]]:
        """Whole lines as they are stored, each block with its offset. As in Hadoop, a split has
        the lines that begin after its first byte and at most at its end."""
        with self.blob.open() as file:
            file.seek(self.start)
            raw: Iterable[bytes] = iter(lambda: file.read(MIB), b"")
            if self.packing and self.blob.size:
                raw = compression.decompress(raw, self.packing)
            offset, end = self.start, self.start + self.length
            for block in recut(raw, last_line_end):
                first = _line_end_after(block, 0) if offset == self.start > 0 else 0
                is_last = not self.packing and offset + len(block) > end
                stop = _line_end_after(block, end - offset) if is_last else len(block)
                yield offset + first, block[first:stop]
                if is_last:
                    return
                offset += len(block)


def _line_end_after(block: bytes, offset: int) -> int:
    match = _LINE_END.search(block, offset)
    return match.end() if match else len(block)


def last_line_end(data: bytes) -> int:
    """Where the last whole line ends. A CR at the very end may be half of a CRLF."""
    return data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, len(data) - 1) + 1


def plain_lines(block: bytes, at_file_start: bool = False) -> bytes:
    if at_file_start:
        block = block.removeprefix(codecs.BOM_UTF8)
    if b"\r" in block:
        block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return block if not block or block.endswith(b"\n") else block + b"\n"


def make_splits(patterns: Iterable[str], spec: Spec) -> list[Split]:
    files = [
        file for value in patterns for piece in _top_level(value) for file in _files(piece, spec)
    ]
    settings, total = spec.settings, sum(blob.size for _, blob in files)
    maps = settings.number("mapreduce.job.maps", 2 if total > _WORTH_DIVIDING else 1)
    least = settings.number("mapreduce.input.fileinputformat.split.minsize", 1)
    size = max(least, 1, min(total // max(maps, 1), _BLOCK_SIZE))
    splits: list[Split] = []
    for name, blob in files:
        if spec.input_format == "NLineInputFormat":
            count = settings.number("mapreduce.input.lineinputformat.linespermap", 1, 1)
            splits += _every_n_lines(Split.of(name, blob, 0, blob.size), count)
            continue
        start = 0
        while not _packing(name) and blob.size - start > 1.1 * size:
            splits.append(Split.of(name, blob, start, size))
            start += size
        splits.append(Split.of(name, blob, start, blob.size - start))
    splits.sort(key=lambda split: -split.length)
    for number, split in enumerate(splits):
        split.number = number
    return splits


def _every_n_lines(whole: Split, count: int) -> Iterator[Split]:
    if whole.packing:
        raise LaunchError(f"NLineInputFormat cannot divide the compressed file {whole}")
    sizes = (len(line) for _, block in whole.blocks() for line in block.splitlines(True))
    start = 0
    while size := sum(islice(sizes, count)):
        # One byte early, since a split passes over the line that its first byte is in.
        yield Split.of(whole, whole.blob, max(start - 1, 0), size - (not start))
        start += size


def _packing(name: str) -> str | None:
    suffix = name.rpartition(".")[2]
    return suffix if suffix in ("gz", "bz2", "deflate", "zst") else None


def _files(pattern: str, spec: Spec) -> Iterator[tuple[str, Blob]]:
    if pattern.startswith("s3://"):
        yield from _objects(pattern, spec)
        return
    pattern = local_path(pattern, LaunchError)
    matches = sorted({path for choice in _choices(pattern) for path in _glob(choice)})
    if not (matches := [path for path in matches if _is_visible(os.path.abspath(path))]):
        reason = "matches 0 files" if re.search(r"[*?[{]", pattern) else "does not exist"
        raise LaunchError(f"input path {pattern} {reason}")
    for path in matches:
        yield from _files_in(path, spec)


def _files_in(path: str, spec: Spec) -> Iterator[tuple[str, Blob]]:
    if os.path.isfile(path):
        yield path, LocalFile(os.path.abspath(path), 0).pinned()
        return
    if not os.path.isdir(path):
        raise LaunchError(f"input path {path} is not a regular file")
    for name in filter(_is_visible, sorted(os.listdir(path))):
        inner = os.path.join(path, name)
        if not os.path.isdir(inner) or _descends(inner, spec):
            yield from _files_in(inner, spec)


def _objects(pattern: str, spec: Spec) -> Iterator[tuple[str, Blob]]:
    from amr.storage import s3

    for choice in _choices(pattern):
        for location, content, *_ in s3.list_objects(choice):
            if isinstance(content, Exception):
                raise LaunchError(f"input path {location}: {content}")
            below = location.split("/")[choice.rstrip("/").count("/") + 1 :]
            visible = all(map(_is_visible, below or [location]))
            if visible and (len(below) < 2 or _descends(location.rpartition("/")[0], spec)):
                yield location, content


def _descends(folder: str, spec: Spec) -> bool:
    if spec.settings.flag(_RECURSIVE):
        return True
    if spec.settings.flag("mapreduce.input.fileinputformat.input.dir.nonrecursive.ignore.subdirs"):
        return False
    raise LaunchError(f"not a file: {folder}; to read subdirectories, pass -D {_RECURSIVE}=true")


def local_path(location: str, error: type[Exception]) -> str:
    if location.startswith("file:"):
        return "/" + location[5:].lstrip("/")
    if scheme := re.match(r"(\w+)://", location):
        raise error(f"amr cannot reach {scheme[1]}:// locations, such as {location}")
    return location


def _is_visible(path: str) -> bool:
    return not os.path.basename(path).startswith(("_", "."))


def _top_level(text: str) -> list[str]:
    """Cut at commas, except inside braces."""
    pieces, depth = [""], 0
    for token in re.findall(r"(?s)\\.|.", text):
        depth += (token == "{") - (token == "}")
        if token == "," and not depth:
            pieces.append("")
        else:
            pieces[-1] += token
    return pieces


def _choices(pattern: str) -> list[str]:
    innermost = re.search(r"(?<!\\)\{((?:\\.|[^{}\\])*)\}", pattern)
    if not innermost:
        return [pattern]
    before, after = pattern[: innermost.start()], pattern[innermost.end() :]
    return [c for choice in _top_level(innermost[1]) for c in _choices(before + choice + after)]


def _glob(pattern: str) -> list[str]:
    paths = ["/" if pattern.startswith("/") else ""] if pattern else []
    for part in filter(None, pattern.split("/")):
        if re.search(r"[*?[\\]", part):
            part = re.sub(r"\\(.)|\[\^", lambda m: glob.escape(m[1]) if m[1] else "[!", part)
            folders = [path for path in paths if os.path.isdir(path or ".")]
            paths = [
                os.path.join(f, n)
                for f in folders
                for n in fnmatch.filter(os.listdir(f or "."), part)
            ]
        else:
            paths = [os.path.join(path, part) for path in paths]
    return list(filter(os.path.exists, paths))
