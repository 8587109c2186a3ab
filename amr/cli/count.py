"""`amr count`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import click

from amr.cli import options, running
from amr.cli.messages import complain
from amr.cli.showing import Display
from amr.counting.amounts import as_number, unpacked
from amr.counting.field_values import key_columns
from amr.counting.fields import CURRENCIES, FOUND, FieldTotals
from amr.counting.reducers import SumTallies
from amr.engine.task.chunks import column
from amr.errors import JobError
from amr.flow.plan import plan_of
from amr.formats.json_paths import not_found
from amr.formats.table_header import TableOptions
from amr.report import Report, notes_of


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
    "--sum",
    "sums",
    metavar="FIELD",
    multiple=True,
    help="Add up this field, instead of counting. Repeat it for more.",
)
@click.option("--count", is_flag=True, help="Give the number of records beside the sums.")
@click.option("--separator", metavar="CHAR", help="A table's separator, such as ';' or tab.")
@click.option(
    "--header-row", metavar="N", type=int, help="The line of a table's header; 0 if it has none."
)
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
    keys, sums = tuple(dict.fromkeys(keys)), tuple(dict.fromkeys(sums))
    with options.usage_errors():
        table = TableOptions.of(values["separator"], values["header_row"])
    grouping = FieldTotals(keys, sums, table, values["decimal_mark"], values["count"])
    totals = plan_of(options.documents(values)).then(grouping).totals(SumTallies())
    columns = list(keys)
    for name in (*sums, *["count"] * (values["count"] or not sums)):
        while name in columns:
            name = f"total_{name}"
        columns.append(name)
    display = Display(values, columns)
    rows, check = _Rows(grouping), partial(_check_fields, grouping)
    status = running.run(values, lambda session: display.show(totals, session, rows.of, check))
    if rows.starts_with_a_total and not values["quiet"]:
        complain("the first row is the sum of all the others; the input may have a Total row")
    return status


class _Rows:
    """Turns totals into rows, and keeps an eye on their first sum."""

    def __init__(self, grouping: FieldTotals) -> None:
        self._width = grouping.width
        self._sums: list[Any] = []

    def of(self, pairs: Sequence[Any]) -> Sequence[Any]:
        lines, totals = column(pairs := list(pairs), 0), column(pairs, 1)
        if not self._width:
            return list(zip(*key_columns(lines), totals, strict=True))
        each = [list(map(as_number, some)) for some in unpacked(totals, self._width)]
        sums = self._sums + each[0]
        self._sums = [*sums[:2], sum(sums[2:])] if len(sums) > 2 else sums
        return list(zip(*key_columns(lines), *each, strict=True))

    @property
    def starts_with_a_total(self) -> bool:
        return len(self._sums) > 2 and 0 != self._sums[0] == sum(self._sums[1:])


def _check_fields(grouping: FieldTotals, report: Report) -> None:
    found = sorted(name.removeprefix(FOUND) for name in report.counters)
    report.counters.clear()
    for path in grouping.summed:
        if len(signs := sorted(notes_of(report, CURRENCIES + path))) > 1:
            raise JobError(
                f"cannot sum {path!r}: it mixes {' and '.join(signs)}; "
                "give the currency a column of its own"
            )
    missing = [path for path in grouping.paths if path not in found]
    if missing and found:
        raise JobError(not_found(missing, found))
