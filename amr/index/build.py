"""Building an index, as a flow on the engine."""

from __future__ import annotations

import os
from contextlib import closing
from functools import partial
from typing import Any, Unpack

import anyio

from amr.errors import InputError
from amr.flow.evaluation import Lists
from amr.flow.flow import Flow
from amr.flow.options import Options
from amr.flow.plan import plan_of
from amr.flow.runtime import Runtime, host_of, runtime_for
from amr.index import store
from amr.index.inverting import DocumentTexts, Invert
from amr.readers.document import Document
from amr.report import Report
from amr.storage import atomic
from amr.text.words import Tokenizer, WordOptions


class IndexOptions(WordOptions, Options, total=False):
    """The options of `build_index`."""


async def build_index(
    documents: Flow[Document],
    path: str | os.PathLike[str],
    *,
    runtime: Runtime | None = None,
    **options: Unpack[IndexOptions],
) -> Report:
    """Write a positional index of the documents, atomically. Awaiting gives the `Report`.

    It takes the options of `amr.words` and of `Flow.run`, and runs on `runtime` if one is given. A
    file at `path` is replaced only if it is an index, and only if some input was read.

    >>> (await amr.build_index(amr.files("notes.txt"), "new.index", min_length=2)).done
    1
    """
    if not isinstance(documents, Flow):
        raise TypeError("build_index takes a flow of documents, such as amr.files(...)")
    rest: Any = dict(options)
    tokenizer = Tokenizer.from_options(
        **{k: rest.pop(k) for k in WordOptions.__annotations__ if k in rest}
    )
    plan = plan_of(documents).then(DocumentTexts(tokenizer)).shuffle(Invert(tokenizer))
    opening, run_options = runtime_for(rest, runtime)
    write = partial(_write, os.fspath(path), tokenizer)
    async with opening as opened:
        return await host_of(opened).run_into(write, plan, run_options, os.fspath(path))


async def _write(path: str, tokenizer: Tokenizer, lists: Lists, report: Report) -> None:
    in_thread = anyio.to_thread.run_sync
    await in_thread(_check_replaceable, path)
    async with atomic.replacing(path) as draft:
        with closing(store.Writer(draft)) as writer:
            async for records in lists:
                await in_thread(writer.add, records)
            await in_thread(writer.finish, tokenizer)
        await in_thread(_check_replaceable, path)


def _check_replaceable(path: str) -> None:
    header = atomic.first_bytes(path, 100)
    if header and store.version_in(header) is None:
        raise InputError(f"{path} is not an amr index, so it is left as it is; choose another name")
