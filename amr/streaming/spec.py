"""A streaming job, checked: what every task needs to know."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from amr.streaming import key_fields
from amr.streaming.key_fields import KeyRange
from amr.streaming.settings import Settings, refusal

Command = str | Sequence[str]

_LIB = "org.apache.hadoop.mapred.lib."
_COMPARATORS = (
    _LIB + "KeyFieldBasedComparator",
    "org.apache.hadoop.mapreduce.lib.partition.KeyFieldBasedComparator",
)
_INPUT_FORMATS = {
    "TextInputFormat": "org.apache.hadoop.mapred.TextInputFormat",
    "KeyValueTextInputFormat": "org.apache.hadoop.mapred.KeyValueTextInputFormat",
    "NLineInputFormat": _LIB + "NLineInputFormat",
}
_CODECS = {"DefaultCodec": "deflate", "DeflateCodec": "deflate", "GzipCodec": "gz"}
_CODECS |= {"BZip2Codec": "bz2", "ZStandardCodec": "zst"}
_JAVA_CLASS = re.compile(r"(?:[a-z]\w*\.){2,}[A-Z][\w$]{3,}")
_WORD = re.compile(r""""([^"]*)"?|'([^']*)'?|([^ "']+)""")


class Separator(NamedTuple):
    """A program's output is cut into key and value at this many of these."""

    text: bytes
    fields: int = 1


class Ordering(NamedTuple):
    """How a job sorts and partitions keys."""

    field_separator: bytes
    sort_by: tuple[KeyRange, ...]
    """Empty for the whole key's bytes."""
    partitioner: str
    """"bytes", "fields", or "number" for keys that are offsets."""
    partition_by: tuple[KeyRange, ...]


@dataclass(frozen=True)
class Spec:
    """A job's commands, separators and other settings, checked."""

    settings: Settings
    mapper: list[str] | None
    combiner: list[str] | None
    reducer: list[str] | None
    aggregates: bool
    reducers: int
    input_format: str
    ordering: Ordering
    map_output: Separator
    reduce_output: Separator | None
    """None if the reducer's lines are written whole."""
    reduce_input: bytes
    """What follows a key in the shuffle."""
    part_separator: bytes
    compression: str | None
    attempts: tuple[int, int]
    """For a map task and for a reduce task."""
    timeout: float | None

    @classmethod
    def of(
        cls,
        settings: Settings,
        mapper: Command | None,
        combiner: Command | None,
        reducer: Command | None,
        partitioner: str | None,
        input_format: str | None,
    ) -> Spec:
        if reducer == "NONE":
            settings["mapreduce.job.reduces"] = "0"
        reducers = settings.number("mapreduce.job.reduces", 1)
        settings["mapreduce.job.reduces"] = str(reducers)
        aggregates = isinstance(reducer, str) and reducer.lower() == "aggregate"
        map_command = _command("-mapper", mapper, "IdentityMapper")
        combine_command = _command("-combiner", combiner, "IdentityReducer")
        reduce_command = _command("-reducer", reducer, "IdentityReducer")
        if aggregates or not reducers:
            combine_command = reduce_command = None
        format_name = _input_format(input_format)
        keys_are_offsets = not map_command and format_name != "KeyValueTextInputFormat"
        if keys_are_offsets and reducers and (reduce_command or combine_command or aggregates):
            raise ValueError(
                "with no -mapper, keys are offsets, which no command can reduce; try -mapper cat"
            )
        for name in ("map.input", "map.output", "reduce.input", "reduce.output"):
            protocol = settings.get(f"stream.{name}", "text").lower()
            if protocol != "text" and (name, protocol) != ("reduce.output", "keyonlytext"):
                raise refusal(f"stream.{name}={protocol}")
        whole_lines = settings.get("stream.reduce.output", "").lower() == "keyonlytext"
        part_separator = settings.separator("mapreduce.output.textoutputformat.separator")
        piped = reduce_command or combine_command
        return cls(
            settings,
            map_command,
            combine_command,
            reduce_command,
            aggregates,
            reducers,
            format_name,
            _ordering(settings, partitioner, keys_are_offsets),
            _separator(settings, "map"),
            None if whole_lines else _separator(settings, "reduce"),
            settings.separator("stream.reduce.input.field.separator") if piped else part_separator,
            part_separator,
            _compression(settings),
            (
                settings.number("mapreduce.map.maxattempts", 4, 1),
                settings.number("mapreduce.reduce.maxattempts", 4, 1),
            ),
            settings.number("mapreduce.task.timeout", 600_000) / 1000 or None,
        )

    @property
    def commands(self) -> list[list[str]]:
        return [command for command in (self.mapper, self.combiner, self.reducer) if command]


def split_command(command: str) -> list[str]:
    """A command's words as Hadoop splits them: a quote ends a word, and nothing is escaped."""
    return [word for groups in _WORD.findall(command) if (word := "".join(groups))]


def _command(flag: str, command: Command | None, identity: str) -> list[str] | None:
    if callable(command):
        raise TypeError(f"{flag} takes a command line; for a function, use amr.map_reduce")
    if command is None or command in ("NONE", _LIB + identity):
        return None
    words = split_command(command) if isinstance(command, str) else list(map(os.fspath, command))
    if not words:
        raise ValueError(f"{flag} is empty")
    if _JAVA_CLASS.fullmatch(words[0]) and not os.path.exists(words[0]):
        raise refusal(f"{flag} {words[0]}")
    return words


def _separator(settings: Settings, phase: str) -> Separator:
    return Separator(
        settings.separator(f"stream.{phase}.output.field.separator"),
        settings.number(f"stream.num.{phase}.output.key.fields", 1, 1),
    )


def _input_format(name: str | None) -> str:
    for short, full in _INPUT_FORMATS.items():
        if (name or "TextInputFormat") in (short, full):
            return short
    raise refusal(f"-inputformat {name}")


def _ordering(settings: Settings, partitioner: str | None, keys_are_offsets: bool) -> Ordering:
    partitioner = partitioner or settings.get("mapred.partitioner.class", _LIB + "HashPartitioner")
    if partitioner not in (_LIB + "KeyFieldBasedPartitioner", _LIB + "HashPartitioner"):
        raise ValueError(
            f"{refusal(f'-partitioner {partitioner}')}. It has {_LIB}KeyFieldBasedPartitioner"
        )
    comparator = settings.get("mapreduce.job.output.key.comparator.class", "").strip()
    if comparator and (comparator not in _COMPARATORS or keys_are_offsets):
        raise refusal(f"the comparator {comparator}")
    sort_by = settings.get("mapreduce.partition.keycomparator.options", "") if comparator else ""
    partition_by = settings.get("mapreduce.partition.keypartitioner.options", "")
    if "num.key.fields.for.partition" in settings:
        partition_by = f"-k1,{settings.number('num.key.fields.for.partition', 0)}"
    by_fields = "KeyField" in partitioner
    return Ordering(
        settings.separator("mapreduce.map.output.key.field.separator"),
        key_fields.parse("-n" if keys_are_offsets else sort_by),
        "fields" if by_fields else "number" if keys_are_offsets else "bytes",
        key_fields.parse(partition_by) if by_fields else (),
    )


def _compression(settings: Settings) -> str | None:
    if not settings.flag("mapreduce.output.fileoutputformat.compress"):
        return None
    codec = settings.get("mapreduce.output.fileoutputformat.compress.codec", "DefaultCodec")
    if not (kind := _CODECS.get(codec.strip().removeprefix("org.apache.hadoop.io.compress."))):
        raise refusal(f"the codec {codec}")
    return kind
