"""A command's rows, on standard output or in a file."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any

import anyio
import click

from amr.cli.messages import inert
from amr.cli.options import FORMATS, Values
from amr.cli.running import Session
from amr.flow.job import Lists
from amr.flow.plan import Plan
from amr.flow.writing import WriteRecords, record_file, suffixes
from amr.formats import output
from amr.report import Report

_TABLE_ROWS = 20


class Chart(output.Encoder):
    """A table whose last column is drawn as bars."""

    def __init__(self, columns: Sequence[str], on_terminal: bool) -> None:
        super().__init__(columns)
        self._on_terminal = on_terminal
        self._rows: list[Any] = []

    def encode(self, records: Sequence[Any]) -> bytes:
        self._rows += records
        return b""

    def end(self) -> bytes:
        from rich.bar import Bar
        from rich.console import Console
        from rich.table import Table
        from rich.text import Text

        if not self._rows or not self.columns:
            return b""
        text = io.StringIO()
        width = Console().width if self._on_terminal else 100
        console = Console(file=text, force_terminal=self._on_terminal, width=width)
        table = Table(box=None, pad_edge=False, header_style="bold")
        for name in self.columns[:-1]:
            most = max(8, (width - 28) // (len(self.columns) - 1) - 2)
            table.add_column(Text(inert(name)), overflow="fold", max_width=most)
        table.add_column(Text(inert(self.columns[-1])), justify="right", no_wrap=True)
        table.add_column(max_width=40)
        largest = float(max(row[-1] for row in self._rows))
        for *keys, value in self._rows:
            cells = [Text(inert(key)) if key else Text("(none)", "dim") for key in keys]
            bar = Bar(largest, 0, float(value), color="cyan") if value > 0 else ""
            table.add_row(*cells, f"{value:,}", bar)
        console.print(table)
        return "".join(line.rstrip() + "\n" for line in text.getvalue().splitlines()).encode()


class Display:
    """Where rows go and in what format, by the options `--format`, `--top` and `-o`."""

    def __init__(self, values: Values, columns: Sequence[str]) -> None:
        self._path = None if values["output"] == "-" else values["output"]
        self._on_terminal = not self._path and sys.stdout.isatty()
        by_suffix = suffixes(self._path or "")[0].replace("ndjson", "jsonl")
        if by_suffix in ("xlsx", "xls", "ods", "parquet") and not values["format"]:
            raise click.UsageError(f"amr does not write .{by_suffix} files; name a .csv file")
        default = "table" if self._on_terminal else by_suffix if by_suffix in FORMATS else "tsv"
        self.format: str = values["format"] or default
        self.top: int | None = values["top"] or (_TABLE_ROWS if self.format == "table" else None)
        self.columns = columns

    @asynccontextmanager
    async def open(self) -> AsyncIterator[WriteRecords]:
        encoder: output.Encoder = Chart(self.columns, self._on_terminal)
        if self.format != "table":
            encoder = {**output.BY_SUFFIX, "tsv": output.PlainTabs}[self.format](self.columns)
        if self._path:
            async with record_file(self._path, encoder) as write:
                yield write
            return

        async def print_records(records: Sequence[Any]) -> None:
            await self._print(encoder.encode(records))

        yield print_records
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
            async with self.open() as write:
                pairs: Sequence[Any] = await anext(lists, [])
                session.hide_progress()
                check(report)
                await write(as_rows(pairs))
                async for pairs in lists:
                    await write(as_rows(pairs))

        plan = counts.most_common(self.top) if self.top else counts
        return await session.host.run_into(consume, plan, session.options, self._path)

    async def _print(self, data: bytes) -> None:
        if self._on_terminal and self.format != "table":
            data = inert(data.decode(), keep="\n\t").encode()
        if data:  # in a thread, so that Ctrl-C works while a pager is not reading
            await anyio.to_thread.run_sync(_write_out, data, abandon_on_cancel=True)


def _write_out(data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(1, rest) :]
