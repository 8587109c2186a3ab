"""Runs a command's job: the loop, signals, progress, the report and the exit status."""

from __future__ import annotations

import asyncio
import gc
import logging
import os
import re
import signal
import sys
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager

import click

from amr.cli.messages import complain, plural, say
from amr.cli.options import Values, given, usage_errors
from amr.common.aio import run_on_new_loop
from amr.common.terminal import inert
from amr.errors import JobError
from amr.flow.options import RunOptions, policy_from
from amr.flow.progress import Progress
from amr.flow.runtime import Runtime, host_of
from amr.report import Failure, Report

_MOST_NAMED, _MOST_DAMAGED = 100, 10
_MAY_HOLD_TEXT = re.compile("scanned|encrypted|damaged|unreadable|PDF|WARC|outside page")


class Session:
    """What a command needs to run its job."""

    def __init__(self, values: Values) -> None:
        self._values = values
        self.options: RunOptions = given(
            values, "retries", "timeout", "concurrency", "checkpoint", "prune"
        )
        self.options["on_error"] = "skip"
        shared = given(values, "workers", "memory", "per_host", "per_host_rate", "cluster")
        with usage_errors():
            policy_from(self.options)
            self.runtime = Runtime(allow_private=True, **shared)
        self.host = host_of(self.runtime)
        self.host.supervisor = click.get_current_context().obj
        self._reports = [Report()]
        self.host.on_start = self._reports.append
        self._display: Progress | None = None

    def hide_progress(self) -> None:
        if self._display:
            self._display.stop()

    @asynccontextmanager
    async def _watching(self) -> AsyncIterator[None]:
        if self._values["quiet"] or not sys.stderr.isatty():
            yield
            return
        self._display = Progress(lambda: [job.report for job in self.host.jobs])
        async with self._display.running():
            yield

    async def _run(self, work: Callable[[Session], Awaitable[Report]]) -> Report:
        async with AsyncExitStack() as stack:
            write_report = None
            if self._values["report"]:  # opened first, so that a bad path costs no work
                from amr.storage import atomic

                write_report = await stack.enter_async_context(
                    atomic.writing(self._values["report"])
                )
            failure: BaseException | None = None
            try:
                async with self.runtime, self._watching():
                    report = await work(self)
            except JobError as error:
                failure, report = error, error.report or Report()
            except asyncio.CancelledError as error:  # by Ctrl-C, which still gets its report
                failure, report = error, self._reports[-1]
            if write_report:
                await write_report(_as_json(report))
        if isinstance(failure, JobError) and not self._values["quiet"]:
            _name_skips(report, self._values)
        if failure:
            if (
                getattr(failure, "failure", None)
                and report.failed > 1
                and self.options.get("on_error") == "skip"
            ):
                _name_failures(report, self._values, report.failures[1:])
            raise failure
        return report


def run(values: Values, work: Callable[[Session], Awaitable[Report]]) -> int:
    session = Session(values)
    if values["verbose"]:
        logging.getLogger("amr").addHandler(_ToStderr())
        logging.getLogger("amr").setLevel(logging.INFO)
    gc.freeze()
    gc.set_threshold(100_000, 20, 100)
    gc.enable()
    stopped_by: list[int] = []

    async def main() -> Report:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()

        def stop(number: int) -> None:
            if stopped_by or not task:  # asked twice; the janitor clears up
                os._exit(128 + number)
            stopped_by.append(number)
            task.cancel()

        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, stop, number)
        return await session._run(work)

    try:
        report = run_on_new_loop(main())
    except asyncio.CancelledError:
        if values["checkpoint"] and not values["quiet"]:
            complain("interrupted; the same command resumes from the checkpoint")
        return 128 + stopped_by[0]
    _sum_up(report, values)
    return 1 if report.failed or (report.pending and not values.get("max_pages")) else 0


class _ToStderr(logging.Handler):
    """A log handler that prints amr's messages for `-v`."""

    def emit(self, record: logging.LogRecord) -> None:
        complain(record.getMessage())


def _name_failures(report: Report, values: Values, failures: list[Failure]) -> None:
    named = failures if values["verbose"] else failures[:_MOST_NAMED]
    for failure in named:
        complain(inert(str(failure)))
    if unnamed := len(failures) - len(named) + report.failures_left_out:
        where = "they were logged above" if values["verbose"] else "-v names them all"
        complain(f"and {unnamed:,} more failures; {where}")


def _name_skips(report: Report, values: Values) -> None:
    """Sum up what was passed over. What may hold text that was missed is named too."""
    if not report.skipped:
        return
    kinds = Counter(reason.partition(" (")[0] for reason in report.skips.values())
    kinds["other"] += report.skipped - kinds.total()
    named = list(report.skips.items())
    if not values["verbose"]:
        named = [(name, why) for name, why in named if _MAY_HOLD_TEXT.match(why)][:_MOST_DAMAGED]
    for name, reason in named:
        complain(f"{inert(name)}: skipped: {inert(reason)}")
    listed = ", ".join(plural(count, kind) for kind, count in kinds.most_common() if count)
    complain(f"skipped {listed}{'' if len(named) == len(report.skips) else '; -v names them'}")


def _sum_up(report: Report, values: Values) -> None:
    _name_failures(report, values, report.failures)
    damaged = sorted(report.undecodable.items())
    for name, places in damaged if values["verbose"] else damaged[:_MOST_DAMAGED]:
        complain(f"{inert(name)}: bytes that do not decode, in {plural(places, 'place')}")
    if len(damaged) > _MOST_DAMAGED and not values["verbose"]:
        complain(f"and {len(damaged) - _MOST_DAMAGED:,} more such inputs; -v names them all")
    if report.pending and not (values["quiet"] and values.get("max_pages")):
        left = plural(sum(name is not ... for name in report.pending), "URL")
        complain(f"stopped at the limit on pages, with {left} left; --max-pages raises it")
    if values["quiet"]:
        return
    if not report.total:
        complain("found nothing to read")
    _name_skips(report, values)
    guesses = sorted(report.guessed_encodings.items())
    for name, codec in guesses if values["verbose"] else guesses[:3]:
        complain(f"{inert(name)}: read as {codec}, which is a guess; --encoding overrides it")
    if len(guesses) > 3 and not values["verbose"]:
        complain(f"guessed {len(guesses) - 3:,} more encodings; -v names them all")
    if values["verbose"] or sys.stderr.isatty():
        facts = [plural(report.done, "input"), _size(report.bytes_read)]
        facts += [f"{report.reused:,} from the checkpoint"] * bool(report.reused)
        facts += [f"{report.retries:,} retried"] * bool(report.retries)
        facts += [f"{report.failed:,} failed"] * bool(report.failed)
        say(f"{', '.join(facts)} in {report.seconds:.2f} s")


def _size(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e3:.1f} kB"


def _as_json(report: Report) -> bytes:
    import json

    return json.dumps(report.as_dict(), indent=2, default=str).encode() + b"\n"
