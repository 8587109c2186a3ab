"""What the error of a user's HTTP client or SDK says, read from its attributes alone."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from amr.common import statuses
from amr.errors import RetryAfter

_ABOUT_THE_CALLER = (401, 402, 403, 404, 405, 407, 408)


class Answer(NamedTuple):
    """A service's answer to a call that failed."""

    status: int
    wait: float = 0.0
    """The seconds for which it asks to be left alone."""

    @property
    def is_final(self) -> bool:
        return not statuses.is_transient(self.status)

    @property
    def means_slow_down(self) -> bool:
        return statuses.means_slow_down(self.status)

    @property
    def may_be_about_content(self) -> bool:
        """Whether a batch's records might fare better one by one."""
        return not (self.means_slow_down or self.status in _ABOUT_THE_CALLER)


def answer_in(error: BaseException) -> Answer | None:
    """None unless it is, or was raised `from`, an HTTP error or `RetryAfter`."""
    for cause in _with_causes(error):
        if isinstance(cause, RetryAfter):
            return Answer(429, cause.seconds)
        with suppress(Exception):  # an attribute may be a property that raises
            if answer := _http_answer(cause):
                return answer
    return None


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(4):
        if error is None:
            return
        yield error
        is_sole = isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1
        error = error.exceptions[0] if is_sole else error.__cause__  # type: ignore[attr-defined]


def _http_answer(error: Any) -> Answer | None:
    response = getattr(error, "response", None)
    if isinstance(response, Mapping):  # botocore's, which calls throttling a 400
        facts, code = response["ResponseMetadata"], response.get("Error", {}).get("Code", "")
        status = 429 if "Throttl" in code or "LimitExceeded" in code else facts["HTTPStatusCode"]
        return Answer(status, _wait(facts.get("HTTPHeaders")))
    for holder in (error, response):
        for name in ("status_code", "status"):
            if isinstance(status := getattr(holder, name, None), int) and 300 <= status < 600:
                headers = getattr(error, "headers", None) or getattr(response, "headers", None)
                return Answer(int(status), _wait(headers))
    return None


def _wait(headers: Any) -> float:
    named = {str(name).lower(): str(value) for name, value in (headers or {}).items()}
    if (milliseconds := named.get("retry-after-ms", "")).isdecimal():
        return min(int(milliseconds) / 1000, statuses.MAX_RETRY_AFTER)
    return statuses.retry_after(named.get("retry-after"))
