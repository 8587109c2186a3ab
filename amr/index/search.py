"""An open index."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, NamedTuple

import anyio

from amr.common import checks
from amr.common.aio import async_with, load
from amr.index.store import Reader

if TYPE_CHECKING:
    from amr.index.matching import Matcher


class Hit(NamedTuple):
    """A document that matches a query.

    >>> async with amr.Index.open("notes.index") as index:
    ...     hit, = await index.search("cat")
    >>> hit.document, hit.positions, hit.snippet, hit.highlights
    ('notes.txt', [1], 'The cat sat. The end.', [(4, 7)])
    """

    document: str
    score: float
    """BM25."""
    positions: list[int]
    """Of the matching words, counted from 0. A phrase's is that of its first word."""
    title: str = ""
    """A page's title."""
    snippet: str = ""
    """A line or two around the best match, as plain text. Escape it before it goes into HTML."""
    highlights: Sequence[tuple[int, int]] = ()
    """Where each match in the snippet starts and ends."""


class Index:
    """An open index, from `Index.open`. Many tasks may search it at once.

    >>> async with amr.Index.open("notes.index") as index:
    ...     print(len(index))
    1
    """

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher

    @classmethod
    @async_with
    async def open(cls, path: str | os.PathLike[str]) -> AsyncIterator[Index]:
        """Open a file from `build_index`, in an `async with` block that gives the `Index`.

        It raises `InputError` if the file is damaged, not an index, or from a newer amr.

        >>> async with amr.Index.open("notes.index") as index:
        ...     print(len(await index.search("cat")))
        1
        """
        await load("amr.index.matching")
        from amr.index.matching import Matcher

        with anyio.CancelScope(shield=True):
            reader = await anyio.to_thread.run_sync(Reader, os.path.expanduser(path))  # noqa: ASYNC240
        with closing(reader):
            yield cls(await anyio.to_thread.run_sync(Matcher, reader))

    def __len__(self) -> int:
        """The number of documents."""
        return len(self._matcher)

    async def search(self, query: str, top: int | None = None, snippets: bool = True) -> list[Hit]:
        """Find the documents with all the words. Awaiting gives a `Hit` for each, best first.

        :param query: words, "quoted phrases", `prefix*`, `OR` between two terms, and `-word`.
        :param top: the most hits to return.
        :param snippets: False leaves them empty, which is much quicker for thousands of hits.

        >>> async with amr.Index.open("notes.index") as index:
        ...     print([hit.document for hit in await index.search('"the cat" -dog')])
        ['notes.txt']
        """
        if top is not None:
            checks.whole_number("top", top, 0)
        rows = await anyio.to_thread.run_sync(self._matcher.search, query, top, snippets)
        return list(map(Hit._make, rows))

    async def postings(self, word: str) -> dict[str, list[int]]:
        """Awaiting gives a `dict` of the word's positions in each document, in input order.

        >>> async with amr.Index.open("notes.index") as index:
        ...     print(await index.postings("the"))
        {'notes.txt': [0, 3]}
        """
        return await anyio.to_thread.run_sync(self._matcher.postings, word)
