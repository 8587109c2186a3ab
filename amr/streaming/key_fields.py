"""The `-k` options of Hadoop's key-field partitioner and comparator."""

from __future__ import annotations

import re
from typing import NamedTuple

_POSITION = r"(\d+)(?:\.(\d+))?([nr]*)"
_RANGE = re.compile(f"{_POSITION}(?:,{_POSITION})?")


class KeyRange(NamedTuple):
    """One `-k` range. Fields and characters count from 1, and an end of 0 means the very end."""

    first_field: int = 1
    first_char: int = 1
    last_field: int = 0
    last_char: int = 0
    numeric: bool = False
    reverse: bool = False


def parse(options: str) -> tuple[KeyRange, ...]:
    ranges: list[tuple[list[int], str]] = []
    letters = ""
    words = iter(options.split())
    for word in words:
        if word in ("-n", "-r", "-nr"):
            letters += word
        elif word.startswith("-k"):
            text = word[2:] or next(words, "")
            match = _RANGE.fullmatch(text)
            if not match or not int(match[1]) or not int(match[2] or 1):
                raise ValueError(f"invalid key range -k{text}; write -k F[.C][nr][,F[.C][nr]]")
            places = [int(match[1]), int(match[2] or 1), int(match[4] or 0), int(match[5] or 0)]
            ranges.append((places, match[3] + (match[6] or "")))
    if options.split() and not ranges:
        ranges.append(([1, 1, 0, 0], ""))
    return tuple(
        KeyRange(*places, "n" in (own or letters), "r" in (own or letters))  # type: ignore[arg-type,call-arg]
        for places, own in ranges
    )
