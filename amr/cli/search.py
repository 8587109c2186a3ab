"""`amr search`."""

import os
import re
from typing import Any

import click

from amr.cli import options
from amr.cli.hit_list import HitList
from amr.cli.messages import complain
from amr.cli.showing import Display
from amr.common.aio import run_on_new_loop
from amr.errors import InputError
from amr.index import query
from amr.index.search import Index


class _KeepsMinusWords(click.Command):
    """A command that takes `-old` for a word to leave out, and not for `-o ld`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        def is_word(argument: str) -> bool:
            return (
                argument[:1] == "-"
                and argument[1:2] != "-"
                and argument not in ("-", "-o", "-h", "-q", "-v")
            )

        return super().parse_args(ctx, [f" {a}" if is_word(a) else a for a in args])


@click.command("search", cls=_KeepsMinusWords)
@click.argument("file")
@click.argument("words", metavar="QUERY", nargs=-1, required=True)
@options.results
@options.quiet
def command(file: str, words: tuple[str, ...], **values: Any) -> None:
    """Find the documents that have all the words of QUERY, best first.

    A query may have "quoted phrases", prefix*, OR between two terms, and -word to leave
    documents out.

    \b
      amr search docs.index '"event loop" task OR coroutine -thread'
    """
    text = " ".join(words)
    if not os.path.exists(file) and os.path.isfile(words[-1]):
        raise click.UsageError(f"there is no index called {file}; the index comes before the query")
    if limit := re.search(r"(?:^| )-[nk] (\d+)(?: |$)", text):
        raise click.UsageError(f"to limit the hits, write --top {limit[1]}")
    try:
        query.parse(text, lambda term, _: query.Term(tuple(term.split())))
    except InputError as error:
        raise click.UsageError(str(error)) from None
    options.refuse_to_overwrite([values["output"] or ""], [file])
    run_on_new_loop(_search(file, text, values))


async def _search(file: str, text: str, values: options.Values) -> None:
    display = Display(values, ("document", "score"))
    is_list, is_json = display.format == "table", display.format in ("json", "jsonl")
    async with Index.open(file) as index:
        hits = await index.search(text, display.top, snippets=is_list or is_json)
    rows: list[Any] = hits
    if is_json:
        display.columns = "document", "score", "positions", "title", "snippet"
        rows = [hit[: len(display.columns)] for hit in hits]
    elif not is_list:
        rows = [(hit.document, float(f"{hit.score:.4g}")) for hit in hits]
    elif not hits and not values["quiet"]:
        complain("no document matches")
    async with display.open(encoder=HitList(display.on_terminal) if is_list else None) as write:
        await write(rows)
