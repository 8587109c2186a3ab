"""The progress line on a terminal."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from amr.cli.messages import inert
from amr.common.aio import wait_out
from amr.report import Report

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

_DELAY = 0.2  # a job that is quicker than this never shows it


class Progress:
    """The live line on a terminal that shows how far a job has got."""

    def __init__(self, reports: Callable[[], list[Report]]) -> None:
        self._reports = reports
        self._live: Live | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._task = asyncio.create_task(self._show())
        try:
            yield
        finally:
            self.stop()
            await wait_out(self._task)

    def stop(self) -> None:
        self._task.cancel()
        if self._live:
            self._live.stop()

    async def _show(self) -> None:
        await asyncio.sleep(_DELAY)
        from rich.console import Console
        from rich.live import Live

        console = Console(stderr=True)
        self._live = Live(
            console=console, transient=True, auto_refresh=False, redirect_stdout=False
        )
        self._live.start()
        while True:
            for report in self._reports():
                self._live.update(_line(report), refresh=True)
            await asyncio.sleep(0.1)


def _line(report: Report) -> RenderableType:
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    settled = report.done + report.skipped + report.failed
    words = Text(no_wrap=True, overflow="ellipsis")
    words.append(f"{report.done:,}/{report.total:,} inputs", "bold")
    words.append(f"  {report.bytes_read / 1e6 / max(report.seconds, 1e-3):,.1f} MB/s")
    words.append(f"  {report.retries:,} retries", "yellow" if report.retries else "dim")
    words.append(f"  {report.failed:,} failed", "red" if report.failed else "dim")
    words.append(f"  {inert(report.status)}", "dim")
    # With few inputs, or once they are all read, there is no telling how far along the job is.
    total = report.total if report.total > 4 and settled < report.total else None
    line = Table.grid(padding=(0, 2))
    line.add_row(ProgressBar(total, settled, width=20), words)
    return line
