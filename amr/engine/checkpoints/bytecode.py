"""What a function's bytecode does with its names, and its instructions in a comparable form."""

from __future__ import annotations

import dis
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from types import CodeType

_FILLS = re.compile(
    r"(?:append|extend|pop)(?:left)?|add|update|setdefault|insert|popitem|remove|discard|clear"
)
_TESTS = ("TO_BOOL", "POP_JUMP", "JUMP_IF", "UNARY_NOT")
_HAS_AN_EFFECT = ("STORE", "RETURN", "POP_TOP", "YIELD", "SEND", "JUMP_BACKWARD")


def instructions(code: CodeType) -> Iterator[tuple[str, object]]:
    """Each operation with its argument, whatever the comments, docstring and line numbers."""
    steps = _steps(code)
    offsets = [step.offset for step in steps]
    for step in steps:
        is_jump = step.opcode in dis.hasjrel
        yield step.opname, bisect_left(offsets, step.argval) if is_jump else step.argval


def changed_by(code: CodeType) -> set[str]:
    """What the code assigns or fills: `self.log[key].append(x)` gives "self.log"."""
    paths: set[str] = set()
    loaded: defaultdict[object, list[str]] = defaultdict(list)  # by where the expression starts
    unplaced = ""
    for step in _steps(code):
        path = loaded[step.positions and (step.positions.lineno, step.positions.col_offset)]
        operation, name = step.opname, step.argval
        if not path and unplaced and operation.endswith(("_ATTR", "_SUBSCR")):
            path.append(unplaced)
        if "_LOAD_FAST" in operation:  # two instructions in one, at the position of the first
            name, unplaced = name
        if isinstance(name, CodeType):
            paths |= changed_by(name)
        elif operation in ("STORE_GLOBAL", "STORE_DEREF") and name not in code.co_cellvars:
            paths.add(name)
        elif operation == "STORE_ATTR":
            paths.add(".".join([*path[:1], name]))
        elif operation in ("STORE_SUBSCR", "DELETE_SUBSCR") or (
            operation in ("LOAD_ATTR", "LOAD_METHOD") and _FILLS.fullmatch(name)
        ):
            paths.add(".".join(path[:2]))
        elif operation.startswith("LOAD") and isinstance(name, str):
            path.append(name)
    return paths


def used_in_results(code: CodeType) -> set[str]:
    """The names that the code loads, other than to test their truth or to decide to raise."""
    names: set[str] = set()
    for place, step in enumerate(steps := _steps(code)):
        if isinstance(step.argval, CodeType):
            names |= used_in_results(step.argval)
        elif "LOAD" in step.opname and not _only_decides(steps, place):
            names.update(
                map(str, step.argval) if type(step.argval) is tuple else [str(step.argval)]
            )
    return names


def _only_decides(steps: Sequence[dis.Instruction], place: int) -> bool:
    if steps[place + 1].opname.startswith(_TESTS):
        return True
    later = (steps[n].opname for n in range(place, len(steps)))
    return (
        next((op for op in later if op.startswith(("RAISE", *_HAS_AN_EFFECT))), "")
        == "RAISE_VARARGS"
    )


def _steps(code: CodeType) -> list[dis.Instruction]:
    return [s for s in dis.get_instructions(code) if s.opname not in ("NOP", "EXTENDED_ARG")]
