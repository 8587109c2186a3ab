"""Where flows begin."""

from __future__ import annotations

import os
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping
from typing import Any, TypeVar, overload

from amr.common import checks
from amr.flow import adapters, functions
from amr.flow.flow import Flow
from amr.flow.functions import adapted
from amr.flow.plan import Plan
from amr.flow.results import DictResult, ListResult
from amr.formats.decoding import check_encoding
from amr.formats.html import Selection
from amr.inputs.items import Items
from amr.inputs.iterables import Inputs
from amr.inputs.locations import Locations
from amr.readers.document import Document
from amr.readers.unread import MAX_BYTES, Reading
from amr.storage.http.rules import check_headers
from amr.storage.patterns import Patterns

T = TypeVar("T")
K = TypeVar("K")
V = TypeVar("V")
R = TypeVar("R")

MAX_PAGES = 100_000

Urls = str | Iterable[str] | AsyncIterable[str]
Strings = str | Iterable[str]
Path = str | os.PathLike[str]
Documents = Flow[Document, ListResult[Document]]
Pairs = Iterable[tuple[K, V]] | Mapping[K, V]
Mapper = Callable[[T], Pairs[K, V] | Awaitable[Pairs[K, V]] | AsyncIterable[tuple[K, V]]]


def items(values: Iterable[T] | AsyncIterable[T]) -> Flow[T, ListResult[T]]:
    """A flow of these values, each of which is an input. Awaiting it gives a `list`.

    They are pulled as they are needed, on the caller's loop. An iterator can be read only once.

    >>> await amr.items(range(3))
    [0, 1, 2]
    """
    if isinstance(values, Flow):
        raise TypeError("this is a flow already; call its methods, or await it")
    return Flow(Plan.of(Items(Inputs("items", values))))


def urls(
    locations: Urls,
    *,
    headers: Mapping[str, str] | None = None,
    encoding: str | None = None,
    max_bytes: int | str = MAX_BYTES,
    main: bool = False,
    select: Strings | None = None,
    drop: Strings | None = None,
) -> Documents:
    """A flow of a `Document` for each http(s) URL. Awaiting it gives a `list`.

    It reads nothing else, so a visitor's string cannot name a file.

    :param headers: sent to these URLs' origins, and never on to another.
    :param encoding: overrides what the server and the page declare.
    :param max_bytes: the most that one response may hold, decompressed.
    :param main: a page's text is its main content, without menus, footers and comments.
    :param select: CSS selectors for the only parts of a page that are its text.
    :param drop: CSS selectors for parts that are not.

    >>> await amr.urls([url]).words().run(allow_private=True)
    ['hello', 'world']
    """
    shared = document_options("urls", locations, headers, encoding, max_bytes, main, select, drop)
    return Flow(Plan.of(Locations(web=True, disk=False, **shared)))


def crawl(
    starts: Urls,
    depth: int | None = None,
    max_pages: int = MAX_PAGES,
    include: Strings = (),
    exclude: Strings = (),
    robots: bool = True,
    *,
    headers: Mapping[str, str] | None = None,
    encoding: str | None = None,
    max_bytes: int | str = MAX_BYTES,
    main: bool = False,
    select: Strings | None = None,
    drop: Strings | None = None,
) -> Documents:
    """A flow of a `Document` for each page within the starts' folders. Awaiting it gives a `list`.

    It follows links and sitemaps, breadth first, and takes the options of `amr.urls` too.

    :param depth: the most links from a start, which has depth 0.
    :param max_pages: the most pages to read. What is left is in `report.pending`.
    :param include: globs on the path, for the pages that count. Others still give their links.
    :param exclude: globs for pages that are not even fetched.
    :param robots: whether to obey robots.txt.

    >>> await amr.crawl(url, depth=2).words().run(allow_private=True)
    ['hello', 'world']
    """
    shared = document_options(
        "crawl", starts, headers, encoding, max_bytes, main, select, drop, include, exclude
    )
    return crawled(shared, depth, max_pages, robots)


def crawled(shared: dict[str, Any], depth: int | None, max_pages: int, robots: bool) -> Documents:
    from amr.inputs.crawl.source import Crawl  # with it come the parsers of robots.txt and XML

    source = Crawl(
        depth=None if depth is None else checks.whole_number("depth", depth, 0),
        max_pages=checks.whole_number("max_pages", max_pages, 1),
        robots=checks.flag("robots", robots),
        **shared,
    )
    return Flow(Plan.of(source))


def files(
    locations: Path | Iterable[Path] | AsyncIterable[Path],
    *,
    encoding: str | None = None,
    include: Strings = (),
    exclude: Strings = (),
    max_bytes: int | str = MAX_BYTES,
    main: bool = False,
    select: Strings | None = None,
    drop: Strings | None = None,
) -> Documents:
    """A flow of a `Document` for each file. Awaiting it gives a `list`.

    `main`, `select` and `drop` are as for `amr.urls`.

    :param locations: paths, folders, globs and `s3://` locations. Compressed files are unpacked.
    :param encoding: overrides what a file declares, and any guess.
    :param include: globs for the only files to read, of those found in a folder.
    :param exclude: globs for files to leave out.
    :param max_bytes: the most that a docx or EPUB file, or a page in an archive, may inflate to.

    >>> await amr.files("*.txt").map(lambda document: document.location)
    ['notes.txt']
    """
    shared = document_options(
        "files", locations, None, encoding, max_bytes, main, select, drop, include, exclude
    )
    return Flow(Plan.of(Locations(web=False, disk=True, **shared)))


def document_options(
    name: str,
    locations: Any,
    headers: Mapping[str, str] | None,
    encoding: str | None,
    max_bytes: int | str,
    main: bool,
    select: Strings | None,
    drop: Strings | None,
    include: Strings = (),
    exclude: Strings = (),
    field: str | None = None,
) -> dict[str, Any]:
    """The fields of a `DocumentSource`, checked, for the source called `name`."""
    if isinstance(locations, Flow):
        raise TypeError(f"amr.{name} takes locations, not a flow; await the flow first")
    one = isinstance(locations, str | os.PathLike)
    selection = Selection.of(main, select, drop)
    return {
        "inputs": Inputs(name, [locations] if one else locations),
        "encoding": check_encoding(encoding),
        "headers": check_headers(headers),
        "reading": Reading(selection, field, checks.byte_size("max_bytes", max_bytes)),
        "patterns": Patterns.of(include, exclude),
    }


@overload
def map_reduce(
    values: Iterable[T] | AsyncIterable[T] | Flow[T],
    mapper: Mapper[T, K, V],
    reducer: Callable[[K, list[V]], Awaitable[R]],
    combiner: Callable[[V, V], V] | None = None,
) -> Flow[tuple[K, R], DictResult[K, R]]: ...
@overload
def map_reduce(
    values: Iterable[T] | AsyncIterable[T] | Flow[T],
    mapper: Mapper[T, K, V],
    reducer: Callable[[K, list[V]], R],
    combiner: Callable[[V, V], V] | None = None,
) -> Flow[tuple[K, R], DictResult[K, R]]: ...
def map_reduce(values: Any, mapper: Any, reducer: Any, combiner: Any = None) -> Any:
    """The classic form, as a flow of `(key, reducer(key, values))`. Awaiting it gives a `dict`.

    :param values: the inputs, or a flow.
    :param mapper: returns or yields `(key, value)` pairs, or returns a dict. It may be async.
    :param reducer: runs once for each key. It may be async.
    :param combiner: an associative function that joins two values before the shuffle.

    >>> await amr.map_reduce(["a", "a"], lambda word: [(word, 1)], lambda key, ns: sum(ns))
    {'a': 2}
    """
    functions.check_callable("map_reduce", mapper)
    functions.check_callable("map_reduce", reducer)
    if functions.yields(reducer):
        raise TypeError("map_reduce's reducer must return the key's value, not yield it")
    flow = values if isinstance(values, Flow) else items(values)
    pairs: Flow[tuple[Any, Any]] = flow.flat_map(adapted(mapper, adapters.as_pairs))
    groups = (
        pairs.reduce_by_key(combiner).map(adapters.as_group) if combiner else pairs.group_by_key()
    )
    reduced = groups.map(adapted(reducer, adapters.with_key, unpack=True))
    return Flow(Plan(reduced._plan.branches, "dict"))
