"""Puts a document into the engine: from the checkpoint, whole, or divided."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import anyio

from amr.checks import KIB, MIB
from amr.engine.intake import Intake
from amr.engine.order import Span
from amr.errors import InputError
from amr.flow import pieces
from amr.flow.document import Raw
from amr.flow.reading import Format
from amr.sources.blobs import UNKNOWN, InMemory

_LARGEST_PIECE = 4 * MIB  # of a stream, which passes through this process


class Found(NamedTuple):
    raw: Raw | None
    """None if it has not changed since the checkpoint."""
    key: bytes
    version: Any
    """None if nothing would show that it has changed."""


class Delivery:
    def __init__(self, intake: Intake, reader: Format | None, threads: int) -> None:
        self._intake, self._context, self._reader = intake, intake.context, reader
        self._threads = anyio.CapacityLimiter(threads)

    async def deliver(self, number: int, found: Found) -> None:
        intake, raw, reader = self._intake, found.raw, self._reader
        everything: list[Span] = [(number, number + 1)]
        missing = everything
        if intake.journal:
            missing = await intake.journal.resume(number, found.key, found.version)
        if not missing:
            return
        if raw is None:  # named twice, and the other answer has replaced what was stored
            changed = InputError("it changed while the job was reading it")
            await intake.drop(number, changed, rest=missing)
        elif not reader or not reader.divides or (reader.reads_pages and raw.is_html):
            await self._put_whole(number, raw)
        elif missing != everything or self._may_be_large(raw):
            await self._put_divided(number, raw, reader, missing)
        else:
            await self._put_whole(number, raw)

    async def in_memory(self, raw: Raw) -> Raw:
        """For what a worker could not open, or not soon."""

        def read() -> bytes:
            with raw.blob.open() as file:
                return file.read()

        return raw._replace(blob=InMemory(await self.in_thread(read)))

    async def in_thread(self, function: Callable[..., Any], *arguments: Any) -> Any:
        # Abandoned if cancelled, because a pipe may never answer.
        return await anyio.to_thread.run_sync(
            function, *arguments, abandon_on_cancel=True, limiter=self._threads
        )

    async def _put_whole(self, number: int, raw: Raw) -> None:
        try:
            raw = await self.in_memory(raw) if raw.blob.size == UNKNOWN else raw
        except (InputError, OSError) as error:
            await self._intake.drop(number, error)
        else:
            await self._intake.put(pieces.whole(number, raw))

    async def _put_divided(self, number: int, raw: Raw, reader: Format, spans: list[Span]) -> None:
        note = partial(self._context.report.guessed_encodings.__setitem__, raw.location)
        # A cluster's worker reads a stream itself, so that it does not pass through here.
        here = not self._context.resources.cluster or raw.blob.size == UNKNOWN
        parts = pieces.divide(raw, reader, spans, self._piece_size if here else None, note)
        reached = spans[0][0]
        try:
            while reached < spans[-1][1]:
                part = await self.in_thread(next, parts)
                reached = part.end
                await self._intake.put(part)
        except (InputError, OSError) as error:
            rest = [(max(start, reached), end) for start, end in spans if end > reached]
            await self._intake.drop(number, error, rest=rest)

    def _may_be_large(self, raw: Raw) -> bool:
        few = self._intake.ledger.admitted <= 4 * self._context.slots
        if raw.blob.size == UNKNOWN or (few and not raw.url):  # a compressed size says little
            return True
        return pieces.weight_of(raw) > max(self._intake.inbox.pace.weight, 4 * KIB)

    def _piece_size(self) -> int:
        return min(max(self._intake.inbox.pace.weight, pieces.SMALLEST_RANGE), _LARGEST_PIECE)
