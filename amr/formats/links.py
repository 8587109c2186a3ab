"""Links as absolute URLs, in one spelling, so that equal ones compare equal."""

from __future__ import annotations

import functools
import re
from urllib.parse import urljoin

from amr.common.escaping import escaped

_ABSOLUTE = re.compile(r"(?is)(https?|file)://(?:[^/?]*@)?([^/?]*)([^?]*)(.*)")
_HOST = re.compile(r"(\[[0-9a-f:.]+\]|[^\s:\[\]%<>^|]+)(?::0*(\d{0,5}))?")
_DOTS = re.compile(r"(?i)/(?:\.|%2e)(\.|%2e)?(?=/|$)")
_ESCAPE = re.compile(r"%[0-9A-Fa-f]{2}")
_BLANKS = "".join(map(chr, range(33)))
_FRAGMENT = re.compile(r"#[^\0]*")
_PLAIN = re.compile(r"(/|(?:\.\./)*)((?:[\w~-][\w.~-]{0,200}/?){1,50}+)", re.ASCII)
_LONGEST, _KEPT = 8192, 1000


def resolve_all(base: str, references: list[str], is_own: bool) -> tuple[str, ...]:
    """A page's links, without fragments. If the base `is_own` URL, those to itself are left out."""
    joined = _FRAGMENT.sub("", "\0".join(references))  # the parser leaves no NUL in an attribute
    in_folder = _links_from(base.partition("?")[0].rpartition("/")[0] + "/")
    if is_own and "?" not in joined:
        return tuple(filter(None, map(in_folder.__getitem__, joined.split("\0"))))

    def link(reference: str) -> str:
        start = reference.lstrip(_BLANKS)[:1]
        return (
            resolve(base, reference)
            if start == "?" or not (start or is_own)
            else in_folder[reference]
        )

    return tuple(filter(None, map(link, joined.split("\0") if references else ())))


class _Links(dict[str, str]):
    """Where references lead from one folder, whose pages have many in common."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._steps = canonical(folder).split("/")[:-1]

    def __missing__(self, reference: str) -> str:
        if plain := _PLAIN.fullmatch(reference):  # as most are, and ten times as quick
            kept = max(len(self._steps) - len(plain[1]) // 3, 3) if plain[1] != "/" else 3
            url = "/".join([*self._steps[:kept], plain[2]]) if self._steps else ""
        elif not reference.strip(_BLANKS) or len(reference) > _LONGEST:
            return ""
        else:
            is_absolute = reference.startswith(("http://", "https://"))
            url = _resolve_again("" if is_absolute else self._folder, reference)
        if len(self) < _KEPT:
            self[reference] = url
        return url


_links_from = functools.lru_cache(32)(_Links)


def resolve(base: str, reference: str) -> str:
    """Where a browser would go, or "" if that is no web page. A file may link to files too."""
    path, mark, query = reference.partition("#")[0].strip(_BLANKS).partition("?")
    if (path := path.replace("\\", "/")) == "//":  # it has no host, which urljoin would supply
        return ""
    try:
        url = canonical(urljoin(base, path + mark + query))
    except ValueError:
        return ""
    return "" if url.startswith("file:") and not base.startswith("file:") else url


_resolve_again = functools.lru_cache(4096)(resolve)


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
