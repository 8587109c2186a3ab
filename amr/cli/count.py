"""`amr count`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import click

from amr.cli import options, running
from amr.cli.showing import Display
from amr.counting.amounts import as_number
from amr.counting.field_values import keys_in
from amr.counting.fields import FOUND, FieldTotals
from amr.counting.reducers import SumTallies
from amr.errors import JobError
from amr.flow.plan import plan_of
from amr.formats.json_paths import not_found
from amr.formats.table_header import TableOptions
from amr.report import Report


@click.command("count", epilog=options.INPUT_HELP)
@click.option(
    "--key",
    "keys",
    metavar="FIELD",
    multiple=True,
    required=True,
    help="Group by this column or dotted path. Repeat it for more.",
)
@click.option(
    "--sum", "sums", metavar="FIELD", multiple=True, help="Add up this field, instead of counting."
)
@click.option("--separator", metavar="CHAR", help="A table's separator, such as ';' or tab.")
@click.option("--header-row", metavar="N", type=int, help="The line that a table's header is on.")
@click.option(
    "--decimal-mark",
    type=click.Choice([".", ","]),
    metavar=".|,",
    help="For numbers such as 1,250, if the rest of their column does not show it.",
)
@options.results
@options.inputs
@options.running
def command(keys: tuple[str, ...], sums: tuple[str, ...], **values: Any) -> int:
    """Group records by fields, and count them: GROUP BY for JSON, JSON Lines, CSV, TSV and Parquet.

    A missing field, a null and an empty cell count under the empty key. A list counts once under
    each of its elements.

    \b
      amr count --key name.first people.jsonl
      amr count --key keyword --key week --key region --sum hits logs/
    """
    if len(sums) > 1:
        raise click.UsageError("--sum takes one field; run the command once for each")
    summed = sums[0] if sums else None
    with options.usage_errors():
        table = TableOptions.of(values["separator"], values["header_row"])
    grouping = FieldTotals(tuple(dict.fromkeys(keys)), summed, table, values["decimal_mark"])
    totals = plan_of(options.documents(values)).then(grouping).totals(SumTallies())
    total_name = summed or "count"
    while total_name in keys:
        total_name = f"total_{total_name}"
    display = Display(values, (*grouping.keys, total_name))
    as_rows, check = partial(_as_rows, grouping), partial(_check_fields, grouping)
    return running.run(values, lambda session: display.show(totals, session, as_rows, check))


def _as_rows(grouping: FieldTotals, pairs: Sequence[Any]) -> Sequence[Any]:
    number = as_number if grouping.summed else int
    return [(*keys_in(line), number(total)) for line, total in pairs]


def _check_fields(grouping: FieldTotals, report: Report) -> None:
    found = sorted(name.removeprefix(FOUND) for name in report.counters)
    report.counters.clear()
    missing = [path for path in grouping.paths if path not in found]
    if missing and found:
        raise JobError(not_found(missing, found))
