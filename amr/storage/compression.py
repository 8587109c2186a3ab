"""Compressed files, known by their first bytes, and HTTP content codings."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib import import_module
from itertools import chain
from typing import Any

from amr.common.checks import KIB
from amr.errors import InputError

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
MODULES = {"gz": "isal.igzip", "bz2": "bz2", "xz": "lzma", "zst": _ZSTD}
_MAGIC = re.compile(
    rb"(?P<gz>\x1f\x8b\x08)|(?P<bz2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))|(?P<xz>\xfd7zXZ\x00)"
    rb"|(?P<zst>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
)
_CODINGS = {"gzip": "gz", "x-gzip": "gz", "zstd": "zst", "br": "br", "deflate": "deflate"}
_STEP = 256 * KIB
_MAGIC_SIZE = 10


class DamagedError(InputError):
    """Compressed data that is cut short or corrupt."""


def kind_of(head: bytes) -> str | None:
    match = _MAGIC.match(head)
    return match.lastgroup if match else None


def kinds_of_coding(header: str) -> list[str]:
    """The compressions that a Content-Encoding names, in the order to undo them."""
    codings = [name for name in re.findall(r"[^\s,]+", header.lower()) if name != "identity"]
    # Servers also put a charset or "none" here, and browsers ignore those.
    return [_CODINGS[name] for name in reversed(codings) if name in _CODINGS]


def unpacked(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """The same blocks, decompressed if they are a compressed file."""
    rest = iter(blocks)
    first = next(rest, b"")
    kind = kind_of(first)
    return decompress(chain([first], rest), kind) if kind else chain([first], rest)


def decompress(blocks: Iterable[bytes], kind: str, ignore_trailer: bool = False) -> Iterator[bytes]:
    """Every stream in the data, a step at a time, however much one block inflates to.

    The libraries' own readers take a damaged or padded later stream for the end of the file.
    `ignore_trailer` passes over bytes after a stream that begin no other, as browsers do.
    """
    try:
        yield from _brotli(blocks) if kind == "br" else _streams(blocks, kind, ignore_trailer)
    except InputError:
        raise
    except Exception as error:  # each library has classes of its own
        if isinstance(error, OSError) and error.errno:
            raise
        raise DamagedError(f"damaged {kind} data: {error}") from error


def _streams(blocks: Iterable[bytes], kind: str, ignore_trailer: bool) -> Iterator[bytes]:
    # Short blocks, since what follows a stream in its block is copied.
    rest = (
        block[at : at + _STEP // 4] for block in blocks for at in range(0, len(block), _STEP // 4)
    )
    data, is_first = b"", True
    while True:
        data = data if is_first else data.lstrip(b"\0")  # xz and tape archives pad
        while len(data) < _MAGIC_SIZE and (more := next(rest, b"")):
            data = data + more if is_first else (data + more).lstrip(b"\0")
        if not data or (ignore_trailer and not is_first and not _may_start(data, kind)):
            return
        unpacker, is_first = _decompressor(kind, data), False
        while not unpacker.eof:
            if not data and unpacker.needs_input and not (data := next(rest, b"")):
                raise EOFError("it ends too soon")
            if output := unpacker.decompress(data, _STEP):
                yield output
            data = b""
        data = unpacker.unused_data


def _may_start(data: bytes, kind: str) -> bool:
    if kind == "deflate":
        return data[0] & 15 == 8 and int.from_bytes(data[:2]) % 31 == 0
    return kind_of(data) == kind or data[:2] == b"\x1f\x8b"


def _decompressor(kind: str, head: bytes) -> Any:
    if kind == "gz":
        return _Inflater(31)
    if kind == "deflate":  # some servers leave out the zlib header
        return _Inflater(15 if _may_start(head, kind) else -15)
    name = {"bz2": "BZ2Decompressor", "xz": "LZMADecompressor", "zst": "ZstdDecompressor"}[kind]
    return getattr(import_module(MODULES[kind]), name)()


class _Inflater:
    """zlib's decompressor, with the interface of the others."""

    eof, needs_input, unused_data = False, True, b""

    def __init__(self, wbits: int) -> None:
        self._inner = import_module("isal.isal_zlib").decompressobj(wbits)

    def decompress(self, data: bytes, most: int) -> bytes:
        inner = self._inner
        output: bytes = inner.decompress(data or inner.unconsumed_tail, most)
        self.eof, self.unused_data = inner.eof, inner.unused_data
        self.needs_input = not inner.unconsumed_tail and len(output) < most
        return output


def compressor(kind: str) -> tuple[Callable[[bytes], bytes], Callable[[], bytes]]:
    """A `compress` and a `flush` function."""
    packer: Any
    if kind in ("gz", "deflate"):
        packer = import_module("isal.isal_zlib").compressobj(wbits=31 if kind == "gz" else 15)
    else:
        name = {"bz2": "BZ2Compressor", "xz": "LZMACompressor", "zst": "ZstdCompressor"}[kind]
        packer = getattr(import_module(MODULES[kind]), name)()
    return packer.compress, packer.flush


def _brotli(blocks: Iterable[bytes]) -> Iterator[bytes]:
    import brotli

    unpacker = brotli.Decompressor()
    for block in blocks:
        while (data := unpacker.process(block, output_buffer_limit=_STEP)) or block:
            yield data
            block = b""
    if not unpacker.is_finished():
        raise EOFError("it ends too soon")


def decoded(blocks: Iterable[bytes], codings: Sequence[str]) -> Iterator[bytes]:
    """A response's body without its Content-Encoding, and without a file's own compression."""
    for kind in codings[:4]:
        blocks = decompress(blocks, kind, ignore_trailer=True)
    return unpacked(blocks)
