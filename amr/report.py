"""What a job did, and what it did not."""

from __future__ import annotations

import reprlib
from collections import Counter
from dataclasses import dataclass, field, fields, replace
from typing import Any

from amr.errors import describe


class Location(str):
    """A path or URL, as opposed to an item that happens to be a string."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Failure:
    """An input, or one record of it, that is not in the result."""

    input: Any
    """The item, path or URL; after a by-key step, the key."""
    position: int | None
    """A file's line number (from 1), an item's index (from 0), or None for a whole document."""
    error: BaseException
    attempts: int

    def __str__(self) -> str:
        if isinstance(self.input, Location):
            name = self.input if self.position is None else f"{self.input}:{self.position}"
        else:
            name = f"input {brief(self.input)}"
        tries = f" (after {self.attempts} attempts)" if self.attempts > 1 else ""
        first, newline, rest = describe(self.error).partition("\n")
        return f"{name}: {first}{tries}{newline}{rest}"


@dataclass(slots=True)
class Report:
    """Every input is counted in `done` or `skipped`, or named in `failures` or `pending`."""

    done: int = 0
    """Inputs that were read to their end."""
    total: int = 0
    """Inputs found so far."""
    retries: int = 0
    failures: list[Failure] = field(default_factory=list)
    pending: list[Any] = field(default_factory=list)
    """Inputs that the deadline cut off. A last `...` stands for the unread rest of an iterator."""
    skipped: int = 0
    """Binary files that were found in folders."""
    reused: int = 0
    """Inputs whose output came from the checkpoint."""
    guessed_encodings: dict[str, str] = field(default_factory=dict)
    """Inputs that are not UTF-8 and declare nothing, with the encoding that was used."""
    counters: Counter[str] = field(default_factory=Counter)
    bytes_read: int = 0
    bytes_spilled: int = 0
    seconds: float = 0.0
    compute_seconds: float = 0.0
    """Time spent in workers, added up."""
    status: str = ""
    """The latest word from a streaming command."""
    finished: bool = False

    @property
    def complete(self) -> bool:
        """Whether the job has ended with every input in its result."""
        return self.finished and not self.failures and not self.pending

    def as_dict(self) -> dict[str, Any]:
        """Plain data for JSON, as far as the inputs are: errors become their messages."""
        facts = {field.name: getattr(self, field.name) for field in fields(self)}
        failures = [
            {
                "input": f.input,
                "position": f.position,
                "error": describe(f.error),
                "attempts": f.attempts,
            }
            for f in self.failures
        ]
        pending = ["..." if name is ... else name for name in self.pending]
        return facts | {"failures": failures, "pending": pending, "complete": self.complete}

    def copy(self) -> Report:
        return replace(
            self,
            failures=self.failures.copy(),
            pending=self.pending.copy(),
            guessed_encodings=self.guessed_encodings.copy(),
            counters=self.counters.copy(),
        )


def brief(value: object) -> str:
    """A repr that fits in a message."""
    short = reprlib.Repr()
    short.maxstring = short.maxother = 120
    return short.repr(value)
