"""Options that several commands share, and what they mean to the library."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import click

from amr.cli import lists
from amr.cli.messages import complain
from amr.common import checks
from amr.common.terminal import inert
from amr.flow.flow import Flow
from amr.flow.plan import Plan
from amr.flow.sources import MAX_PAGES, Documents, crawled, document_options
from amr.inputs.locations import Locations
from amr.inputs.urls import not_a_url
from amr.redaction import redact
from amr.storage.http.rules import origin_of
from amr.text.words import TOKENIZERS, WordOptions

F = TypeVar("F", bound=Callable[..., Any])
Values = dict[str, Any]

FORMATS = ("table", "tsv", "csv", "json", "jsonl", "svg")


def _group(*decorators: Any) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def number(name: str, says: str, least: int = 1) -> Callable[[F], F]:
    def check(context: click.Context, parameter: click.Parameter, value: int | None) -> int | None:
        with usage_errors():
            return None if value is None else checks.whole_number(name, value, least)

    return click.option(name, help=says, metavar="N", type=int, callback=check)


words = _group(
    click.option(
        "--tokenizer",
        type=click.Choice(TOKENIZERS, case_sensitive=False),
        help="Unicode's words in any script (default), whatever stands between spaces, "
        "or Japanese morphology.",
    ),
    click.option("--keep-case", is_flag=True, help="Do not lower-case words."),
    click.option(
        "--nouns", is_flag=True, help="Japanese content nouns only; implies --tokenizer ja."
    ),
    click.option(
        "--stopwords",
        metavar="LANGUAGE|FILE",
        multiple=True,
        help="Leave out function words, as with en,de or the words in a file. Repeat it for more.",
    ),
    number("--min-length", "Leave out words of fewer characters."),
    number("--ngram", "Take runs of N neighbouring words of a sentence."),
)

content = _group(
    click.option(
        "--main", is_flag=True, help="Only a page's main text, without menus and footers."
    ),
    click.option("--select", metavar="CSS", multiple=True, help="Only these parts of a page."),
    click.option("--drop", metavar="CSS", multiple=True, help="Not these parts of a page."),
    click.option("--field", metavar="PATH", help="Only this field of JSON, or column of a table."),
)

crawling = _group(
    click.option(
        "--crawl", is_flag=True, help="Follow links and sitemaps within each URL's folder."
    ),
    number("--depth", "Follow at most N links from a start.", least=0),
    number("--max-pages", f"Read at most N pages ({MAX_PAGES:,})."),
    click.option("--ignore-robots", is_flag=True, help="Do not obey robots.txt."),
)

results = _group(
    number("--top", "Only the first N rows (default: 20 in a table or chart, otherwise all)."),
    click.option(
        "--format",
        type=click.Choice(FORMATS, case_sensitive=False),
        help="Default: a table on a terminal, by the suffix of -o, otherwise tsv.",
    ),
    click.option("-o", "--output", metavar="FILE", help="Write here, atomically; s3:// works too."),
)

max_bytes: Callable[[Any], Any] = click.option(
    "--max-bytes",
    metavar="SIZE",
    default="64MiB",
    help="The largest response or inflated zip (64MiB).",
)

inputs = _group(
    click.argument("inputs", metavar="INPUT...", nargs=-1),
    click.option(
        "-i",
        "--inputs-from",
        metavar="FILE",
        multiple=True,
        help="Read inputs from here: one a line, or a table's column of URLs.",
    ),
    click.option(
        "--include", metavar="GLOB", multiple=True, help="Count only such paths, of those found."
    ),
    click.option("--exclude", metavar="GLOB", multiple=True, help="Do not read such paths."),
    click.option("--encoding", metavar="NAME", help="Decode with this, whatever inputs declare."),
    click.option(
        "-H", "--header", metavar="'NAME: VALUE'", multiple=True, help="Send an HTTP header."
    ),
    max_bytes,
)

quiet: Callable[[Any], Any] = click.option(
    "-q", "--quiet", is_flag=True, help="No progress or notes; only errors."
)

running = _group(
    number("--workers", "Worker processes (default: one for each core).", least=0),
    click.option(
        "--memory", metavar="SIZE", help="Spill to disk beyond this (256MiB for each worker)."
    ),
    number("--concurrency", "Fetches in flight (100)."),
    number("--per-host", "Fetches in flight to one host (20; in a crawl of a public one, 8)."),
    click.option(
        "--rate", "per_host_rate", metavar="N", type=float, help="Requests a second to one host."
    ),
    number("--retries", "Further attempts at an input that fails (3).", least=0),
    click.option(
        "--timeout", metavar="SECONDS", type=float, help="For each attempt at a fetch (30)."
    ),
    click.option(
        "--checkpoint", metavar="DIR", help="Resume from here, and redo only what changed."
    ),
    click.option(
        "--prune", is_flag=True, help="Delete what this run does not use from the checkpoint."
    ),
    click.option("--cluster", metavar="ADDRESS", help="Run on this Dask scheduler's workers."),
    click.option("--report", metavar="FILE", help="Write the job's report here, as JSON."),
    quiet,
    click.option("-v", "--verbose", is_flag=True, help="Log retries, and sum up at the end."),
)

INPUT_HELP = """An INPUT is a URL, file, folder, glob, s3:// location, or - for standard input.
A run goes on past a failed input, names it on stderr and exits 1."""


@contextmanager
def usage_errors() -> Iterator[None]:
    """Turn the library's complaints about options into usage errors."""
    try:
        yield
    except (ValueError, TypeError) as error:
        raise click.UsageError(str(error), click.get_current_context(silent=True)) from None


def given(values: Values, *names: str) -> Any:
    return {name: values[name] for name in names if values.get(name) is not None}


def documents(values: Values) -> Documents:
    names = list(values["inputs"])
    for path in values["inputs_from"]:
        names += lists.read_inputs(path)
    if not names and not values["inputs_from"]:
        if (
            sys.stdin is None
            or sys.stdin.isatty()
            or os.path.samestat(os.fstat(0), os.stat(os.devnull))
        ):
            raise click.UsageError("name at least one INPUT: a URL, file, folder, glob or -")
        names = ["-"]
    if len(values["inputs"]) == 1 and not values["quiet"] and lists.holds_urls(names[0]):
        complain(f"{inert(names[0])} is read as text; to fetch the URLs that it lists, use -i")
    outputs = [path for name in ("output", "report") if (path := values.get(name))]
    if len({*map(os.path.realpath, outputs)}) < len(outputs):
        raise click.UsageError("-o and --report name the same file")
    refuse_to_overwrite(outputs, [*names, *values["inputs_from"], *values.get("stopwords", ())])
    headers = {}
    for header in values["header"]:
        name, colon, value = header.partition(":")
        if not colon:
            raise click.UsageError("--header takes 'Name: value', with a colon")
        headers[name.strip()] = value.strip()
    with usage_errors():
        shared = document_options(
            "files",
            names,
            headers,
            values["encoding"],
            values["max_bytes"],
            values.get("main", False),
            values.get("select"),
            values.get("drop"),
            values["include"],
            values["exclude"],
            values.get("field"),
        )
        if not values.get("crawl"):
            _refuse_crawl_options(values)
            return Flow(Plan.of(Locations(web=True, disk=True, outputs=tuple(outputs), **shared)))
        _refuse_other_starts(names)
        max_pages = values["max_pages"] or MAX_PAGES
        return crawled(shared, values["depth"], max_pages, not values["ignore_robots"])


def _refuse_crawl_options(values: Values) -> None:
    for name in ("depth", "max_pages", "ignore_robots"):
        if values.get(name) is not None and values[name] is not False:
            raise click.UsageError(f"--{name.replace('_', '-')} needs --crawl")


def _refuse_other_starts(names: list[str]) -> None:
    for name in (name for name in names if not origin_of(name)):
        is_local = name == "-" or os.path.exists(name)
        hint = "a folder is read whole without it" if is_local else not_a_url(name)
        raise click.UsageError(f"--crawl starts from URLs, not {inert(redact(name))}: {hint}")


def refuse_to_overwrite(outputs: list[str], inputs: list[str]) -> None:
    for output in filter(os.path.isfile, outputs):
        if any(os.path.isfile(name) and os.path.samefile(name, output) for name in inputs):
            raise click.UsageError(f"{output} is one of the inputs; write to another file")


def word_options(values: Values) -> WordOptions:
    options: WordOptions = given(values, "tokenizer", "keep_case", "nouns", "min_length", "ngram")
    if values["stopwords"]:
        options["stopwords"] = [
            word for names in values["stopwords"] for word in lists.stopwords_named(names)
        ]
    return options
