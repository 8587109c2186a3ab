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
from amr.inputs.items import Items
from amr.inputs.iterables import Inputs
from amr.inputs.locations import MAX_BYTES, Locations
from amr.readers.document import Document
from amr.storage.http.rules import check_headers

T = TypeVar("T")
K = TypeVar("K")
V = TypeVar("V")
R = TypeVar("R")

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
    locations: str | Iterable[str] | AsyncIterable[str],
    *,
    headers: Mapping[str, str] | None = None,
    encoding: str | None = None,
    max_bytes: int | str = MAX_BYTES,
) -> Documents:
    """A flow of a `Document` for each http(s) URL. Awaiting it gives a `list`.

    It reads nothing else, so a visitor's string cannot name a file.

    :param headers: sent to these URLs' origins, and never on to another.
    :param encoding: overrides what the server and the page declare.
    :param max_bytes: the most that one response may hold, decompressed.

    >>> await amr.urls([url]).words().run(allow_private=True)
    ['hello', 'world']
    """
    return located("urls", locations, True, False, headers, encoding, max_bytes)


def files(
    locations: Path | Iterable[Path] | AsyncIterable[Path], *, encoding: str | None = None
) -> Documents:
    """A flow of a `Document` for each file. Awaiting it gives a `list`.

    :param locations: paths, folders, globs and `s3://` locations. Compressed files are unpacked.
    :param encoding: overrides what a file declares, and any guess.

    >>> await amr.files("*.txt").map(lambda document: document.location)
    ['notes.txt']
    """
    return located("files", locations, False, True, None, encoding, MAX_BYTES)


def located(
    name: str,
    locations: Any,
    web: bool,
    disk: bool,
    headers: Mapping[str, str] | None,
    encoding: str | None,
    max_bytes: int | str,
    outputs: Iterable[str] = (),
) -> Documents:
    """The flow behind `urls` and `files`, and the commands, which read both `web` and `disk`."""
    if isinstance(locations, Flow):
        raise TypeError(f"amr.{name} takes locations, not a flow; await the flow first")
    one = isinstance(locations, str | os.PathLike)
    source = Locations(
        Inputs(name, [locations] if one else locations),
        web,
        disk,
        check_encoding(encoding),
        check_headers(headers),
        checks.byte_size("max_bytes", max_bytes),
        tuple(outputs),
    )
    return Flow(Plan.of(source))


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
