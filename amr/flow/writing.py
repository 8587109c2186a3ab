"""`Flow.write`: the last stage's records, encoded, compressed and put in place atomically."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, closing
from functools import partial
from typing import Any

import anyio

from amr.flow.evaluation import Consumer, Lists
from amr.formats import parquet
from amr.formats.output import BY_SUFFIX, Encoder
from amr.report import Report
from amr.storage import atomic, compression

WriteRecords = Callable[[Sequence[Any]], Awaitable[None]]


def suffixes(path: str) -> tuple[str, str | None]:
    """The suffixes of the format and of the compression, in a name such as `counts.csv.gz`."""
    *rest, last = ["", *os.path.basename(path).lower().split(".")[1:]]
    return (rest[-1], last) if last in compression.MODULES else (last, None)


def writer_for(path: str) -> Consumer:
    if suffixes(path) == ("parquet", None):
        parquet.check_installed()
        return partial(_write_parquet, path)
    if (kind := suffixes(path)[0]) not in BY_SUFFIX:
        known = ", ".join(f".{suffix}" for suffix in (*BY_SUFFIX, "parquet"))
        raise ValueError(
            f"write() takes the format from the suffix, and {path!r} has none of {known}"
        )

    async def consume(lists: Lists, report: Report) -> None:
        async with record_file(path, BY_SUFFIX[kind]()) as write:
            async for records in lists:
                await write(records)

    return consume


async def _write_parquet(path: str, lists: Lists, report: Report) -> None:
    async with atomic.replacing(path) as draft:
        with closing(parquet.Writer()) as writer:
            async for records in lists:
                await anyio.to_thread.run_sync(writer.add, records)
            await anyio.to_thread.run_sync(writer.finish, draft)


@asynccontextmanager
async def record_file(path: str, encoder: Encoder) -> AsyncIterator[WriteRecords]:
    packing = suffixes(path)[1]
    compress, flush = compression.compressor(packing) if packing else (bytes, bytes)
    async with atomic.writing(path) as write:

        async def write_records(records: Sequence[object]) -> None:
            await write(await anyio.to_thread.run_sync(lambda: compress(encoder.encode(records))))

        yield write_records
        await write(await anyio.to_thread.run_sync(lambda: compress(encoder.end()) + flush()))
