"""The errors that cross layers. Their class says whether another attempt can help."""

from __future__ import annotations

from amr.report import Failure, Report


class JobError(Exception):
    """A job failed. The original error, with its traceback, is `__cause__`.

    >>> try:
    ...     await amr.items(["1", "two"]).map(int)
    ... except amr.JobError as error:
    ...     print(error.failure.input, type(error.__cause__).__name__)
    two ValueError
    """

    def __init__(self, message: str, failure: Failure | None = None) -> None:
        super().__init__(message)
        self.failure = failure
        """The input or record to blame, if there is one."""
        self.report: Report | None = None
        """How far the job had come."""


class InputError(Exception):
    """An input or record that cannot succeed, so it is not retried.

    Raise it from your own function to fail one record at once.

    >>> def positive(n):
    ...     if n < 0:
    ...         raise amr.InputError("negative")
    ...     return n
    >>> numbers = await amr.items([1, -1]).map(positive).run(on_error="skip")
    >>> print(numbers.report.failures[0])
    input -1: negative
    """


class RetryAfter(Exception):
    """Raise it in a step when a service asks for a pause. The whole step waits, and tries again.

    HTTP clients' errors need no such help: amr reads their status and `Retry-After`.

    >>> refusals = [amr.RetryAfter(0.01)]
    >>> async def ask(prompt):
    ...     if refusals:
    ...         raise refusals.pop()
    ...     return prompt
    >>> await amr.items(["hello"]).map(ask)
    ['hello']
    """

    def __init__(self, seconds: float) -> None:
        super().__init__(seconds)
        self.seconds = float(seconds)
        if not 0 <= self.seconds < float("inf"):
            raise UsageError(f"RetryAfter takes a number of seconds, not {seconds!r}")

    def __str__(self) -> str:
        return f"the service asked to wait {self.seconds:g} s"


class LineError(InputError):
    """A fault on one line of a document, which makes the rest of the document unreadable."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


class NoRecordsError(JobError):
    """A flow that has to give one value had no records to make it from."""


class InternalError(Exception):
    """One of the engine's checks on itself failed."""

    def __str__(self) -> str:
        return f"internal error: {self.args[0]}. This is a bug in amr; please report it"


class CtrlC(Exception):
    """Carries a KeyboardInterrupt from a user's code on the loop to whoever awaits the job."""


class BinaryInputError(InputError):
    """Bytes that are not text, where text was asked for."""


class SkippedInputError(InputError):
    """An input that nobody named is passed over. It is listed, and is not a failure.

    The reason is a noun, such as "dead link", with any details in brackets. `member` names a
    document of an archive, if only that one is passed over.
    """

    def __init__(self, reason: str, member: str | None = None) -> None:
        super().__init__(reason)
        self.member = member


class TransientError(Exception):
    """The outside world failed in a way that a later attempt may not."""


class UsageError(TypeError):
    """The program is wrong, not its data: neither a retry nor `on_error="skip"` applies."""


class DiskFullError(Exception):
    """There is no room to spill, which is no input's fault."""


class WorkerLostError(Exception):
    """The process that ran a function died."""


def missing_extra(feature: str, extra: str) -> UsageError:
    return UsageError(how_to_install(feature, extra))


def how_to_install(feature: str, extra: str) -> str:
    return (
        f"{feature} needs the `{extra}` extra: run `pip install '.[{extra}]'` in amr's checkout, "
        f"or `pip install 'amr-mapreduce[{extra}] @ git+URL'` with its git URL"
    )
