"""Compressed files, known by their first bytes, and HTTP content codings."""

from __future__ import annotations

import io
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from itertools import chain
from typing import Any

from amr.checks import KIB
from amr.errors import InputError

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
MODULES = {"gz": "isal.igzip", "bz2": "bz2", "xz": "lzma", "zst": _ZSTD}
_MAGIC = re.compile(
    rb"(?P<gz>\x1f\x8b\x08)|(?P<bz2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))|(?P<xz>\xfd7zXZ\x00)"
    rb"|(?P<zst>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
)
_CODINGS = {"gzip": "gz", "x-gzip": "gz", "zstd": "zst", "br": "br", "deflate": "deflate"}
_STEP = 256 * KIB


class DamagedError(InputError):
    """Compressed data that is cut short or corrupt."""


def kind_of(head: bytes) -> str | None:
    match = _MAGIC.match(head)
    return match.lastgroup if match else None


def kinds_of_coding(header: str) -> list[str]:
    """In the order to undo them."""
    codings = [name for name in re.findall(r"[^\s,]+", header.lower()) if name != "identity"]
    # Servers also put a charset or "none" here, and browsers ignore those.
    return [_CODINGS[name] for name in reversed(codings) if name in _CODINGS]


def unpacked(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """The same blocks, decompressed if they are a compressed file."""
    rest = iter(blocks)
    first = next(rest, b"")
    kind = kind_of(first)
    return decompress(chain([first], rest), kind) if kind else chain([first], rest)


def decompress(blocks: Iterable[bytes], kind: str) -> Iterator[bytes]:
    """A step at a time, however much one block inflates to."""
    try:
        if kind in MODULES:
            with import_module(MODULES[kind]).open(io.BufferedReader(_Reader(blocks))) as file:
                yield from iter(lambda: file.read1(_STEP), b"")
        else:
            yield from (_brotli if kind == "br" else _deflate)(blocks)
    except InputError:
        raise
    except Exception as error:  # each library has classes of its own
        if isinstance(error, OSError) and error.errno:
            raise
        raise DamagedError(f"damaged {kind} data: {error}") from error


def compressor(kind: str) -> tuple[Callable[[bytes], bytes], Callable[[], bytes]]:
    """A `compress` and a `flush` function."""
    packer: Any
    if kind in ("gz", "deflate"):
        packer = import_module("isal.isal_zlib").compressobj(wbits=31 if kind == "gz" else 15)
    else:
        name = {"bz2": "BZ2Compressor", "xz": "LZMACompressor", "zst": "ZstdCompressor"}[kind]
        packer = getattr(import_module(MODULES[kind]), name)()
    return packer.compress, packer.flush


def _deflate(blocks: Iterable[bytes]) -> Iterator[bytes]:
    unpacker = None
    for block in filter(None, blocks):
        # Some servers leave out the zlib header.
        unpacker = unpacker or zlib.decompressobj(15 if block[0] & 15 == 8 else -15)
        while not unpacker.eof and ((data := unpacker.decompress(block, _STEP)) or block):
            yield data
            block = unpacker.unconsumed_tail
    if unpacker and not unpacker.eof:
        raise EOFError("it ends too soon")


def _brotli(blocks: Iterable[bytes]) -> Iterator[bytes]:
    import brotli

    unpacker = brotli.Decompressor()
    for block in blocks:
        while (data := unpacker.process(block, output_buffer_limit=_STEP)) or block:
            yield data
            block = b""
    if not unpacker.is_finished():
        raise EOFError("it ends too soon")


class _Reader(io.RawIOBase):
    def __init__(self, blocks: Iterable[bytes]) -> None:
        self._blocks = filter(None, blocks)
        self._left = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._left = self._left or memoryview(next(self._blocks, b""))
        count = min(len(buffer), len(self._left))
        buffer[:count], self._left = self._left[:count], self._left[count:]
        return count
