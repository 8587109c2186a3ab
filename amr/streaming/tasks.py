"""Map and reduce tasks, as steps. Each call is one attempt, in a private directory."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from amr.common import scratch
from amr.common.checks import KIB, MIB
from amr.engine.task.blocks import Block
from amr.engine.task.chunks import Chunk
from amr.engine.task.steps import attempt_each
from amr.engine.task.task import Task
from amr.formats.framing import recut
from amr.readers.base import Reader
from amr.readers.unread import Unread
from amr.storage import compression
from amr.streaming import process, shipping
from amr.streaming.errors import CommandError, LastAttemptError
from amr.streaming.input_formats import keyed_lines, mapper_input, rejoined
from amr.streaming.settings import as_environment
from amr.streaming.shuffling import Partition, in_order
from amr.streaming.spec import Separator, Spec
from amr.streaming.splits import Split, last_line_end, plain_lines

if TYPE_CHECKING:
    from amr.streaming.records import Records


@dataclass(frozen=True)
class Work:
    """What all of a job's tasks share."""

    spec: Spec
    files: list[shipping.Shipped]
    environment: dict[str, str]
    job_id: str
    output_uri: str
    first_url_task: int


class Attempt:
    """One attempt at a map or reduce task, in its own directory."""

    def __init__(self, work: Work, task: Task, folder: str, is_map: bool, number: int) -> None:
        self.spec, self.task, self._work, self._folder = work.spec, task, work, folder
        name = f"{work.job_id}_{'m' if is_map else 'r'}_{number:06}"
        self.name = f"attempt_{name}_{task.attempt}"
        self.side_uri = f"{work.output_uri}/_temporary/0/_temporary/{self.name}"
        self.settings = {
            "mapreduce.job.id": f"job_{work.job_id}",
            "mapreduce.task.id": f"task_{name}",
            "mapreduce.task.attempt.id": self.name,
            "mapreduce.task.partition": str(number),
            "mapreduce.task.ismap": str(is_map).lower(),
            "mapreduce.task.output.dir": self.side_uri,
            "mapreduce.output.fileoutputformat.outputdir": work.output_uri,
        }
        self.reporter = process.Reporter(
            self.spec.settings.get("stream.stderr.reporter.prefix", "reporter:")
        )
        # Sorting takes some 25 bytes of memory for each byte of short lines.
        self._block_size = min(max(task.memory // 32, 16 * KIB), 4 * MIB)
        os.mkdir(os.path.join(folder, "work"))
        os.mkdir(os.path.join(folder, "tmp"))
        shipping.unpack(work.files, os.path.join(folder, "work"))

    def pipe(self, command: list[str], feed: Iterable[bytes]) -> Iterator[bytes]:
        """Run a command to its end, and then yield what it printed, as blocks of whole lines."""
        spec, folder = self.spec, os.path.join(self._folder, "work")
        environment = {
            **os.environ,
            **as_environment(spec.settings | self.settings),
            **self._work.environment,
        }
        environment |= {"TMPDIR": os.path.join(self._folder, "tmp"), "PWD": folder}
        status_counts = spec.settings.flag("stream.non.zero.exit.is.failure", True)
        setting = process.Setting(folder, environment, spec.timeout, status_counts, self.task.pulse)
        with tempfile.TemporaryFile(dir=self._folder) as output:
            process.run(command, feed, output, setting, self.reporter)
            with scratch.explaining_full_disk():  # a command may not notice that its writes failed
                os.write(output.fileno(), bytes(4 * KIB))
            output.truncate(output.seek(-4 * KIB, os.SEEK_END))
            output.seek(0)
            blocks = iter(lambda: output.read(self._block_size), b"")
            yield from map(plain_lines, recut(blocks, last_line_end))

    def part(self, number: int, blocks: Iterable[bytes]) -> Iterator[tuple[str, bytes]]:
        """(file name, some of its bytes), for the caller to write."""
        blocks = filter(None, blocks)
        first, packing = next(blocks, b""), self.spec.compression
        name = f"part-{number:05}" + (f".{packing}" if packing else "")
        if first or not self.spec.settings.flag("amr.lazy.output"):
            compress, flush = compression.compressor(packing) if packing else (bytes, bytes)
            yield from ((name, compress(block)) for block in chain([first], blocks))
            yield name, flush()


@contextmanager
def _attempting(work: Work, task: Task, is_map: bool, number: int) -> Iterator[Attempt]:
    parent = task.folder and os.path.dirname(scratch.new_path(task.folder))
    with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as folder:
        attempt = Attempt(work, task, folder, is_map, number)
        # Files that a task writes here are moved beside the parts, if it succeeds.
        side = Path(attempt.side_uri.removeprefix("file:"))
        if has_side := side.is_absolute() and side.parent.is_dir():
            shutil.rmtree(side, ignore_errors=True)
            side.mkdir()
        try:
            yield attempt
        except CommandError as error:
            task.result.log.append(f"{attempt.name}: {error}")
            if task.attempt + 1 >= work.spec.attempts[not is_map]:
                raise LastAttemptError(*error.args) from None
            raise
        if has_side:
            for file in side.iterdir():
                file.replace(side.parents[2] / "done" / file.name)
        task.increments += attempt.reporter.counters.items()
        task.result.status = attempt.reporter.status
        if attempt.reporter.tail:
            task.result.log.append(f"{attempt.name}: {attempt.reporter.tail}")


@dataclass(frozen=True)
class MapTasks(Reader):
    """The step that runs a mapper on each split. A fetched URL is one split."""

    work: Work
    builtin = False
    verb = "streaming"

    def __call__(self, chunks: Iterator[Chunk], task: Task) -> Iterator[Chunk]:
        done = attempt_each(
            lambda split: self._run(split, task), map(self._as_splits, chunks), task
        )
        return done if self.work.spec.reducers else _contents(done)

    def _as_splits(self, chunk: Chunk) -> Chunk:
        if not isinstance(raw := chunk.records[0], Unread):
            return chunk
        split = Split.of(raw.location, raw.blob, 0, raw.blob.size)
        split.number = self.work.first_url_task + chunk.locate(0)[0]
        return Chunk([split], chunk.locate)

    def _run(self, split: Split, task: Task) -> Any:
        spec = self.work.spec
        with _attempting(self.work, task, True, split.number) as attempt:
            attempt.settings |= {
                "mapreduce.map.input.file": split.uri,
                "mapreduce.map.input.start": str(split.start),
                "mapreduce.map.input.length": str(split.length),
            }
            if spec.mapper:
                blocks = attempt.pipe(spec.mapper, mapper_input(split, spec))
                separator = spec.map_output
            else:
                blocks, separator = keyed_lines(split, spec)
            task.result.bytes_read += 0 if task.attempt or "http" in split.uri[:4] else split.length
            if not spec.reducers:
                return task.block(
                    attempt.part(split.number, rejoined(blocks, separator, spec.part_separator))
                )
            return _by_reducer(blocks, separator, attempt)


def _by_reducer(
    blocks: Iterable[bytes], separator: Separator, attempt: Attempt
) -> list[tuple[int, Block]]:
    import numpy as np

    from amr.streaming.ordering import fold_duplicates, sort
    from amr.streaming.partitioning import partitions_of
    from amr.streaming.records import Records

    spec, output = attempt.spec, []
    for block in filter(None, blocks):
        records = fold_duplicates(Records.parse(block, separator, spec.reduce_input), spec.ordering)
        shares = [(0, records)]
        if spec.reducers > 1:
            homes = partitions_of(records, spec.ordering, spec.reducers)
            order = homes.astype(np.min_scalar_type(spec.reducers)).argsort(kind="stable")
            groups = enumerate(np.split(order, np.bincount(homes).cumsum()))
            shares = [(home, records.take(rows)) for home, rows in groups if len(rows)]
        for home, share in shares:
            pieces = [share.compact()]
            if spec.combiner:
                combined = attempt.pipe(
                    spec.combiner, pieces[0].take(sort(pieces[0], spec.ordering)[0]).text()
                )
                cut = spec.reduce_output or Separator(b"\t")
                pieces = [
                    Records.parse(text, cut, spec.reduce_input).compact() for text in combined
                ]
            output.append((home, attempt.task.block(pieces)))
    return output


@dataclass(frozen=True)
class ReduceTasks:
    """The step that runs a reducer on each partition."""

    work: Work
    builtin = False

    def __call__(self, chunks: Iterator[Chunk], task: Task) -> Iterator[Chunk]:
        return _contents(attempt_each(lambda partition: self._run(partition, task), chunks, task))

    def _run(self, partition: Partition, task: Task) -> Block:
        spec = self.work.spec
        with _attempting(self.work, task, False, partition.number) as attempt:
            slabs = in_order(partition, spec.ordering, task)
            if spec.aggregates:
                from amr.streaming.aggregate import aggregated

                lines = aggregated(slabs, spec.part_separator)
                blocks: Iterable[bytes] = iter(lambda: b"".join(islice(lines, 4096)), b"")
            elif spec.reducer:
                blocks = attempt.pipe(spec.reducer, _text(slabs))
                if not any(block.size for block in partition.blocks):
                    blocks = (b"" for _ in blocks)  # Hadoop runs it, and throws its output away
                elif spec.reduce_output:
                    blocks = rejoined(blocks, spec.reduce_output, spec.part_separator)
            elif spec.reduce_input != spec.part_separator:
                blocks = _text(
                    s.rejoined(len(spec.reduce_input), spec.part_separator) for s in slabs
                )
            else:
                blocks = _text(slabs)
            return task.block(attempt.part(partition.number, blocks))


def _text(slabs: Iterable[Records]) -> Iterator[bytes]:
    return (text for records in slabs for text in records.text())


def _contents(done: Iterator[Chunk]) -> Iterator[Chunk]:
    """What successful attempts wrote."""
    for chunk in done:
        (block,) = chunk.records
        yield from (Chunk([piece], chunk.locate) for piece in block)
        block.discard()
