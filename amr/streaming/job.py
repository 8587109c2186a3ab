"""A Hadoop Streaming job, as a flow on the engine."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, Unpack

import anyio

from amr.common import checks
from amr.flow import sources
from amr.flow.evaluation import Lists
from amr.flow.flow import Flow
from amr.flow.options import Options, RunOptions
from amr.flow.plan import Plan, plan_of
from amr.flow.runtime import Runtime, host_of, runtime_for
from amr.readers.unread import MAX_BYTES
from amr.report import Report
from amr.storage.http.rules import origin_of
from amr.streaming import shipping
from amr.streaming.output import Output
from amr.streaming.settings import Settings
from amr.streaming.shuffling import PartitionAndSort
from amr.streaming.spec import Command, Spec
from amr.streaming.splits import local_path, make_splits
from amr.streaming.tasks import MapTasks, ReduceTasks, Work

Path = str | os.PathLike[str]

_MOST_REDUCERS = 10_000


async def run_streaming(
    inputs: Path | Iterable[Path],
    output: Path,
    *,
    mapper: Command | None = None,
    reducer: Command | None = None,
    combiner: Command | None = None,
    reducers: int | None = None,
    files: Iterable[Path] = (),
    env: Mapping[str, str] | None = None,
    settings: Mapping[str, object] | None = None,
    partitioner: str | None = None,
    input_format: str | None = None,
    lazy_output: bool = False,
    max_bytes: int | str = MAX_BYTES,
    runtime: Runtime | None = None,
    **options: Unpack[Options],
) -> Report:
    """Run a Hadoop Streaming job. Awaiting gives the `Report`; it writes every part or raises.

    The arguments are Hadoop's flags: `reducers` is `-numReduceTasks`, `env` is `-cmdenv`, and
    `settings` is `-D`. A command is a list of words, or a string that is split as Hadoop splits it.
    It also takes the options of `Flow.run`, and runs on `runtime` if one is given. Counters are in
    `report.counters`, as "group,name".

    >>> report = await amr.run_streaming("notes.txt", "out", mapper="cut -c1-3", reducer="uniq")
    >>> report.complete, Path("out/part-00000").read_text().split()
    (True, ['The'])
    """
    opening, run_options = runtime_for(options, runtime)
    given = _settings(settings or {}, reducers, lazy_output, run_options)
    spec = Spec.of(given, mapper, combiner, reducer, partitioner, input_format)
    if spec.reducers > _MOST_REDUCERS:
        raise ValueError(
            f"a job may have at most {_MOST_REDUCERS:,} reducers, not {spec.reducers:,}"
        )
    run_options["retries"] = max(spec.attempts) - 1
    names, to_ship = _as_list(inputs), _as_list(files)
    urls = [url for name in names if origin_of(name) for url in re.split(r",(?=https?://)", name)]
    target = os.fspath(output)
    folder = Output(target if target.startswith("s3://") else local_path(target, ValueError))

    async def write(lists: Lists, report: Report) -> None:
        async for pieces in lists:
            await anyio.to_thread.run_sync(folder.write, pieces)

    async with opening as opened:
        host = host_of(opened)
        host.resources.warm_up(("amr.streaming.tasks", "amr.streaming.ordering"))
        shipped = await anyio.to_thread.run_sync(
            shipping.ship, to_ship, spec.commands, host.resources.executor.profile.remote
        )
        paths = [name for name in names if not origin_of(name)]
        splits = await anyio.to_thread.run_sync(make_splits, paths, spec)
        given["mapreduce.job.maps"] = str(len(splits) + len(urls))
        job_id = f"local{int.from_bytes(os.urandom(4)) >> 1}_0001"
        work = Work(spec, shipped, dict(env or {}), job_id, folder.uri, len(splits))
        tasks: Flow[Any] = sources.items(splits)
        if urls:
            tasks += sources.urls(urls, max_bytes=max_bytes)
        async with folder.claimed():
            return await host.run_into(write, _plan(plan_of(tasks), work), run_options)


def _as_list(paths: Path | Iterable[Path]) -> list[str]:
    return [
        os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)
    ]


def _plan(sources: Plan, work: Work) -> Plan:
    mapped = sources.then(MapTasks(work))
    if not work.spec.reducers:
        return mapped
    return mapped.shuffle(PartitionAndSort(work.spec.reducers)).then(ReduceTasks(work))


def _settings(
    given: Mapping[str, object], reducers: int | None, lazy: bool, run_options: RunOptions
) -> Settings:
    """Hadoop's settings. The run options that they cover are taken out of `run_options`."""
    for name in ("checkpoint", "deadline"):
        if run_options.get(name):
            raise ValueError(f"a streaming job takes no {name}: it writes every part or none")
    if run_options.get("on_error", "raise") != "raise":
        raise ValueError("a streaming job cannot skip failed tasks: it writes every part or none")
    pairs = list(given.items())
    if reducers is not None:
        pairs.append(("mapreduce.job.reduces", checks.whole_number("reducers", reducers, 0)))
    if (retries := run_options.pop("retries", None)) is not None:
        attempts = checks.whole_number("retries", retries, 0) + 1
        pairs += [(f"mapreduce.{phase}.maxattempts", attempts) for phase in ("map", "reduce")]
    if (timeout := run_options.pop("timeout", None)) is not None:
        pairs.append(("mapreduce.task.timeout", int(checks.seconds("timeout", timeout) * 1000)))
    return Settings.of([*pairs, ("amr.lazy.output", lazy)])
