"""What a crawl checks while it fetches: where a redirect leads, and whether there will be text."""

from __future__ import annotations

import mimetypes
import re
from collections.abc import Callable, Sequence
from importlib.util import find_spec

from amr.common.throttle import Charge
from amr.errors import BinaryInputError, InputError, SkippedInputError
from amr.formats import decoding, kinds, pdf
from amr.formats.links import canonical
from amr.inputs.crawl.frontier import Frontier
from amr.inputs.crawl.sites import Sites
from amr.redaction import redact
from amr.storage import compression
from amr.storage.http.rules import RefusedError
from amr.storage.http.watcher import Watcher

BARRED = "robots.txt exclusion"
FILTERED = "filtered page"
_CODE = re.compile(r"(?i)\s*(?:text/css|\w+/(?:x-)?(?:java|ecma)script)")
_TYPES = mimetypes.MimeTypes().types_map[True]


class StartWatcher(Watcher):
    """A start may redirect anywhere that the address guard and robots.txt allow."""

    url = ""
    """That of the latest hop."""

    def __init__(self, sites: Sites) -> None:
        self._sites = sites

    async def before(self, url: str, guarded: bool) -> Sequence[Charge]:
        self.url = canonical(url)
        await self._sites.get_to_know(site := self._sites.of(self.url), guarded)
        if not self._sites.allows(self.url):
            raise InputError("robots.txt bars amr from it; robots=False (--ignore-robots) reads it")
        return site.charges

    def answered(self, content_type: str, is_public: bool) -> None:
        self._sites.of(self.url).is_public |= is_public


class LinkWatcher(Watcher):
    """A link may redirect only to where another link would be followed."""

    def __init__(self, sites: Sites, url: str, may_visit: Callable[[str], bool]) -> None:
        self._sites, self._may_visit = sites, may_visit
        self.url, self._has_begun = url, False

    async def before(self, url: str, guarded: bool) -> Sequence[Charge]:
        if self._has_begun:
            self.url = canonical(url)
            if not self._may_visit(self.url):
                raise SkippedInputError(f"outside redirect (to {redact(url)})")
            if not self._sites.allows(self.url):
                raise SkippedInputError(BARRED)
        self._has_begun = True
        return self._sites.of(self.url).charges


class PageWatcher(LinkWatcher):
    """Ends a fetch as soon as it shows that there is nothing to count or follow."""

    _is_unknown = False

    def __init__(self, sites: Sites, url: str, frontier: Frontier) -> None:
        super().__init__(sites, url, lambda target: frontier.may_redirect(url, target))
        self._frontier = frontier

    def answered(self, content_type: str, is_public: bool) -> None:
        name = self.url.partition("?")[0]
        kind = kinds.by_label(name, content_type)
        if kind == "html":
            return
        if reason := lacks_text(name, content_type, kind):
            raise SkippedInputError(reason)
        if kind and not self._frontier.is_counted(self.url):
            raise SkippedInputError(FILTERED)
        self._is_unknown = kind is None

    def begins(self, data: bytes) -> None:
        if self._is_unknown and not compression.kind_of(data) and kinds.by_content(data) == "text":
            try:
                decoding.refuse_binary(data, "", decoding.declared(data, "", None)[0])
            except BinaryInputError:
                raise SkippedInputError("binary file") from None


def lacks_text(name: str, content_type: str, kind: kinds.Kind | None) -> str | None:
    """Why a linked file is not worth downloading, by its name and type alone."""
    if kinds.is_vague(content_type):
        suffix = re.search(r"(\.\w+?)(?:\.(?:gz|bz2|xz|zst))?$", name.lower())
        content_type = _TYPES.get(suffix[1].replace(".tgz", ".tar"), "") if suffix else ""
    detail = content_type.partition(";")[0].strip()[:80]
    if kind == "pdf" and not find_spec("pypdfium2"):
        return str(pdf.needs_extra())
    if _CODE.match(content_type):
        return f"code file ({detail})"
    is_text = not detail or detail.lower().startswith("text/") or kind not in (None, "text")
    if not is_text or kind in ("warc", "parquet") or detail.lower().startswith("image/"):
        return f"binary file ({detail or kind})"
    return None


def as_dead_link(error: Exception) -> Exception:
    """A link to what is not there, or is not ours to read, is no failure."""
    return SkippedInputError(f"dead link ({error})") if isinstance(error, RefusedError) else error
