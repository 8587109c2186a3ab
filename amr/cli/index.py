"""`amr index`."""

from typing import Any

import click

from amr.cli import options, running
from amr.index.build import build_index
from amr.report import Report
from amr.text.words import Tokenizer


@click.command("index", epilog=options.INPUT_HELP)
@click.option("-o", "--output", metavar="FILE", required=True, help="The index file to write.")
@options.words
@options.content
@options.crawling
@options.inputs
@options.running
def command(**values: Any) -> int:
    """Build a positional inverted index of pages and documents, for `amr search`.

    \b
      amr index docs/ https://example.com -o docs.index
      amr index --crawl https://example.com/docs/ --main -o site.index
    """
    documents, word_options = options.documents(values), options.word_options(values)
    with options.usage_errors():
        Tokenizer.from_options(**word_options)

    async def work(session: running.Session) -> Report:
        settings: Any = {**word_options, **session.options}
        return await build_index(documents, values["output"], runtime=session.runtime, **settings)

    return running.run(values, work)
