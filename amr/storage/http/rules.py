"""The decisions in fetching, as plain functions."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import NamedTuple

from amr._version import __version__
from amr.common.checks import show_size
from amr.errors import InputError, TransientError

TIMEOUT = 30.0
MAX_REDIRECTS = 10
MAX_RETRY_AFTER = 60.0
REDIRECTS = (301, 302, 303, 307, 308)
DEFAULT_HEADERS = {
    "User-Agent": f"amr/{__version__} (MapReduce for Python; aiohttp)",
    "Accept-Encoding": "gzip, deflate, br, zstd",
}
_NEEDS_ESCAPING = re.compile(r"[^A-Za-z0-9._~!$&'()*+,;=:@/?%-]|%(?![0-9A-Fa-f]{2})")
_ORIGIN = re.compile(r"(?i)\s*https?://[^/?#]+")


class Request(NamedTuple):
    """How a source wants its URLs fetched."""

    headers: Mapping[str, str]
    max_bytes: int
    timeout: float
    allow_private: bool


class Response(NamedTuple):
    """What is kept of an answer. Checkpoints store these fields, in this order."""

    content_type: str
    url: str
    """After redirects."""
    validators: dict[str, str]
    """Headers that ask whether it has changed."""


class StatusError(Exception):
    """A response whose status is not a success."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class RefusedError(StatusError, InputError):
    """A status that another attempt would get too."""


class UnavailableError(StatusError, TransientError):
    """A status that another attempt may not get: 408, 429 or 5xx."""


def origin_of(url: str) -> str | None:
    """A URL's scheme, host and port, or None unless it is an http(s) URL."""
    match = _ORIGIN.match(url)
    return match[0].lower() if match else None


def escaped(target: str) -> str:
    """A path and query as they are sent. Valid escapes stay, since a signature may cover them."""
    return _NEEDS_ESCAPING.sub(
        lambda match: "".join(f"%{b:02X}" for b in match[0].encode(errors="surrogateescape")),
        target,
    )


def proxy_for(scheme: str, host: str, port: int | None, proxies: Mapping[str, str]) -> str | None:
    """A URL's proxy, by the variables that curl reads. `no_proxy` may list CIDR ranges too."""
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or proxy_bypass_environment(f"{host}:{port}", proxies):
        return None
    for entry in re.findall(r"[^\s,]+", proxies.get("no", "")):
        with suppress(ValueError):
            if ip_address(host) in ip_network(re.sub(r"[][]", "", entry), strict=False):
                return None
    kind, marked, _ = proxy.partition("://")
    if marked and kind.lower() not in ("http", "https"):
        raise InputError(
            f"the proxy is {kind}://, and amr speaks only to http:// and https:// proxies; "
            "set one of those, or list this host in no_proxy"
        )
    return proxy if marked else f"http://{proxy}"


def check_headers(headers: Mapping[str, str] | None) -> dict[str, str]:
    """Check a user's headers. Values are never quoted back, because they are often secrets."""
    checked = {}
    for name, value in (headers or {}).items():
        if not isinstance(name, str) or not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise ValueError("a header's name must be one word, such as 'Authorization'")
        if not isinstance(value, str) or re.search(r"[\x00-\x08\x0a-\x1f\x7f]", value):
            raise ValueError(f"the value of header {name!r} must be one line of text")
        checked[name] = value
    return checked


def status_error(status: int, reason: str | None) -> StatusError:
    kind = UnavailableError if status in (408, 429) or status >= 500 else RefusedError
    return kind(f"HTTP {status} {(reason or '')[:80]}".rstrip(), status)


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


def too_large(max_bytes: int) -> InputError:
    return InputError(
        f"larger than {show_size(max_bytes)}; raise max_bytes (--max-bytes) to read it"
    )
