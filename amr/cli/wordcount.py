"""`amr wordcount`."""

from typing import Any

import click

from amr.cli import options, running
from amr.cli.showing import Display
from amr.flow.plan import plan_of


@click.command("wordcount", epilog=options.INPUT_HELP)
@options.words
@options.results
@options.inputs
@options.running
def command(**values: Any) -> int:
    """Count the words in pages and text files, most common first.

    \b
      amr wordcount https://example.com docs/ notes.txt.gz
      amr wordcount -i urls.txt --stopwords stop.txt --ngram 2 -o pairs.csv
    """
    documents, word_options = options.documents(values), options.word_options(values)
    with options.usage_errors():
        counts = plan_of(documents.words(**word_options).frequencies())
    display = Display(values, ("word", "count"))
    return running.run(values, lambda session: display.show(counts, session))
