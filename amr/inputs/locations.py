"""The source behind `amr.urls` and `amr.files`: it turns locations into documents."""

from __future__ import annotations

import os
import sys
from collections import deque
from collections.abc import Iterable, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, takewhile
from typing import TYPE_CHECKING, Any

import anyio
from anyio.abc import TaskGroup

from amr.common.aio import load
from amr.common.checks import KIB, MIB
from amr.engine.loop.feed import Feed
from amr.errors import InputError, UsageError
from amr.formats import kinds
from amr.inputs.delivery import Delivery, Versioned
from amr.inputs.documents import DocumentSource, network_of
from amr.inputs.iterables import as_location
from amr.inputs.scheduler import Fetch, FetchPool
from amr.inputs.urls import UrlFetcher
from amr.readers.unread import Unread
from amr.redaction import redact
from amr.report import Location
from amr.storage.blobs import Blob, LocalFile, StandardInput
from amr.storage.http import rules
from amr.storage.listing import Entry, Outputs, list_files

if TYPE_CHECKING:
    from amr.inputs.remote import RemoteUrls

_LOOKAHEAD = 20_000  # URLs that wait for their host's turn
_MANY_URLS = 64


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Locations(DocumentSource):
    """A source of documents, from URLs, paths, folders and globs."""

    web: bool
    disk: bool
    """The command line has both, and with them standard input."""
    outputs: tuple[str, ...] = ()
    """Files that the command writes, beside the job's own output."""

    async def run(self, feed: Feed) -> None:
        lookahead = sys.maxsize if isinstance(self.inputs.values, Sized) else _LOOKAHEAD
        async with self.inputs.open(feed) as puller, anyio.create_task_group() as group:
            run = LocationRun(self, feed, group)
            feed.unread = lambda: [
                name if name is ... else Location(run.shown(as_location(name)))
                for name in chain(run.names, puller.unread())
            ]
            while names := await puller.pull(512, await feed.room()):
                await run.take(names)
                await run.pool.wait_for_fewer_than(lookahead)
            if feed.context.profile.remote:  # workers may yet hand URLs back
                await run.wait_for_findings()


class LocationRun:
    """One run of a `Locations`. It is also the `FetchOutcomes` of its fetches."""

    def __init__(self, source: Locations, feed: Feed, group: TaskGroup) -> None:
        self._source, self._feed, self._group = source, feed, group
        context = self._context = feed.context
        network = self._network = network_of(context)
        self._request = source.request(context)
        self._delivery = Delivery(feed, source.reader, threads=network.per_host + 4)
        self._fetcher: UrlFetcher | None = None
        self._remote: RemoteUrls | None = None
        places = context.places if context.sharers > 1 else None
        self.pool = FetchPool(group, context.policy, network.per_host, self, places)
        self.fetched = self._delivery.deliver
        self.names: deque[str] = deque()
        """Pulled, and not admitted yet."""

    async def failed(self, number: int, error: Exception, attempts: int) -> None:
        await self._feed.drop(number, error, attempts)

    def retrying(self) -> None:
        self._context.report.retries += 1

    def shown(self, name: str) -> str:
        return redact(name) if self._is_url(name) else name

    async def take(self, names: Iterable[object]) -> None:
        self.names.extend(map(as_location, names))
        while self.names:
            is_url = self._is_url(self.names[0])
            run = list(takewhile(lambda name: self._is_url(name) == is_url, self.names))  # noqa: B023
            await (self._take_urls if is_url else self._take_files)(run)

    async def wait_for_findings(self) -> None:
        if self._remote:
            await self._remote.wait_until_all_are_fetched()

    def _is_url(self, name: str) -> bool:
        return not self._source.disk or (self._source.web and bool(rules.origin_of(name)))

    def _admit(self, names: int, locations: Sequence[Location]) -> int:
        for _ in range(names):
            self.names.popleft()
        return self._feed.admit(locations)

    async def _take_urls(self, urls: list[str]) -> None:
        first = self._admit(len(urls), _ShownUrls(urls))
        # Only one process can keep to a rate exactly.
        if self._context.profile.remote and not self._network.rate:
            from amr.inputs.remote import RemoteUrls  # only with the `dask` extra

            self._remote = self._remote or RemoteUrls(
                self._feed, self._source, self._group, self._delivery.deliver, self._fetch_here
            )
            await self._remote.add(first, urls)
            return
        if first + len(urls) >= _MANY_URLS:
            self._warm_up("turbohtml")
        elif not first and getattr(self._source.reader, "reads_pages", False):
            self._group.start_soon(load, "turbohtml")  # while the first page is on its way
        await self._fetch_here(first, urls)

    async def _fetch_here(self, first: int, urls: list[str]) -> None:
        feed, source = self._feed, self._source
        self._fetcher = self._fetcher or UrlFetcher(
            await self._network.client(self._request, self._context),
            source.encoding,
            source.reading,
            self._delivery.new_path,
            feed.keep_until_whole,
            feed.journal.version_of if feed.journal.recorder else None,
        )
        await self._fetcher.add(self.pool, self, first, urls)

    async def _take_files(self, names: list[str]) -> None:
        entries = await self._delivery.in_thread(partial(self._list_all, names))
        first = self._admit(len(names), [Location(entry.location) for entry in entries])
        if sum(getattr(entry.content, "size", 0) + KIB for entry in entries) > MIB:
            self._warm_up()
        for number, entry in enumerate(entries, first):
            if isinstance(entry.content, Exception):
                await self._feed.drop(number, entry.content)
            else:
                await self._take_file(number, entry, entry.content)
            if not number % 256:
                await anyio.lowlevel.checkpoint()

    async def _take_file(self, number: int, entry: Entry, blob: Blob) -> None:
        location, _, in_folder, kind = entry
        journal, remote = self._feed.journal, self._context.profile.remote
        identity = version = None
        if journal.recorder or remote:
            if isinstance(blob, LocalFile):
                blob = blob._replace(path=os.path.abspath(blob.path))  # noqa: ASYNC240
            identity, version = (
                (location, getattr(blob, "path", location), in_folder),
                getattr(blob, "version", None),
            )
            if version and (kind or kinds.by_label(location, "")) == "html":
                version = f"page 2:{version}"  # amr 0.1 made other text of HTML
        source = self._source
        document = Unread(location, blob, source.encoding, in_folder, reading=source.reading)
        found = Versioned(document, identity, version or None)
        is_small_object = location.startswith("s3://") and blob.size < MIB and not remote
        if not is_small_object or (version and journal.version_of(identity) == version):
            await self._delivery.deliver(number, found)
            return

        async def download(fetch: Fetch[Versioned]) -> Versioned:
            return found._replace(document=await self._delivery.in_memory(document))

        # One by one in a worker, small objects would cost a round trip each.
        self.pool.add([Fetch(number, location.split("/")[2], location, download)])

    def _list_all(self, names: list[str]) -> list[Entry]:
        """List the files. The job's own output is passed over in a folder, and refused by name."""
        outputs = Outputs([*self._source.outputs, *filter(None, [self._context.policy.output])])
        entries = []
        for entry in chain.from_iterable(map(self._list, names)):
            anyio.from_thread.check_cancelled()
            if not outputs.includes(entry):
                entries.append(entry)
            elif not entry.found:
                raise UsageError(f"{entry.location} is one of the inputs; write to another file")
        return entries

    def _list(self, name: str) -> Iterable[Entry]:
        if name == "-" and self._source.web:
            return [Entry("standard input", StandardInput.take())]
        if name.startswith("s3://"):
            from amr.storage.s3 import list_objects

            entries: Iterable[Entry] = list_objects(name)
        else:
            entries = list_files(name)
        if any(self._source.patterns):
            is_kept = self._source.patterns.below(os.path.expanduser(name))
            entries = (entry for entry in entries if not entry.found or is_kept(entry.location))
        return map(_with_kind, entries) if self._feed.journal.recorder else entries

    def _warm_up(self, *modules: str) -> None:
        self._context.warm_up(("amr.readers.base", *self._source.reader.preload, *modules))


def _with_kind(entry: Entry) -> Entry:
    """A stored version depends on whether a file is a page, which its name may not tell."""
    if isinstance(entry.content, LocalFile) and entry.content.size > 0:
        with suppress(InputError, OSError):
            return entry._replace(kind=Unread(entry.location, entry.content).identified().kind)
    return entry


@dataclass(frozen=True)
class _ShownUrls(Sequence[Location]):
    """URLs as reports name them. Few are ever named, so each name is made when it is needed."""

    urls: list[str]

    def __len__(self) -> int:
        return len(self.urls)

    def __getitem__(self, index: Any) -> Any:
        return Location(redact(self.urls[index]))
