"""One attempt at one of a crawl's URLs."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import anyio
from xxhash import xxh3_128

from amr.engine.loop.feed import Feed
from amr.formats import decoding, sitemap
from amr.inputs.crawl.frontier import Frontier, Visit
from amr.inputs.crawl.screening import PageWatcher, StartWatcher
from amr.inputs.crawl.sites import Sites
from amr.inputs.documents import DocumentSource
from amr.readers.unread import Unread
from amr.redaction import without_credentials
from amr.storage.blobs import Blob, InMemory, LocalFile
from amr.storage.http.body import Body
from amr.storage.http.rules import Response


class FetchedPage(NamedTuple):
    """What a URL gave."""

    document: Unread | None
    """None if it has not changed since the checkpoint."""
    version: tuple[Any, ...]
    """The fields of its `Response`, and the digest of its bytes."""
    is_sitemap: bool = False

    @property
    def weight(self) -> int:
        blob = self.document and self.document.blob
        return blob.size if isinstance(blob, InMemory) else 0


def links_identity(visit: Visit) -> object:
    """What a checkpoint knows a page's links by."""
    return "links", visit.url


@dataclass(eq=False, repr=False)
class PageFetcher:
    """Fetches a crawl's URLs, conditionally where a checkpoint has all that they gave."""

    source: DocumentSource
    feed: Feed
    sites: Sites
    frontier: Frontier
    new_path: Callable[[], str]

    async def fetch(self, visit: Visit, number: int, refusals: int) -> FetchedPage:
        """Fetch one URL, and fill in the visit's final URL and digest."""
        site, stored = self.sites.of(visit.url), self._stored_version(visit)
        watcher = (
            StartWatcher(self.sites)
            if visit.is_start
            else PageWatcher(self.sites, visit.url, self.frontier)
        )
        body, known = Body(self.source.reading.max_bytes, self.new_path), None
        if stored and stored[2]:
            known = Response(*stored[:3])
        client = await self.sites.client_for(site)
        response = await client.fetch(
            site.with_credentials(visit.url), body, known, refusals, watcher
        )
        answer = FetchedPage(None, stored)
        if response is not known:
            blob = await body.finish()
            if isinstance(blob, LocalFile):
                self.feed.keep_until_whole(number, body)
                digest, head = await anyio.to_thread.run_sync(_digest_and_head, blob)
            else:
                digest, head = _digest_and_head(blob)
            if (version := (*response, digest)) != stored:
                url, source = without_credentials(watcher.url), self.source
                document = Unread(
                    url,
                    blob,
                    source.encoding,
                    not visit.is_start,
                    response.content_type,
                    url,
                    source.reading,
                )
                answer = FetchedPage(document, version, sitemap.is_sitemap(head))
        visit.final_url, visit.digest = watcher.url, answer.version[3]
        return answer

    def _stored_version(self, visit: Visit) -> Any:
        journal = self.feed.journal
        if not (journal.recorder and (version := journal.version_of(links_identity(visit)))):
            return None
        is_counted = version[1] != visit.url or self.frontier.is_counted(visit.url)
        return None if is_counted and journal.version_of(visit.url) != version else version


def _digest_and_head(blob: Blob) -> tuple[bytes, bytes]:
    if isinstance(blob, InMemory):
        return xxh3_128(blob.data).digest(), blob.data[: decoding.HEAD]
    with blob.open() as file:
        head = file.read(decoding.HEAD)
        file.seek(0)
        return hashlib.file_digest(file, xxh3_128).digest(), head  # type: ignore[call-overload]
