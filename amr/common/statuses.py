"""What an HTTP status says about trying again, for fetches and for the errors of users' clients."""

import re
import time

MAX_RETRY_AFTER = 60.0


def is_transient(status: int) -> bool:
    return status in (408, 429) or status >= 500


def means_slow_down(status: int) -> bool:
    return status in (429, 503)


def retry_after(header: str | None, now: float | None = None) -> float:
    """Seconds to leave a host alone, from a number or a date."""
    from email.utils import mktime_tz, parsedate_tz

    text = (header or "").strip()
    try:
        if re.fullmatch(r"\d+(\.\d+)?", text, re.ASCII):
            seconds = float(text)
        elif date := parsedate_tz(text):
            seconds = mktime_tz((*date[:9], date[9] or 0)) - (time.time() if now is None else now)
        else:
            return 0.0
    except (ValueError, OverflowError):
        return 0.0
    return max(0.0, min(seconds, MAX_RETRY_AFTER))
