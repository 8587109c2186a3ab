"""What a job did, and what it did not."""

from __future__ import annotations

import pickle
import reprlib
from collections import Counter
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from amr.redaction import redact_all

MOST_FAILURES = 100_000
MOST_FAILURE_BYTES = 128 << 20


class Location(str):
    """A path or URL, as opposed to an item that happens to be a string."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Failure:
    """An input, or one record of it, that is not in the result. `str` gives one line for a person.

    >>> numbers = await amr.items([1, 0]).map(lambda n: 1 / n).run(on_error="skip")
    >>> print(numbers.report.failures[0])
    input 0: ZeroDivisionError: division by zero (after 4 attempts)
    """

    input: Any
    """The item, path or URL; after a by-key step, the key."""
    position: int | None
    """A file's line number (from 1), an item's index (from 0), or None for a whole document."""
    error: BaseException
    """What the first attempt raised."""
    attempts: int
    """How often it was tried."""
    record: Any = None
    """What the failed call was given; of a batch, this one record. None if no call failed."""
    step: str | None = None
    """That call's step, as `report.steps` names it."""

    def __reduce__(self) -> tuple[Any, ...]:
        """A result can be pickled even if a failure's input or error cannot."""
        name = self.input if _pickles(self.input) else brief(self.input)
        error = self.error if _pickles(self.error) else Exception(describe(self.error))
        record = self.record if _pickles(self.record) else brief(self.record)
        return Failure, (name, self.position, error, self.attempts, record, self.step)

    def __str__(self) -> str:
        if isinstance(self.input, Location):
            name = self.input if self.position is None else f"{self.input}:{self.position}"
        else:
            name = f"input {brief(self.input)}"
        tries = f" (after {self.attempts} attempts)" if self.attempts > 1 else ""
        first, newline, rest = describe(self.error).partition("\n")
        return f"{name}: {first}{tries}{newline}{rest}"


@dataclass(slots=True)
class StepReport:
    """The calls of one step, in `report.steps`.

    >>> steps = (await amr.items(["1", "two"]).map(int).run(on_error="skip")).report.steps
    >>> steps["int"].done, steps["int"].failed, steps["int"].retried
    (1, 1, 3)
    """

    done: int = 0
    """Calls that returned in this run."""
    failed: int = 0
    retried: int = 0
    reused: int = 0
    """Calls whose results came from the checkpoint."""
    in_flight: int = 0
    """Calls under way; for a `def`, batches that are in workers."""
    seconds: float = 0.0
    """Time in its calls, added up."""


@dataclass(slots=True)
class Report:
    """What a job did. Every input is counted in `done` or `skipped`, or is failed or `pending`.

    >>> numbers = await amr.items(["1", "two"]).map(int).run(on_error="skip")
    >>> numbers.report.done, numbers.report.failed, numbers.report.complete
    (1, 1, False)
    """

    done: int = 0
    """Inputs that were read to their end."""
    total: int = 0
    """Inputs found so far."""
    retries: int = 0
    failures: list[Failure] = field(default_factory=list)
    """The first 100,000 failures, as far as they fit in 128 MiB."""
    pending: list[Any] = field(default_factory=list)
    """Inputs that were cut off, as by a deadline. A last `...` stands for the unread rest."""
    skipped: int = 0
    """How many inputs were passed over, such as dead links, and binary files in folders."""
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
    failed: int = 0
    """How many failures there were, including any that `failures` leaves out."""
    undecodable: dict[str, int] = field(default_factory=dict)
    """Inputs with bytes that did not decode, and in how many places. The rest of each counts."""
    skips: dict[str, str] = field(default_factory=dict)
    """The first 100,000 inputs that were passed over, each with the reason."""
    busy_hosts: list[str] = field(default_factory=list)
    """Origins that kept the job waiting, by answering 429 or 503."""
    steps: dict[str, StepReport] = field(default_factory=dict)
    """Figures for each of your functions, by its name. A second step of that name is `name#2`."""
    _notes: Counter[tuple[str, ...]] = field(default_factory=Counter, repr=False, compare=False)

    @property
    def failures_left_out(self) -> int:
        """How many failures there are beyond those in `failures`."""
        return max(0, self.failed - len(self.failures))

    @property
    def complete(self) -> bool:
        """Whether the job has ended with every input in its result."""
        return self.finished and not (self.failed or self.failures or self.pending)

    def as_dict(self) -> dict[str, Any]:
        """Plain data for JSON, as far as the inputs are: errors become their messages."""
        facts = {field.name: getattr(self, field.name) for field in fields(self) if field.repr}
        failures = [
            {
                "input": f.input,
                "position": f.position,
                "error": describe(f.error),
                "attempts": f.attempts,
                "step": f.step,
                "record": _as_plain_data(f.record),
            }
            for f in self.failures
        ]
        pending = ["..." if name is ... else name for name in self.pending]
        derived = {"failures_left_out": self.failures_left_out, "complete": self.complete}
        steps = {name: asdict(step) for name, step in self.steps.items()}
        return facts | {"failures": failures, "pending": pending, "steps": steps} | derived

    def copy(self) -> Report:
        """A copy that the running job does not update."""
        return replace(
            self,
            failures=self.failures.copy(),
            pending=self.pending.copy(),
            guessed_encodings=self.guessed_encodings.copy(),
            undecodable=self.undecodable.copy(),
            counters=self.counters.copy(),
            skips=self.skips.copy(),
            busy_hosts=self.busy_hosts.copy(),
            steps={name: replace(step) for name, step in self.steps.items()},
        )


def add_skip(report: Report, name: str, reason: str, times: int = 1) -> None:
    report.skipped += times
    if len(report.skips) < MOST_FAILURES:
        report.skips[str(name)] = reason


def notes_of(report: Report, topic: str) -> dict[str, int]:
    """What amr's own steps have counted under this topic, by subject."""
    return {key[1]: count for key, count in report._notes.items() if key[0] == topic}


def brief(value: object) -> str:
    """A repr that fits in a message."""
    short = reprlib.Repr()
    short.maxstring = short.maxother = 120
    return short.repr(value)


def describe(error: BaseException) -> str:
    """One line for a person: our own errors read well without their class name."""
    try:
        text = redact_all(str(error))
    except Exception:
        text = ""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    if text and type(error).__module__.startswith("amr."):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def _as_plain_data(record: object) -> object:
    import json

    try:
        json.dumps(record)
    except (TypeError, ValueError, RecursionError):
        return brief(record)
    return record


def _pickles(value: object) -> bool:
    try:
        pickle.loads(pickle.dumps(value))
    except Exception:
        return False
    return True


def add_findings(report: Report, part: Report) -> None:
    """Add to a job's report what a flow inside it found. Failures reach it as they happen."""
    report.counters.update(part.counters)
    report.retries += part.retries
    report.compute_seconds += part.compute_seconds
    report.bytes_spilled += part.bytes_spilled
    report.skipped += part.skipped
    for name, reason in part.skips.items():
        add_skip(report, name, reason, times=0)
    report.undecodable |= part.undecodable
    report.guessed_encodings |= part.guessed_encodings
