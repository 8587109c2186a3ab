"""The source behind `amr.urls` and `amr.files`: it turns locations into parts."""

from __future__ import annotations

import os
import sys
from collections import deque
from collections.abc import Iterator, Sized
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, takewhile
from typing import TYPE_CHECKING, Any

import anyio
from anyio.abc import TaskGroup

from amr import scratch
from amr.checks import KIB, MIB
from amr.engine.intake import Intake
from amr.engine.order import Point
from amr.errors import InputError, UsageError
from amr.flow import pieces
from amr.flow.document import Raw
from amr.flow.fetching import Errand, Fetching
from amr.flow.inputs import Inputs
from amr.flow.reading import Format
from amr.report import Location, brief
from amr.sources import http_rules
from amr.sources.addresses import redact
from amr.sources.blobs import UNKNOWN, InMemory, LocalFile, StandardInput
from amr.sources.body import Body
from amr.sources.listing import Entry, list_files
from amr.tasks import load

if TYPE_CHECKING:
    from amr.flow.runtime import Network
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


class Feeding:
    """One run of such a source."""

    def __init__(self, source: Locations, intake: Intake, group: TaskGroup) -> None:
        self._source, self._intake, self._context = source, intake, intake.context
        self._network: Network = intake.context.services
        self._client: Client | None = None
        self._threads = anyio.CapacityLimiter(8)
        self.fetching = Fetching(intake, group, self._network.per_host, self._deliver)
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
        if first + len(urls) >= _MANY_URLS:
            self._warm_up()
        await self._connect()
        errands = []
        for number, url in enumerate(urls, first):
            if origin := http_rules.origin_of(url):
                errands.append(Errand(number, origin, self._fetch, url))
            else:
                hint = "" if "://" in url else f"; did you mean https://{redact(url)}?"
                await self._intake.drop(number, InputError(f"not an http(s) URL{hint}"))
        self.fetching.add(errands)

    async def _connect(self) -> None:
        if self._client is None:
            await load("amr.sources.http")
            source, timeout = self._source, self._context.policy.timeout or http_rules.TIMEOUT
            self._client = self._network.client(
                source.headers, source.max_bytes, timeout, self._context
            )

    async def _fetch(self, number: int, url: str) -> Raw:
        assert self._client
        body = Body(self._source.max_bytes, self._new_path)
        response = await self._client.fetch(url, body)
        blob = await body.finish()
        if isinstance(blob, LocalFile):
            self._intake.keep_until_whole(number, body)
        encoding = self._source.encoding
        return Raw(redact(url), blob, encoding, False, response.content_type, response.url)

    def _new_path(self) -> str:
        return scratch.new_path(self._context.folder)

    async def _take_files(self, names: list[str]) -> None:
        entries = await self._in_thread(lambda: list(chain.from_iterable(map(self._list, names))))
        first = self._admit(len(names), [entry.location for entry in entries])
        if sum(getattr(entry.content, "size", 0) + KIB for entry in entries) > MIB:
            self._warm_up()
        for number, (location, content, found) in enumerate(entries, first):
            if isinstance(content, Exception):
                await self._intake.drop(number, content)
            else:
                await self._deliver(number, Raw(location, content, self._source.encoding, found))
            if not number % 256:
                await anyio.lowlevel.checkpoint()

    def _list(self, name: str) -> Iterator[Entry]:
        if name == "-" and self._source.web:
            yield Entry("standard input", StandardInput())
        else:
            for entry in list_files(name):
                anyio.from_thread.check_cancelled()
                yield entry

    async def _deliver(self, number: int, raw: Raw) -> None:
        """Put a document's parts: one, unless it is more than a batch and can be divided."""
        reader, pace = self._source.reader, self._intake.inbox.pace
        divisible = reader and reader.divides and not (reader.reads_pages and raw.is_html)
        start: Point = number
        try:
            if raw.blob.size == UNKNOWN and not divisible:  # no worker could open it
                raw = raw._replace(blob=InMemory(await self._in_thread(b"".join, raw.blocks())))
            small = raw.blob.size >= 0 and pieces.weight_of(raw) <= max(pace.weight, 16 * KIB)
            if not reader or not divisible or small:
                await self._intake.put(pieces.whole(number, raw))
                return
            note = partial(self._context.report.guessed_encodings.__setitem__, raw.location)
            parts = pieces.divide(number, raw, reader, lambda: max(pace.weight, 4 * KIB), note)
            while start < number + 1:
                part = await self._in_thread(next, parts)
                start = part.end
                await self._intake.put(part)
        except (InputError, OSError) as error:
            await self._intake.drop(start, error)

    def _warm_up(self) -> None:
        reader = self._source.reader
        self._context.warm_up(("amr.flow.reading", *(reader.preload if reader else ())))

    async def _in_thread(self, function: Any, *arguments: Any) -> Any:
        # Abandoned if cancelled, because a pipe may never answer.
        return await anyio.to_thread.run_sync(
            function, *arguments, abandon_on_cancel=True, limiter=self._threads
        )


def _as_text(name: Any) -> str:
    if isinstance(name, os.PathLike):
        return os.fsdecode(name)
    if isinstance(name, str) or type(name).__name__ == "URL":  # yarl's or httpx's
        return str(name)
    raise UsageError(f"a location is a string or a path, not {brief(name)}")
