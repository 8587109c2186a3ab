"""Hadoop's job settings: their old names, their defaults, and those that amr cannot honour."""

from __future__ import annotations

import re
from collections.abc import Iterable

KEY_VALUE_SEPARATOR = "mapreduce.input.keyvaluelinerecordreader.key.value.separator"
_OLD_NAMES = {
    "mapreduce.job.reduces": "mapred.reduce.tasks",
    "mapreduce.job.maps": "mapred.map.tasks",
    "mapreduce.job.name": "mapred.job.name",
    "mapreduce.job.id": "mapred.job.id",
    "mapreduce.task.id": "mapred.tip.id",
    "mapreduce.task.attempt.id": "mapred.task.id",
    "mapreduce.task.partition": "mapred.task.partition",
    "mapreduce.task.ismap": "mapred.task.is.map",
    "mapreduce.task.output.dir": "mapred.work.output.dir",
    "mapreduce.task.timeout": "mapred.task.timeout",
    "mapreduce.map.input.file": "map.input.file",
    "mapreduce.map.input.start": "map.input.start",
    "mapreduce.map.input.length": "map.input.length",
    "mapreduce.map.maxattempts": "mapred.map.max.attempts",
    "mapreduce.reduce.maxattempts": "mapred.reduce.max.attempts",
    "mapreduce.map.output.compress": "mapred.compress.map.output",
    "mapreduce.map.output.key.field.separator": "map.output.key.field.separator",
    "mapreduce.partition.keypartitioner.options": "mapred.text.key.partitioner.options",
    "mapreduce.partition.keycomparator.options": "mapred.text.key.comparator.options",
    "mapreduce.job.output.key.comparator.class": "mapred.output.key.comparator.class",
    "mapreduce.job.output.group.comparator.class": "mapred.output.value.groupfn.class",
    "mapreduce.output.textoutputformat.separator": "mapred.textoutputformat.separator",
    "mapreduce.output.fileoutputformat.outputdir": "mapred.output.dir",
    "mapreduce.output.fileoutputformat.compress": "mapred.output.compress",
    "mapreduce.output.fileoutputformat.compress.codec": "mapred.output.compression.codec",
    "mapreduce.input.fileinputformat.split.minsize": "mapred.min.split.size",
    "mapreduce.input.fileinputformat.split.maxsize": "mapred.max.split.size",
    "mapreduce.input.fileinputformat.input.dir.recursive": "mapred.input.dir.recursive",
    "mapreduce.input.lineinputformat.linespermap": "mapred.line.input.format.linespermap",
    KEY_VALUE_SEPARATOR: "key.value.separator.in.input.line",
}
_NEW_NAMES = {old: new for new, old in _OLD_NAMES.items()}

# Each of these would change the result, and names Java code or a binary protocol.
_REFUSED = re.compile(
    r"mapred\.(?:(?:input|output)\.format|mapper|reducer|combiner|map\.runner)\.class"
    r"|mapreduce\.job\.(?:(?:input|output)format|map|reduce|combine|partitioner)\.class"
    r"|mapreduce\.job\.output\.group\.comparator\.class|mapreduce\.input\.pathFilter\.class"
    r"|(?:mapreduce\.job|mapred)\.cache\.(?:files|archives)|stream\.recordreader\.class"
    r"|stream\.(?:map|reduce)\.(?:input\.writer|output\.reader)\.class|stream\.io\.identifier\..*"
    r"|textinputformat\.record\.delimiter|mapreduce\.input\.linerecordreader\.line\.maxlength"
    r"|mapred\.linerecordreader\.maxlength|mapreduce\.input\.fileinputformat\.inputdir"
)
_MOST_EXPANSIONS = 20


def refusal(what: str) -> ValueError:
    return ValueError(f"amr cannot honour {what}: it runs commands on lines of text, and no Java")


class Settings(dict[str, str]):
    """Hadoop's settings by their new names. The last wins, and an empty one leaves the default."""

    @classmethod
    def of(cls, pairs: Iterable[tuple[str, object]]) -> Settings:
        settings = cls()
        for name, value in pairs:
            text = str(value).lower() if isinstance(value, bool) else str(value)
            if text:
                settings[_NEW_NAMES.get(name, name)] = text
        for name, value in settings.items():
            settings[name] = settings._expanded(name, value)
            if _REFUSED.fullmatch(name):
                raise refusal(f"the setting {name}")
        return settings

    def number(self, name: str, default: int, least: int = 0) -> int:
        text = self.get(name, str(default)).strip()
        if not re.fullmatch(r"[+-]?\d{1,19}", text) or int(text) < least:
            raise ValueError(f"{name} must be a whole number of at least {least}, not {text!r}")
        return int(text)

    def flag(self, name: str, default: bool = False) -> bool:
        return {"true": True, "false": False}.get(self.get(name, "").strip().lower(), default)

    def separator(self, name: str) -> bytes:
        return self.get(name, "\t").encode(errors="surrogateescape")

    def _expanded(self, name: str, value: str) -> str:
        def look_up(match: re.Match[str]) -> str:
            return self.get(_NEW_NAMES.get(match[1], match[1]), match[0])

        for _ in range(_MOST_EXPANSIONS):
            value, before = re.sub(r"\$\{([^}$ ]+)\}", look_up, value), value
            if value == before:
                return value
            if len(value) > 100_000:
                break
        raise ValueError(f"the setting {name} refers to itself")


def as_environment(settings: dict[str, str]) -> dict[str, str]:
    both = settings | {old: settings[new] for new, old in _OLD_NAMES.items() if new in settings}
    return {re.sub(r"[^A-Za-z0-9]", "_", name): value for name, value in both.items()}
