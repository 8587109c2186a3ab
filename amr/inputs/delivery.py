"""Puts a document into the engine: from the checkpoint, whole, or divided."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import anyio

from amr.common import scratch
from amr.common.checks import KIB, MIB
from amr.engine.loop.feed import Feed
from amr.engine.task.order import Span
from amr.errors import InputError
from amr.readers import pieces
from amr.readers.base import Dividing, Reader
from amr.readers.unread import Unread
from amr.storage.blobs import UNKNOWN, LocalFile

T = TypeVar("T")

_LARGEST_PIECE = 4 * MIB  # of a stream, which passes through this process


class Versioned(NamedTuple):
    """A document, with what a journal knows it by."""

    document: Unread | None
    """None if it has not changed since the checkpoint."""
    identity: object
    version: object
    """None if nothing would show that it has changed."""


class Delivery:
    """One source's documents, on their way to its `reader`."""

    def __init__(self, feed: Feed, reader: Reader, threads: int) -> None:
        self._feed, self._context, self._reader = feed, feed.context, reader
        self._threads = anyio.CapacityLimiter(threads)

    async def deliver(self, number: int, found: Versioned) -> None:
        feed, document = self._feed, found.document
        if document and document.url:
            document = await self.for_workers(document)
        if not (missing := await feed.journal.resume(number, found.identity, found.version)):
            return
        if document is None:  # named twice, and the other answer has replaced what was stored
            changed = InputError("it changed while the job was reading it")
            await feed.drop(number, changed, rest=missing)
        elif self._reader.divides(document) and (
            missing != [(number, number + 1)] or self._may_be_large(document)
        ):
            await self._put_divided(number, document, missing)
        else:
            await self._put_whole(number, document)

    async def for_workers(self, response: Unread) -> Unread:
        """A response that was fetched here. A cluster's workers cannot see its temporary file."""
        is_out_of_sight = self._context.profile.remote and isinstance(response.blob, LocalFile)
        return await self.in_memory(response) if is_out_of_sight else response

    async def in_memory(self, document: Unread) -> Unread:
        return await self.in_thread(document.in_memory)

    async def in_thread(self, function: Callable[[], T]) -> T:
        # Abandoned if cancelled, because a pipe may never answer.
        return await anyio.to_thread.run_sync(
            function, abandon_on_cancel=True, limiter=self._threads
        )

    def new_path(self) -> str:
        return scratch.new_path(self._context.folder)

    async def _put_whole(self, number: int, document: Unread) -> None:
        try:
            document = await self.in_memory(document) if document.blob.size == UNKNOWN else document
        except (InputError, OSError) as error:
            await self._feed.drop(number, error)
        else:
            await self._feed.put(pieces.whole(number, document))

    async def _put_divided(self, number: int, document: Unread, spans: list[Span]) -> None:
        guesses, remote = self._context.report.guessed_encodings, self._context.profile.remote
        how = Dividing(
            # A cluster's worker reads a stream itself, so that it does not pass through here.
            None if remote and document.blob.size != UNKNOWN else self._piece_size,
            partial(guesses.__setitem__, document.name_in_reports),
            None if remote else self.new_path,
        )
        parts, reached = self._reader.divide(document, spans, how), spans[0][0]
        try:
            while reached < spans[-1][1]:
                part = await self.in_thread(parts.__next__)
                reached = part.end
                await self._feed.put(part)
        except (InputError, OSError) as error:
            rest = [(max(start, reached), end) for start, end in spans if end > reached]
            await self._feed.drop(number, error, rest=rest)

    def _may_be_large(self, document: Unread) -> bool:
        few = self._feed.admitted <= 4 * self._context.slots
        if document.blob.size == UNKNOWN or (few and not document.url):
            return True  # a compressed size says little
        return pieces.weight_of(document) > max(self._feed.sizer.weight, 4 * KIB)

    def _piece_size(self) -> int:
        return min(max(self._feed.sizer.weight, pieces.SMALLEST_RANGE), _LARGEST_PIECE)
