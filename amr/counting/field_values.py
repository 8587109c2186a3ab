"""The fields of a record for `amr count`: how a path finds them, and how they become keys."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence, Sized
from decimal import Decimal
from functools import reduce
from itertools import product
from math import prod
from operator import or_
from typing import Any

import msgspec

from amr.errors import InputError
from amr.formats.json_paths import MISSING, first_steps, look_up

_MOST_KEYS = 100_000
_ESCAPES = {code: f"\v{chr(code + 32)}" for code in range(ord("\v") + 1)}
_NEEDS_ESCAPING = re.compile("[\0-\v]").search
_ESCAPED = re.compile("\v(.)")


def fields_in(value: Any, paths: Sequence[str]) -> list[dict[str, Any]]:
    """What each path finds. Those that go through the same list are taken element by element."""
    together: dict[str, list[str]] = {}
    for path in paths:
        if isinstance(value, dict) and path not in value:
            steps = list(first_steps(value, path))
            leading = [step for step in steps if look_up(value[step[0]], step[1]) is not MISSING]
            for name, rest in (leading or steps)[:1]:
                together.setdefault(name, []).append(rest)
        elif isinstance(value, list) and value and not path.partition(".")[0].isdecimal():
            together.setdefault("", []).append(path)
    choices = []
    for name, inner in together.items():
        if len(inner) > 1 and isinstance(value, list):
            choices.append([row for item in value for row in fields_in(item, inner)])
        elif len(inner) > 1:
            rows = fields_in(value[name], inner)
            choices.append([{f"{name}.{path}": row[path] for path in row} for row in rows])
    refuse_many_combinations(choices)
    taken = {path for rows in choices for path in rows[0]}
    alone = {path: look_up(value, path) for path in paths if path not in taken}
    return [reduce(or_, rows, alone) for rows in product(*choices)]


def refuse_many_combinations(choices: Sequence[Sized]) -> None:
    if len(choices) > 1 and prod(sizes := list(map(len, choices))) > max(_MOST_KEYS, *sizes):
        raise InputError(f"its lists make over {_MOST_KEYS:,} keys")


def projection(paths: Sequence[str]) -> tuple[type, list[str]] | None:
    """A type that decodes only these fields, and the attribute path of each in it."""
    tree: dict[str, Any] = {}
    attributes = []
    for path in paths:
        if any(other.startswith(path + ".") for other in paths) or re.search(r'["\\\0-\x1f]', path):
            return None
        node, steps = tree, []
        for name in path.split("."):
            node.setdefault(name, {})
            steps.append(f"f{list(node).index(name)}")
            node = node[name]
        attributes.append(".".join(steps))
    return _struct(tree), attributes


def _struct(tree: dict[str, Any]) -> type:
    fields = []
    for place, (name, inner) in enumerate(tree.items()):
        kind: Any = _struct(inner) if inner else Any
        fields.append(
            (f"f{place}", kind, msgspec.field(name=name, default=kind() if inner else MISSING))
        )
    return msgspec.defstruct("Fields", fields, frozen=True, gc=False)


def trimmed(cells: list[str]) -> list[str]:
    """A table's cells, without the spaces that people type after a comma."""
    joined = "\0".join(["", *cells, ""])
    if "\0 " not in joined and " \0" not in joined:
        return cells
    return [re.sub(r'^ +"(.*)"$', r"\1", cell).strip(" ") for cell in cells]


def key_texts(value: object) -> list[str]:
    """The keys that a value counts under: one, or one for each element of a list."""
    if isinstance(value, list):
        return [text for item in value for text in key_texts(item)] or [""]
    return [key_text(value)]


def key_text(value: object) -> str:
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    if value is None or value is MISSING:
        return ""
    if type(value) is int or (type(value) is float and value.is_integer() and abs(value) < 1e16):
        return str(int(value))
    if type(value) is Decimal:
        return str(value)
    return json.dumps(value, ensure_ascii=False, sort_keys=True, separators=(",", ":"), default=str)


def key_lines(columns: Sequence[Sequence[str]]) -> Sequence[str]:
    """Each row of keys as one line, with tabs between them. Lines sort as the rows do."""
    escaped = [
        [text.translate(_ESCAPES) for text in texts] if _NEEDS_ESCAPING("".join(texts)) else texts
        for texts in columns
    ]
    return escaped[0] if len(escaped) == 1 else list(map("\t".join, zip(*escaped, strict=True)))


def key_columns(lines: Sequence[str]) -> list[list[str]]:
    """Undoes `key_lines`."""
    text = "\t".join(lines)
    cells = text.split("\t") if lines else []
    if "\v" in text:
        cells = [_ESCAPED.sub(lambda escape: chr(ord(escape[1]) - 32), cell) for cell in cells]
    width = len(cells) // len(lines) if lines else 1
    return [cells[place::width] for place in range(width)]
