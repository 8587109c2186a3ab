"""Links as absolute URLs, in one spelling, so that equal ones compare equal."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from urllib.parse import urljoin

from amr.common.escaping import escaped

_ABSOLUTE = re.compile(r"(?is)(https?|file)://(?:[^/?]*@)?([^/?]*)([^?]*)(.*)")
_HOST = re.compile(r"(\[[0-9a-f:.]+\]|[^\s:\[\]%<>^|]+)(?::0*(\d{0,5}))?")
_DOTS = re.compile(r"(?i)/(?:\.|%2e)(\.|%2e)?(?=/|$)")
_ESCAPE = re.compile(r"%[0-9A-Fa-f]{2}")
_BLANKS = "".join(map(chr, range(33)))
_LONGEST = 8192


def resolve_all(base: str, references: Iterable[str], is_own: bool) -> tuple[str, ...]:
    """A page's links, without fragments. If the base `is_own` URL, those to itself are left out."""
    folder = base.partition("?")[0]
    folder = folder[: folder.rfind("/") + 1]
    links = []
    for reference in references:
        reference = reference.partition("#")[0].strip(_BLANKS)
        if not reference or reference[0] == "?":
            links.append(resolve(base, reference) if reference or not is_own else "")
        elif len(reference) < _LONGEST:
            links.append(_resolve_again(folder, reference))  # the pages of a folder share many
    return tuple(filter(None, links))


def resolve(base: str, reference: str) -> str:
    """Where a browser would go, or "" if that is no web page. A file may link to files too."""
    path, mark, query = reference.partition("#")[0].strip(_BLANKS).partition("?")
    try:
        url = canonical(urljoin(base, path.replace("\\", "/") + mark + query))
    except ValueError:
        return ""
    return "" if url.startswith("file:") and not base.startswith("file:") else url


_resolve_again = functools.lru_cache(16384)(resolve)


def canonical(url: str) -> str:
    """An absolute URL without credentials, fragment, default port or dot segments, or else ""."""
    if not (match := _ABSOLUTE.match(url.partition("#")[0].strip(_BLANKS))):
        return ""
    scheme, authority, path, query = match.groups()
    if (origin := _origin(scheme.lower(), authority.lower())) is None:
        return ""
    if _DOTS.search(path):
        path = _without_dots(_DOTS.sub(lambda dots: "/.." if dots[1] else "/.", path))
    return origin + _ESCAPE.sub(_usual_escape, escaped(path or "/")) + escaped(query)


@functools.lru_cache(1024)
def _origin(scheme: str, authority: str) -> str | None:
    if scheme == "file":
        return "file://"
    if not (match := _HOST.fullmatch(authority)):
        return None
    host, port = match.groups()
    try:
        host = host if host.isascii() else _ascii_host(host)
    except ValueError:
        return None
    is_default = port in (None, "", "80" if scheme == "http" else "443")
    return f"{scheme}://{host}" if is_default else f"{scheme}://{host}:{port}"


def _ascii_host(host: str) -> str:
    from yarl import URL  # as the fetcher spells it

    return URL.build(scheme="http", host=host).raw_host or host


def _without_dots(path: str) -> str:
    kept: list[str] = []
    for segment in (segments := path.split("/")[1:]):
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    return "/" + "/".join(kept + [""] * (segments[-1] in (".", "..")))


def _usual_escape(escape: re.Match[str]) -> str:
    char = chr(int(escape[0][1:], 16))
    return char if char.isascii() and (char.isalnum() or char in "-_~") else escape[0].upper()
