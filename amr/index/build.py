"""Building an index, as a flow on the engine."""

from __future__ import annotations

import os
from contextlib import closing
from functools import partial
from typing import Any, Unpack

import anyio

from amr.errors import InputError, JobError
from amr.flow.document import Document
from amr.flow.flow import Flow
from amr.flow.job import Lists
from amr.flow.options import Options
from amr.flow.runtime import Runtime, plan_of, run_into, runtime_for
from amr.formats.words import Tokenizer, WordOptions
from amr.index import store
from amr.index.inverting import DocumentTexts, Invert
from amr.report import Report
from amr.sources import atomic


class IndexOptions(WordOptions, Options, total=False):
    pass


async def build_index(
    documents: Flow[Document],
    path: str | os.PathLike[str],
    *,
    runtime: Runtime | None = None,
    **options: Unpack[IndexOptions],
) -> Report:
    """Write a positional index of the documents, atomically. It takes word and run options.

    A file at `path` is replaced only if it is an index.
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
        return await run_into(write, plan, opened, run_options)


async def _write(path: str, tokenizer: Tokenizer, lists: Lists, report: Report) -> None:
    in_thread = anyio.to_thread.run_sync
    await in_thread(_check_replaceable, path)
    async with atomic.replacing(path) as draft:
        with closing(store.Writer(draft)) as writer:
            async for records in lists:
                await in_thread(writer.add, records)
            if report.failures and not report.done:
                raise JobError(
                    f"every input failed, so {path} was not written: {report.failures[0]}"
                )
            await in_thread(writer.finish, tokenizer)
        await in_thread(_check_replaceable, path)


def _check_replaceable(path: str) -> None:
    header = atomic.first_bytes(path, 100)
    if header and store.version_in(header) is None:
        raise InputError(f"{path} is not an amr index, so it is left as it is; choose another name")
