"""URLs as documents: the same code fetches in the caller's process and on a cluster's workers."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from amr.errors import InputError
from amr.formats import kinds
from amr.inputs.delivery import Versioned
from amr.inputs.scheduler import Fetch, FetchOutcomes, FetchPool
from amr.readers.unread import Reading, Unread
from amr.redaction import redact, without_credentials
from amr.storage.blobs import LocalFile
from amr.storage.http.body import Body
from amr.storage.http.rules import Response, origin_of

if TYPE_CHECKING:
    from amr.storage.http.client import Client


@dataclass(eq=False, repr=False)
class UrlFetcher:
    """Makes the fetches for one source's URLs."""

    client: Client
    encoding: str | None
    reading: Reading
    new_path: Callable[[], str]
    keep: Callable[[int, Body], None]
    """Holds on to the owner of an input's temporary file."""
    version_of: Callable[[str], Any] | None
    """A URL's stored version, if there is a checkpoint."""

    async def add(
        self,
        pool: FetchPool[Versioned],
        outcomes: FetchOutcomes[Versioned],
        first: int,
        urls: Sequence[str],
    ) -> None:
        """Fetch these URLs, numbered from `first`."""
        fetches, attempt = [], self.fetch
        for number, url in enumerate(urls, first):
            if origin := origin_of(url):
                fetches.append(Fetch(number, sys.intern(origin), url, attempt))
            else:
                await outcomes.failed(number, not_a_url(url), 1)
        pool.add(fetches)

    async def fetch(self, fetch: Fetch[Versioned]) -> Versioned:
        number, url = fetch.number, fetch.location
        body, stored = Body(self.reading.max_bytes, self.new_path), None
        if self.version_of:
            body.checksum, stored = 0, self.version_of(url)
        known = Response(*stored[:3]) if stored and _still_means_the_same(stored) else None
        response = await self.client.fetch(url, body, known, fetch.refusals)
        if response is known:
            return Versioned(None, url, stored)
        # A server may send a new body with its old validators, so the body is part of the version.
        version = (*response, body.checksum) if response.validators else None
        if known and version == stored:
            return Versioned(None, url, stored)
        if isinstance(blob := await body.finish(), LocalFile):
            self.keep(number, body)
        document = Unread(
            without_credentials(url), blob, self.encoding, False, *response[:2], self.reading
        )
        return Versioned(document, url, version)


def _still_means_the_same(stored: tuple[Any, ...]) -> bool:
    """Whether a stored version can be reused. One with no checksum had other text of HTML."""
    content_type, url, *_ = stored
    return len(stored) > 3 or kinds.by_label(url.partition("?")[0], content_type) not in (
        "html",
        None,
    )


def not_a_url(name: str) -> InputError:
    if not name.strip():
        return InputError("an empty string is not a URL")
    hint = "" if "://" in name else f"; did you mean https://{redact(name)}?"
    if name.endswith((".txt", ".csv")) and "/" not in name:
        hint = "; to fetch the URLs in a file, pass its lines"
    return InputError(f"not an http(s) URL{hint}")
