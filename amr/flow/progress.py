"""How far a job has got, in a terminal, a notebook or a log."""

from __future__ import annotations

import asyncio
import io
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from typing import TYPE_CHECKING

from amr.common.aio import load, wait_out
from amr.common.terminal import inert
from amr.report import Report, StepReport

if TYPE_CHECKING:
    from rich.console import RenderableType

Draw = Callable[["RenderableType"], object]

_DELAY = 0.2  # a job that is quicker than this never shows it
_LOG_EVERY = 10.0


class Progress:
    """Shows some jobs' reports while a block runs. If it `stays`, so do the last figures."""

    def __init__(self, reports: Callable[[], list[Report]], stays: bool = False) -> None:
        self._reports, self._stays = reports, stays
        self._screen = ExitStack()
        self._draw: Draw | None = None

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
        if self._stays:
            self._redraw()
        self._screen.close()

    async def _show(self) -> None:
        await asyncio.sleep(_DELAY)
        await load("rich.live")
        while True:
            self._redraw()
            await asyncio.sleep(
                0.1 if sys.stderr.isatty() else 0.5 if _in_a_notebook() else _LOG_EVERY
            )

    def _redraw(self) -> None:
        self._draw = self._draw or self._screen.enter_context(_screen(self._stays))
        for report in self._reports():
            self._draw(_figures(report))


@contextmanager
def _screen(stays: bool) -> Iterator[Draw]:
    from rich.console import Console
    from rich.live import Live

    def as_text(figures: RenderableType) -> str:
        Console(file=(text := io.StringIO()), force_jupyter=False, width=120).print(figures)
        return "\n".join(line.strip() for line in text.getvalue().splitlines())

    if _in_a_notebook():
        display = sys.modules["IPython"].display.display(
            {"text/plain": ""}, raw=True, display_id=True
        )
        yield lambda figures: display.update({"text/plain": as_text(figures)}, raw=True)
    elif not sys.stderr.isatty():
        yield lambda figures: print(as_text(figures), file=sys.stderr)
    else:
        console = Console(stderr=True)
        with Live(
            console=console,
            transient=not stays,
            auto_refresh=False,
            redirect_stdout=sys.stdout.isatty() and stays,
        ) as live:
            yield lambda figures: live.update(figures, refresh=True)


def _in_a_notebook() -> bool:
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    return hasattr(shell, "kernel")


def _figures(report: Report) -> RenderableType:
    from rich.console import Group

    return Group(
        _line(report), *(_step_line(*step, report.seconds) for step in report.steps.items())
    )


def _step_line(name: str, step: StepReport, seconds: float) -> RenderableType:
    from rich.text import Text

    words = Text(f"  {inert(name)}: ", no_wrap=True, overflow="ellipsis")
    words.append(f"{step.done:,} done", "bold")
    words.append(f"  {step.done / max(seconds, 1e-3):,.1f}/s  {step.in_flight:,} in flight")
    words.append(f"  {step.reused:,} reused" * bool(step.reused))
    words.append(f"  {step.retried:,} retried", "yellow" if step.retried else "dim")
    words.append(f"  {step.failed:,} failed", "red" if step.failed else "dim")
    return words


def _line(report: Report) -> RenderableType:
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    settled = report.done + report.skipped + report.failed
    words = Text(no_wrap=True, overflow="ellipsis")
    words.append(f"{report.done:,}/{report.total:,} inputs", "bold")
    if report.bytes_read:
        words.append(f"  {report.bytes_read / 1e6 / max(report.seconds, 1e-3):,.1f} MB/s")
    words.append(f"  {report.retries:,} retries", "yellow" if report.retries else "dim")
    words.append(f"  {report.failed:,} failed", "red" if report.failed else "dim")
    words.append(f"  {inert(report.status)}", "dim")
    # With few inputs, or once they are all read, there is no telling how far along the job is.
    total = report.total if report.total > 4 and settled < report.total else None
    if not sys.stderr.isatty():
        return words
    line = Table.grid(padding=(0, 2))
    line.add_row(ProgressBar(total, settled, width=20), words)
    return line
