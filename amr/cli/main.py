"""The `amr` command."""

from __future__ import annotations

import gc
import io
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

import click

from amr._version import __version__
from amr.cli.head_start import head_start
from amr.cli.messages import complain
from amr.common.checks import did_you_mean
from amr.common.terminal import inert
from amr.errors import InputError, JobError, UsageError
from amr.report import describe

_COMMANDS = {
    "wordcount": "Count words across URLs, files and whole sites.",
    "count": "Group and count JSON, CSV or Parquet records.",
    "index": "Build a positional inverted index.",
    "search": "Search an index.",
    "streaming": "Run a Hadoop Streaming job, without Hadoop.",
}


class _Commands(click.Group):
    """A command group that imports only the command that runs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"amr.cli.{cmd_name}").command if cmd_name in _COMMANDS else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            hint = did_you_mean(
                {"wc": "wordcount", "crawl": "wordcount"}.get(args[0], args[0]), _COMMANDS
            )
            raise click.UsageError(f"there is no command {inert(args[0])!r}{hint}", ctx)
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> int:
        """Run the command for its status. click would answer Ctrl-C or a closed pipe with 1."""
        try:
            return int(super().invoke(ctx) or 0)
        except KeyboardInterrupt:
            return 128 + signal.SIGINT
        except BrokenPipeError:
            return 0
        except (JobError, InputError, UsageError, OSError) as error:
            if isinstance(error.__cause__, BrokenPipeError):
                return 0
            complain(describe(error))
            return 2 if isinstance(error, UsageError) else 1


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="amr")
def amr() -> None:
    """MapReduce you can await, from the shell.

    \b
      amr wordcount https://example.com docs/ notes.txt.gz
      amr count --key name.first people.jsonl
    """


def main() -> NoReturn:
    gc.disable()  # imports make many objects and no garbage; `run` turns it on again
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        with head_start(sys.argv[1:]) as supervisor:
            status = amr.main(prog_name="amr", standalone_mode=False, obj=supervisor)
    except click.ClickException as error:
        error.show()
        status = error.exit_code
    except (click.Abort, KeyboardInterrupt):
        status = 128 + signal.SIGINT
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, AttributeError):
            stream.flush()
    # Everything is closed by now. Unloading modules is slow, and a thread may wait on a pipe.
    os._exit(status)
