"""`amr wordcount`."""

from functools import partial
from typing import Any

import click

from amr.cli import options, running
from amr.cli.messages import plural
from amr.cli.showing import Display
from amr.counting.summaries import TOTALS, DocumentCounts, Summarise
from amr.flow.plan import plan_of
from amr.readers.archives import MEMBERS
from amr.report import Report, notes_of
from amr.text.words import Tokenizer

_TOTALS = ("documents", "words", "distinct", "skipped", "failed")


@click.command("wordcount", epilog=options.INPUT_HELP)
@options.words
@options.content
@options.results
@options.number("--min-count", "Leave out words that occur fewer times.")
@click.option("--by-document", is_flag=True, help="Count each document apart; --top is for each.")
@click.option("--totals", is_flag=True, help="Only say how many documents and words there are.")
@options.crawling
@options.inputs
@options.running
def command(**values: Any) -> int:
    """Count the words in pages and documents, most common first.

    \b
      amr wordcount https://example.com docs/ report.pdf notes.txt.gz
      amr wordcount --crawl https://example.com/docs/ --main --stopwords en -o words.svg
      amr wordcount -i urls.txt --stopwords en,stop.txt --ngram 2 -o pairs.csv
    """
    documents, word_options = options.documents(values), options.word_options(values)
    with options.usage_errors():
        tokenizer = Tokenizer.from_options(**word_options)
    least, only_totals = values["min_count"] or 1, values["totals"]
    caption = partial(_caption, "word" if tokenizer.ngram == 1 else "phrase")
    if values["by_document"]:
        columns = ("words", "distinct") if only_totals else ("word", "count")
        display = Display(values, ("document", *columns), caption)
        top = None if only_totals else display.top
        rows = plan_of(documents).then(DocumentCounts(tokenizer, top, least, only_totals))
        display.top = None
        return running.run(values, lambda session: display.show(rows, session))
    counts = plan_of(documents.words(**word_options).frequencies())
    if only_totals:
        display = Display(values, _TOTALS, has_bars=False)
        counts = counts.filtered(Summarise()).most_common(1)
        return running.run(values, lambda session: display.show_row(counts, session, _totals))
    display = Display(values, ("word", "count"), caption)
    if least > 1 or display.has_caption:
        counts = counts.filtered(Summarise(least))
    return running.run(values, lambda session: display.show(counts, session))


def _totals(report: Report) -> tuple[int, ...]:
    documents, counted = (
        report.done + notes_of(report, MEMBERS).get("", 0),
        notes_of(report, TOTALS),
    )
    return (
        documents,
        counted.get("words", 0),
        counted.get("distinct", 0),
        report.skipped,
        report.failed,
    )


def _caption(noun: str, report: Report) -> str:
    documents, words, distinct, skipped, failed = _totals(report)
    others = {"distinct": distinct, "skipped": skipped, "failed": failed}
    facts = [plural(documents, "document"), plural(words, noun)]
    facts += [f"{count:,} {name}" for name, count in others.items() if count]
    return ", ".join(facts + ["more pages unread"] * bool(report.pending))
