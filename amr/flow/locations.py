"""The source behind `amr.urls` and `amr.files`: it turns locations into parts."""

from __future__ import annotations

import os
import sys
from collections import deque
from collections.abc import Iterator, Sized
from dataclasses import dataclass, field
from itertools import chain, takewhile
from typing import TYPE_CHECKING, Any

import anyio
from anyio.abc import TaskGroup

from amr import scratch
from amr.checks import KIB, MIB
from amr.engine.intake import Intake
from amr.errors import InputError, UsageError
from amr.flow.delivery import Delivery, Found
from amr.flow.document import Raw
from amr.flow.fetching import Errand, Fetching
from amr.flow.inputs import Inputs
from amr.flow.reading import Format
from amr.formats.decoding import sniffed_type
from amr.report import Location, brief
from amr.sources import http_rules
from amr.sources.addresses import redact
from amr.sources.blobs import LocalFile, StandardInput
from amr.sources.body import Body
from amr.sources.http_rules import Response
from amr.sources.listing import Entry, list_files
from amr.tasks import load

if TYPE_CHECKING:
    from amr.flow.network import Network
    from amr.flow.remote_fetching import RemoteFetching
    from amr.sources.http import Client

MAX_BYTES = 64 * MIB
_LOOKAHEAD = 20_000  # URLs from an iterator that wait for their host's turn
_MANY_URLS = 64


@dataclass(frozen=True)
class Locations:
    inputs: Inputs
    web: bool
    disk: bool
    """The command line has both, and with them standard input."""
    encoding: str | None = None
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    max_bytes: int = MAX_BYTES
    outputs: frozenset[str] = frozenset()
    """Files that the job writes. Found in a folder, they are an earlier result, not input."""
    reader: Format | None = None
    """The first step, if it is a format: only then can a document be divided."""
    yields_records = False

    async def feed(self, intake: Intake) -> None:
        lookahead = sys.maxsize if isinstance(self.inputs.values, Sized) else _LOOKAHEAD
        async with self.inputs.open(intake) as puller, anyio.create_task_group() as group:
            feeding = Feeding(self, intake, group)
            intake.unread = lambda: [
                name if name is ... else Location(redact(_as_text(name)))
                for name in chain(feeding.names, puller.unread())
            ]
            while names := await puller.pull(min(512, await intake.room())):
                await feeding.take(names)
                await feeding.fetching.wait_for_fewer_than(lookahead)
            intake.unread = list
            if feeding.remote and intake.journal:  # workers may yet ask for stored output
                await intake.wait_until_all_are_whole()


class Feeding:
    """One run of such a source."""

    def __init__(self, source: Locations, intake: Intake, group: TaskGroup) -> None:
        self._source, self._intake, self._context = source, intake, intake.context
        self._network: Network = intake.context.services
        self._group = group
        self._client: Client | None = None
        self._delivery = Delivery(intake, source.reader, threads=self._network.per_host + 4)
        self.fetching = Fetching(intake, group, self._network.per_host, self._delivery.deliver)
        self.remote: RemoteFetching | None = None
        self.names: deque[str] = deque()
        """Pulled, and not admitted yet."""

    async def take(self, names: Any) -> None:
        self.names.extend(map(_as_text, names))
        while self.names:
            is_url = self._is_url(self.names[0])
            run = list(takewhile(lambda name: self._is_url(name) == is_url, self.names))  # noqa: B023
            await (self._take_urls if is_url else self._take_files)(run)

    def _is_url(self, name: str) -> bool:
        return not self._source.disk or (self._source.web and bool(http_rules.origin_of(name)))

    def _admit(self, names: int, locations: list[str]) -> int:
        for _ in range(names):
            self.names.popleft()
        return self._intake.admit(list(map(Location, locations)))

    async def _take_urls(self, urls: list[str]) -> None:
        first = self._admit(len(urls), list(map(redact, urls)))
        if self._context.resources.cluster:
            from amr.flow.remote_fetching import RemoteFetching

            self.remote = self.remote or RemoteFetching(
                self._source, self._intake, self._group, self._delivery
            )
            await self.remote.add(first, urls)
            return
        if first + len(urls) >= _MANY_URLS:
            self._warm_up()
        await self._connect()
        errands = []
        for number, url in enumerate(urls, first):
            if origin := http_rules.origin_of(url):
                errands.append(Errand(number, origin, self._fetch, url))
            else:
                await self._intake.drop(number, _not_a_url(url))
        self.fetching.add(errands)

    async def _connect(self) -> None:
        if self._client is None:
            await load("amr.sources.http")
            source, timeout = self._source, self._context.policy.timeout or http_rules.TIMEOUT
            self._client = self._network.client(
                source.headers, source.max_bytes, timeout, self._context
            )

    async def _fetch(self, number: int, url: str) -> Found:
        assert self._client
        journal, body = self._intake.journal, Body(self._source.max_bytes, self._new_path)
        key = journal.key(url) if journal else b""
        known = journal.stored_version(key) if journal else None
        response = await self._client.fetch(url, body, Response(*known) if known else None)
        version = tuple(response) if response.validators else None
        if known and version == known:  # by a 304, or from a server that ignores the question
            return Found(None, key, version)
        blob = await body.finish()
        raw = Raw(
            redact(url), blob, self._source.encoding, False, response.content_type, response.url
        )
        if isinstance(blob, LocalFile):
            self._intake.keep_until_whole(number, body)
        return Found(raw, key, version)

    async def _fetch_object(self, number: int, found: Found) -> Found:
        assert found.raw
        return found._replace(raw=await self._delivery.in_memory(found.raw))

    def _new_path(self) -> str:
        return scratch.new_path(self._context.folder)

    async def _take_files(self, names: list[str]) -> None:
        entries = await self._delivery.in_thread(list, chain.from_iterable(map(self._list, names)))
        first = self._admit(len(names), [entry.location for entry in entries])
        if sum(getattr(entry.content, "size", 0) + KIB for entry in entries) > MIB:
            self._warm_up()
        journal, cluster = self._intake.journal, self._context.resources.cluster
        for number, (location, content, in_folder, content_type) in enumerate(entries, first):
            if isinstance(content, Exception):
                await self._intake.drop(number, content)
                continue
            if isinstance(content, LocalFile) and (cluster or journal):
                content = content._replace(path=os.path.abspath(content.path))  # noqa: ASYNC240
            key = journal.key((location, content[0], in_folder)) if journal else b""
            raw = Raw(location, content, self._source.encoding, in_folder, content_type)
            found = Found(raw, key, getattr(content, "version", "") or None)
            stored = journal and journal.stored_version(key) == found.version
            if location.startswith("s3://") and content.size < MIB and not (cluster or stored):
                # One by one in a worker, small objects would cost a round trip each.
                self.fetching.add(
                    [Errand(number, location.split("/")[2], self._fetch_object, found)]
                )
            else:
                await self._delivery.deliver(number, found)
            if not number % 256:
                await anyio.lowlevel.checkpoint()

    def _list(self, name: str) -> Iterator[Entry]:
        if name == "-" and self._source.web:
            piped = StandardInput.take()
            yield Entry("standard input", piped, content_type=sniffed_type(piped.file.peek()))
        elif name.startswith("s3://"):
            from amr.sources.s3 import list_objects

            yield from list_objects(name)
        else:
            outputs = self._source.outputs
            endings = tuple(map(os.path.basename, outputs))
            for entry in list_files(name):
                anyio.from_thread.check_cancelled()
                if not (
                    entry.location.endswith(endings) and os.path.realpath(entry.location) in outputs
                ):
                    yield entry

    def _warm_up(self) -> None:
        reader = self._source.reader
        self._context.warm_up(("amr.flow.reading", *(reader.preload if reader else ())))


def _not_a_url(name: str) -> InputError:
    if not name.strip():
        return InputError("an empty string is not a URL")
    hint = "" if "://" in name else f"; did you mean https://{redact(name)}?"
    if name.endswith((".txt", ".csv")) and "/" not in name:
        hint = "; to fetch the URLs in a file, pass its lines"
    return InputError(f"not an http(s) URL{hint}")


def _as_text(name: Any) -> str:
    if isinstance(name, str) or type(name).__name__ == "URL":  # yarl's or httpx's
        return str(name)
    if isinstance(name, os.PathLike):
        return os.fsdecode(name)
    raise UsageError(f"a location is a string or a path, not {brief(name)}")
