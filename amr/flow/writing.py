"""`Flow.write`: the last stage's records, encoded, compressed and put in place atomically."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any

import anyio

from amr.flow.job import Consumer, Lists
from amr.formats.output import BY_SUFFIX, Encoder
from amr.report import Report
from amr.storage import atomic, compression

WriteRecords = Callable[[Sequence[Any]], Awaitable[None]]


def suffixes(path: str) -> tuple[str, str | None]:
    """The suffixes of the format and of the compression, in a name such as `counts.csv.gz`."""
    *rest, last = ["", *os.path.basename(path).lower().split(".")[1:]]
    return (rest[-1], last) if last in compression.MODULES else (last, None)


def writer_for(path: str) -> Consumer:
    if (kind := suffixes(path)[0]) not in BY_SUFFIX:
        known = ", ".join(f".{suffix}" for suffix in BY_SUFFIX)
        raise ValueError(
            f"write() takes the format from the suffix, and {path!r} has none of {known}"
        )

    async def consume(lists: Lists, report: Report) -> None:
        async with record_file(path, BY_SUFFIX[kind]()) as write:
            async for records in lists:
                await write(records)

    return consume


@asynccontextmanager
async def record_file(path: str, encoder: Encoder) -> AsyncIterator[WriteRecords]:
    packing = suffixes(path)[1]
    compress, flush = compression.compressor(packing) if packing else (bytes, bytes)
    async with atomic.writing(path) as write:

        async def write_records(records: Sequence[object]) -> None:
            await write(await anyio.to_thread.run_sync(lambda: compress(encoder.encode(records))))

        yield write_records
        await write(await anyio.to_thread.run_sync(lambda: compress(encoder.end()) + flush()))
