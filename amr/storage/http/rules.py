"""The decisions in fetching, as plain functions."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import NamedTuple

from amr._version import __version__
from amr.common.statuses import is_transient
from amr.errors import InputError, TransientError

TIMEOUT = 30.0
MAX_REDIRECTS = 10
REDIRECTS = (301, 302, 303, 307, 308)
DEFAULT_HEADERS = {
    "User-Agent": f"amr/{__version__} (MapReduce for Python; aiohttp)",
    "Accept-Encoding": "gzip, deflate, br, zstd",
}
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

    served: int | None = None
    """If it means "slow down": how many requests the host had served by then."""
    wait = 0.0
    """The seconds of its Retry-After."""


def origin_of(url: str) -> str | None:
    """All of a URL before its path, in lower case, or None unless it is an http(s) URL."""
    match = _ORIGIN.match(url)
    return match[0].lower() if match else None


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
    kind = UnavailableError if is_transient(status) else RefusedError
    return kind(f"HTTP {status} {(reason or '')[:80]}".rstrip(), status)
