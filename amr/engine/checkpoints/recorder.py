"""In a worker: records that enter the reducer are recorded input by input, or replayed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from math import ceil, floor

from amr.engine.checkpoints import plain_data
from amr.engine.checkpoints.instances import Classes, ClassName
from amr.engine.checkpoints.store import read_records
from amr.engine.task.chunks import Chunk
from amr.engine.task.parts import Part
from amr.engine.task.program import Program
from amr.engine.task.task import Recording, Task


@dataclass(slots=True, eq=False, repr=False)
class Replay(Part):
    """Stored output, which goes straight to the reducer."""

    path: str
    entry: int
    classes: dict[ClassName, type]
    records: bytes = b""

    def chunks(self, task: Task) -> Iterator[Chunk]:
        for data in plain_data.loads(self.records):
            yield Chunk(
                plain_data.loads(data, Classes(found=self.classes)),
                lambda _: (int(self.start), None),
            )


def load(replays: list[Replay]) -> None:
    """Read the stored records of the `Replay` parts that do not hold them yet."""
    if unread := [part for part in replays if not part.records]:
        stored = read_records(unread[0].path, [part.entry for part in unread])
        for part, records in zip(unread, stored, strict=True):
            part.records = records


def record(program: Program, parts: Sequence[Part], task: Task) -> Iterator[Chunk]:
    """The `Recorder` of a checkpoint: what `Program.run_steps` gives, or what it gave before."""
    load([part for part in parts if isinstance(part, Replay)])
    for stored, group in groupby(parts, lambda part: isinstance(part, Replay)):
        if stored:
            for part in group:
                yield from part.chunks(task)
        elif task.is_recorded:
            yield from _record_new(program, list(group), task)
        else:
            yield from program.run_steps(list(group), task)


def _record_new(program: Program, parts: list[Part], task: Task) -> Iterator[Chunk]:
    recorded: dict[int, list[bytes]] = {}
    classes: set[ClassName] = set()
    size, result = 0, task.result
    for chunk in program.run_steps(parts, task):
        for number, some in chunk.by_input():
            records = program.sink.condensed(some.records)
            try:
                if size <= task.memory:  # beyond that, this batch will just be redone
                    encoded = plain_data.dumps(list(records), classes=classes)
                    recorded.setdefault(number, []).append(encoded)
                    size += len(encoded)
            except plain_data.UnstorableError as error:
                result.unstorable, size = str(error), task.memory + 1
            yield Chunk(records, some.locate)
    for part in parts if size <= task.memory else ():
        for number in range(floor(part.start), ceil(part.end)):
            start, end = max(part.start, number), min(part.end, number + 1)
            records_of_input = plain_data.dumps(recorded.get(number, []))
            result.recordings.append(Recording(start, end, records_of_input, tuple(classes)))
