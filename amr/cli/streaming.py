"""`amr streaming`."""

from itertools import groupby
from typing import Any

import click

from amr.cli import hadoop_flags, options, running
from amr.cli.messages import complain, say
from amr.report import Report
from amr.streaming.errors import LaunchError
from amr.streaming.job import run_streaming

_FAILED, _REFUSED = 1, 5  # Hadoop's exit statuses


class _HadoopCommand(click.Command):
    """A command that takes Hadoop's single-dash flags beside its own."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        for parameter in self.params:  # known only so that the job can say why it takes neither
            parameter.hidden = parameter.name in ("checkpoint", "prune")  # type: ignore[attr-defined]
        ours = {
            name: not getattr(p, "is_flag", False) for p in self.get_params(ctx) for name in p.opts
        }
        words = ["--help" if word in ("-help", "-info") else word for word in args]
        try:
            with options.usage_errors():
                own, flags = hadoop_flags.separate(words, ours)
                rest = super().parse_args(ctx, own)
                ctx.params["job"] = hadoop_flags.job_arguments(flags)
        except click.UsageError as error:
            error.exit_code = _FAILED  # type: ignore[misc]
            raise
        ctx.params["verbose"] |= ("verbose", "") in flags
        return rest


@click.command("streaming", cls=_HadoopCommand, options_metavar="[HADOOP FLAGS] [OPTIONS]")
@options.max_bytes
@options.running
def command(job: dict[str, Any], **values: Any) -> int:
    """Run a Hadoop Streaming job here: write this in place of `hadoop jar hadoop-streaming.jar`.

    \b
      amr streaming -input logs -output out -mapper map.py -reducer 'python3 reduce.py'

    \b
    Generic flags, which come first:
      -D NAME=VALUE            a job setting, by its new or old name
      -files A,B#NAME          put these in each task's directory
    Streaming flags:
      -input PATH...           files, folders, globs, URLs or s3:// locations
      -output DIR              must not exist
      -mapper CMD, -combiner CMD, -reducer CMD|NONE|aggregate
      -numReduceTasks N, -cmdenv NAME=VALUE, -file PATH..., -jobconf NAME=VALUE
      -partitioner CLASS, -inputformat CLASS, -lazyOutput

    It exits 0 on success, 1 on a usage error or a failed job, and 5 if it refuses to launch.
    """

    async def work(session: running.Session) -> Report:
        run_options: Any = {**session.options, "on_error": "raise"}
        with options.usage_errors():
            report = await run_streaming(
                **job, max_bytes=values["max_bytes"], runtime=session.runtime, **run_options
            )
        session.hide_progress()
        if not values["quiet"]:
            _show_counters(report)
        return report

    try:
        return running.run(values, work)
    except LaunchError as error:
        complain(str(error))
        return _REFUSED
    except click.UsageError as error:
        error.show()
        return _FAILED


def _show_counters(report: Report) -> None:
    counters = sorted((*name.split(","), total) for name, total in report.counters.items())
    if counters:
        say(f"Counters: {len(counters)}")
    for group, rows in groupby(counters, lambda row: row[0]):
        say("\n".join([f"\t{group}", *(f"\t\t{name}={total}" for _, name, total in rows)]))
