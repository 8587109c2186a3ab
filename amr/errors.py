"""The errors that cross layers. Their class says whether another attempt can help."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from amr.report import Failure, Report


class JobError(Exception):
    """A job failed. The original error, with its traceback, is `__cause__`."""

    def __init__(self, message: str, failure: Failure | None = None) -> None:
        super().__init__(message)
        self.failure = failure
        """The input or record to blame, if there is one."""
        self.report: Report | None = None
        """How far the job had come."""


class InputError(Exception):
    """An input or record that cannot succeed, so it is not retried.

    Raise it from your own function to fail one record at once.
    """


class BinaryInputError(InputError):
    """Bytes that are not text, where text was asked for."""


class SkippedInputError(InputError):
    """A binary file that nobody named. It is tallied, and is not a failure."""


class TransientError(Exception):
    """The outside world failed in a way that a later attempt may not."""


class UsageError(TypeError):
    """The program is wrong, not its data: neither a retry nor `on_error="skip"` applies."""


class DiskFullError(Exception):
    """There is no room to spill, which is no input's fault."""


class WorkerLostError(Exception):
    """The process that ran a function died."""


def missing_extra(feature: str, extra: str) -> UsageError:
    return UsageError(
        f"{feature} needs the `{extra}` extra: run `pip install '.[{extra}]'` in amr's checkout, "
        f"or `pip install 'amr-mapreduce[{extra}] @ git+URL'` with its git URL"
    )


def describe(error: BaseException) -> str:
    """One line for a person: our own errors read well without their class name."""
    try:
        text = str(error)
    except Exception:
        text = ""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    if text and type(error).__module__.startswith("amr."):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
