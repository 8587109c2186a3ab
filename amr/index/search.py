"""An open index."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator
from contextlib import closing
from typing import TYPE_CHECKING, NamedTuple

import anyio

from amr import checks
from amr.index.store import Reader
from amr.tasks import async_with, load

if TYPE_CHECKING:
    from amr.index.matching import Matcher


class Hit(NamedTuple):
    """A document that matches a query."""

    document: str
    score: float
    """BM25."""
    positions: list[int]
    """Of the matching words, counted from 0. A phrase's is that of its first word."""


class Index:
    """From `async with amr.Index.open(path) as index`. Many tasks may search it at once."""

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher

    @classmethod
    @async_with
    async def open(cls, path: str | os.PathLike[str]) -> AsyncIterator[Index]:
        """Raises `InputError` if the file is damaged, not an index, or from a newer amr."""
        await load("amr.index.matching")
        from amr.index.matching import Matcher

        with anyio.CancelScope(shield=True):
            reader = await anyio.to_thread.run_sync(Reader, os.path.expanduser(path))  # noqa: ASYNC240
        with closing(reader):
            yield cls(await anyio.to_thread.run_sync(Matcher, reader))

    def __len__(self) -> int:
        """The number of documents."""
        return len(self._matcher)

    async def search(self, query: str, top: int | None = None) -> list[Hit]:
        """Documents with all the words, best first. It knows "phrases", `OR` and `-word`."""
        if top is not None:
            checks.whole_number("top", top, 0)
        return list(map(Hit, *await anyio.to_thread.run_sync(self._matcher.search, query, top)))

    async def postings(self, word: str) -> dict[str, list[int]]:
        """The word's positions in each document that has it, in input order."""
        return await anyio.to_thread.run_sync(self._matcher.postings, word)
