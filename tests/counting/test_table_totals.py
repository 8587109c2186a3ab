"""The bulk reader of tables must give what the plain one gives, or decline."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import amr
from amr.counting import field_values
from amr.counting.fields import FieldTotals
from amr.counting.reducers import SumTallies
from amr.counting.table_totals import TableTotals

KEYS = ["a", "b", "é", "", " a ", '"a"', '"a,;b"', '""', "long key " * 3, '" b"', "\xa0", "a\tb"]
AMOUNTS = ["1", "-20", "", "0.5", "-3.25", '"7"', "007", "9" * 17]
ODD = ['a"b', '"a""b"', '"a\nb"', '"', "\r", "k", "1.", "-", ".5", "1,5", "1.234", "x" * 70]


def table(chance):
    delimiter, ending = chance.choice(",;\t"), chance.choice(["\n", "\r\n"])
    keys, amounts = chance.sample(KEYS, 3), chance.sample(AMOUNTS, 2)
    rows = [["k", "j", "n"]]
    for _ in range(30):
        row = [*chance.choices(keys, k=2), chance.choice(amounts)]
        if chance.random() < 0.05:
            row[chance.randrange(3)] = chance.choice(ODD)
        rows.append(chance.choices([row, rows[0], row[:2], []], [99, 1, 1, 1])[0])
    return ending.join(map(delimiter.join, rows)) + chance.choice([ending, ""])


async def test_bulk_and_plain_totals_agree(monkeypatch):
    chance, add, taken = random.Random(0), TableTotals.add, []
    monkeypatch.setattr(TableTotals, "add", lambda *a: taken.append(add(*a)) or taken[-1])
    monkeypatch.setattr("amr.readers.records._TABLE_SLICE", 20)
    monkeypatch.setattr("amr.counting.fields._SLICE", 60)
    async with amr.Runtime(workers=0) as runtime:
        for _ in range(80):
            keys = chance.choice([("k",), ("n", "k"), ("k", "j")])
            summed = chance.choice([(), ("n",), ("n", "n")])
            grouping = FieldTotals(keys, summed, also_counts=chance.random() < 0.3)
            document = amr.Document("t.csv", text := table(chance))
            flow = amr.Flow(amr.items([document])._plan.then(grouping).totals(SumTallies()))
            results = []
            for worth_numpy in (0, 1 << 60):
                with pytest.MonkeyPatch.context() as patch:
                    patch.setattr("amr.arrays._WORTH_NUMPY", worth_numpy)
                    totals = await runtime.run(flow, on_error="skip")
                results.append((list(totals.items()), list(map(str, totals.report.failures))))
            assert results[0] == results[1], text
    assert sum(taken) > len(taken) // 3


@given(st.lists(st.tuples(*[st.text("\0\t\n\v\f\r a+", max_size=3)] * 2), min_size=1))
def test_lines_of_keys_sort_as_the_keys_do(rows):
    lines = field_values.key_lines(list(zip(*rows, strict=True)))
    assert list(zip(*field_values.key_columns(sorted(lines)), strict=True)) == sorted(rows)
    assert "\n" not in "".join(lines)
