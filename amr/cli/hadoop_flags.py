"""Hadoop Streaming's command line, which no ordinary parser reads: its long flags have one dash."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import Any

from amr.streaming.settings import refusal

_GENERIC = {"D", "files", "libjars", "fs", "jt"}
_SINGLE = {"output", "mapper", "reducer", "combiner", "numReduceTasks", "partitioner"}
_SINGLE |= {"inputformat", "outputformat", "io", "jobconf", "cmdenv", "cacheFile"}
_MANY = {"input", "file"}
_SWITCHES = {"lazyOutput", "verbose"}
_REFUSED = {"archives", "conf", "cacheArchive", "inputreader", "mapdebug", "reducedebug"}
_REFUSED |= {"background", "debug", "dfs", "additionalconfspec", "tokenCacheFile"}
# These are accepted with the one value that changes nothing.
_ONLY = {
    "fs": r"local|file:/*",
    "jt": r"local",
    "io": r"(?i)text",
    "outputformat": r"(org\.apache\.hadoop\.mapred\.)?TextOutputFormat",
}


def separate(words: list[str], ours: dict[str, bool]) -> tuple[list[str], list[tuple[str, str]]]:
    """amr's own words, and Hadoop's flags with their values. `ours` says which take a value."""
    own: list[str] = []
    flags: list[tuple[str, str]] = []
    rest = iter(words)
    for word in rest:
        name, equals, attached = word.lstrip("-").partition("=")
        if (option := word.partition("=")[0]) in ours:
            own += [word, *([_value(word, rest)] if ours[option] and not equals else [])]
        elif not word.startswith("-"):
            if not flags or flags[-1][0] not in _MANY:
                raise ValueError(f"unexpected argument {word!r}; {_hint(word, flags)}")
            flags.append((flags[-1][0], word))
        elif word.startswith("-D"):
            flags.append(("D", word[2:] or _value(word, rest)))
        elif name in _REFUSED:
            raise refusal(f"-{name}")
        elif name in _SWITCHES:
            flags.append((name, ""))
        elif name in _GENERIC | _SINGLE | _MANY:
            flags.append((name, attached if equals else _value(word, rest)))
        else:
            from difflib import get_close_matches

            alike = get_close_matches(name, _GENERIC | _SINGLE | _MANY | _SWITCHES, 1)
            hint = f"; did you mean -{alike[0]}?" if alike else ""
            raise ValueError(f"unknown option {word}{hint}")
    return own, flags


def job_arguments(flags: list[tuple[str, str]]) -> dict[str, Any]:
    """Hadoop's flags as keyword arguments for `run_streaming`."""
    given: dict[str, list[str]] = {}
    for name, value in flags:
        if name in _GENERIC and not given.keys() <= _GENERIC:
            raise ValueError(
                f"-{name} is a generic option, and must come before -input and the like"
            )
        if name in _ONLY and not re.fullmatch(_ONLY[name], value):
            raise refusal(f"-{name} {value}")
        given.setdefault(name, []).append(value)
    for name in ("input", "output"):
        if not all(given.get(name, [""])):
            raise ValueError(f"-{name} is required")
    first = {name: values[0] for name, values in given.items()}
    settings: dict[str, str] = {}
    for setting in given.get("D", []) + given.get("jobconf", []):
        name, equals, value = setting.partition("=")
        if equals and value:
            settings.pop(name, None)  # so that it also comes after its other spelling
            settings[name] = value
    if not first.get("numReduceTasks", "0").isdecimal():
        raise ValueError(f"-numReduceTasks takes a number, not {first['numReduceTasks']!r}")
    if marked := [
        file for file in given.get("file", []) if "#" in file and not os.path.exists(file)
    ]:
        raise ValueError(f"cannot ship {marked[0]}: no such file; only -files takes #name")
    variables = (entry.partition("=") for entry in " ".join(given.get("cmdenv", [])).split(" "))
    listed = filter(None, first.get("files", "").split(","))
    return {
        "inputs": given["input"],
        "output": first["output"],
        **{name: first.get(name) for name in ("mapper", "reducer", "combiner", "partitioner")},
        "reducers": int(first["numReduceTasks"]) if "numReduceTasks" in first else None,
        "files": [*listed, *given.get("file", []), *given.get("cacheFile", [])],
        "env": {name: value for name, equals, value in variables if name and equals},
        "settings": settings,
        "input_format": first.get("inputformat"),
        "lazy_output": "lazyOutput" in given,
    }


def _hint(stray: str, flags: list[tuple[str, str]]) -> str:
    if stray.endswith(".jar") or stray == "jar":
        return "amr needs no jar"
    if stray.startswith(("–", "—", "−")):
        return "a flag starts with a hyphen, and this is a dash"
    after_files = flags and flags[-1][0] == "files"
    return "-files takes commas between names" if after_files else "put a whole command in quotes"


def _value(flag: str, rest: Iterator[str]) -> str:
    if (value := next(rest, None)) is None:
        raise ValueError(f"{flag} needs a value")
    return value
