"""A command's rows, on standard output or in a file."""

from __future__ import annotations

import os
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any

import anyio
import click

from amr.cli.options import FORMATS, Values
from amr.cli.running import Session
from amr.cli.table import Table
from amr.common.terminal import inert
from amr.flow.evaluation import Lists
from amr.flow.plan import Plan
from amr.flow.writing import WriteRecords, record_file, suffixes
from amr.formats import output
from amr.report import Report

_CHART_ROWS = 20
_UNWRITABLE = frozenset(
    "xlsx xls xlsm ods numbers parquet arrow feather avro orc db sqlite sqlite3 duckdb pkl pickle "  # noqa: SIM905
    "png jpg jpeg gif webp bmp tif tiff eps pdf doc docx odt rtf pptx html htm xml yaml yml toml "
    "md zip tar tgz 7z".split()
)


class Display:
    """Where rows go and in what format, by the options `--format`, `--top` and `-o`."""

    def __init__(
        self,
        values: Values,
        columns: Sequence[str],
        caption: Callable[[Report], str] | None = None,
        has_bars: bool = True,
    ) -> None:
        self._path = None if values["output"] == "-" else values["output"]
        self.on_terminal = not self._path and sys.stdout.isatty()
        self.format: str = values["format"] or (
            "table" if self.on_terminal else _format_for(self._path or "")
        )
        self.has_caption = self.format in ("table", "svg")
        self.top: int | None = values["top"] or (_CHART_ROWS if self.has_caption else None)
        self.columns, self._caption, self._has_bars = columns, caption, has_bars

    @asynccontextmanager
    async def open(
        self, report: Report | None = None, encoder: output.Encoder | None = None
    ) -> AsyncIterator[WriteRecords]:
        encoder = encoder or self._encoder()
        async with (
            record_file(self._path, encoder) if self._path else self._printing(encoder) as write
        ):
            yield write
            if report and self._caption and isinstance(encoder, output.Chart):
                encoder.caption = self._caption(report)

    def _encoder(self) -> output.Encoder:
        if self.format == "table":
            return Table(self.columns, self.on_terminal, self._has_bars)
        if self.format == "svg":
            from amr.formats.svg import BarChart

            return BarChart(self.columns)
        kind = output.PlainTabs if self.format == "tsv" else output.BY_SUFFIX[self.format]
        return kind(self.columns)

    @asynccontextmanager
    async def _printing(self, encoder: output.Encoder) -> AsyncIterator[WriteRecords]:
        yield lambda records: self._print(encoder.encode(records))
        await self._print(encoder.end())

    async def show(
        self,
        counts: Plan,
        session: Session,
        as_rows: Callable[[Sequence[Any]], Sequence[Any]] = lambda pairs: pairs,
        check: Callable[[Report], None] = lambda report: None,
    ) -> Report:
        """Run a plan for counts. `check` may refuse the result before any of it is shown."""

        async def consume(lists: Lists, report: Report) -> None:
            async with self.open(report) as write:
                pairs: Sequence[Any] = await anext(lists, [])
                session.hide_progress()
                check(report)
                await write(as_rows(pairs))
                async for pairs in lists:
                    await write(as_rows(pairs))

        plan = counts.most_common(self.top) if self.top else counts
        return await session.host.run_into(consume, plan, session.options, self._path)

    async def show_row(
        self, plan: Plan, session: Session, row: Callable[[Report], Sequence[Any]]
    ) -> Report:
        """Run a plan for its report, and show one row that is made from that."""

        async def consume(lists: Lists, report: Report) -> None:
            async with self.open() as write:
                async for _ in lists:
                    pass
                session.hide_progress()
                await write([row(report)])

        return await session.host.run_into(consume, plan, session.options, self._path)

    async def _print(self, data: bytes) -> None:
        if self.on_terminal and self.format != "table":
            data = inert(data.decode(), keep="\n\t").encode()
        if data:  # in a thread, so that Ctrl-C works while a pager is not reading
            await anyio.to_thread.run_sync(_write_out, data, abandon_on_cancel=True)


def _format_for(path: str) -> str:
    suffix = suffixes(path)[0].replace("ndjson", "jsonl")
    if suffix in _UNWRITABLE:
        raise click.UsageError(
            f"amr does not write .{suffix} files; name a .csv, .tsv, .json, .jsonl or .svg file"
        )
    return suffix if suffix in FORMATS else "tsv"


def _write_out(data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(1, rest) :]
