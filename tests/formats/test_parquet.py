import dataclasses
import datetime as dt
import uuid
from decimal import Decimal

import duckdb
import pyarrow
import pytest
from pyarrow import parquet

import amr
from tests.support.helpers import cli


async def test_columns_that_start_null_or_late_keep_their_values(tmp_path, runtime):
    def row(n):
        late = {"note": f"n{n}", "tags": [n], "day": dt.date(2020, 1, 1), "extra": {"a": n}}
        return {"n": n if n < 9000 else n + 0.5, "note": None, "tags": []} | (
            late if n > 9000 else {}
        )

    path = tmp_path / "a.parquet"
    await runtime.write(amr.items(range(10_000)).map(row), path)
    expected = [{"day": None, "extra": None} | row(n) for n in range(10_000)]
    assert parquet.read_table(path).to_pylist() == expected
    assert await runtime.run(amr.files(path).parquet()) == expected
    with duckdb.connect() as database:
        assert database.sql(f"SELECT count(note), max(extra.a) FROM '{path}'").fetchall() == [
            (999, 9999)
        ]


async def test_other_records_and_what_cannot_be_written(tmp_path):
    point, path = dataclasses.make_dataclass("Point", ["x", "inner"]), tmp_path / "a.parquet"
    await amr.items([point(1, point(2, "a"))]).write(path)
    assert await amr.files(path).parquet() == [{"x": 1, "inner": {"x": 2, "inner": "a"}}]
    with pytest.raises(amr.JobError, match="cannot be written as Parquet"):
        await amr.items([{"a": 1}, {"a": "x"}]).write(path)
    assert parquet.read_table(path).num_rows == 1


async def test_row_groups_failures_and_checkpoints(tmp_path, runtime):
    (folder := tmp_path / "data").mkdir()
    parquet.write_table(
        pyarrow.table({"n": range(100), "x": range(100)}), folder / "a.parquet", row_group_size=7
    )
    (folder / "_SUCCESS").touch()
    (folder / "b.parquet").write_bytes((folder / "a.parquet").read_bytes()[:-20])
    flow = amr.files(folder).parquet(columns=["n"]).map(lambda row: 1 // (row["n"] - 50) and row)
    for _ in range(2):
        result = await runtime.run(flow, on_error="skip", checkpoint=tmp_path / "c", version="1")
        assert (len(result), result[0], result.report.skipped) == (99, {"n": 0}, 1)
        assert [f.position for f in result.report.failures] == [51, None]
    with pytest.raises(amr.JobError, match="did you mean 'n'"):
        await amr.files(folder / "a.parquet").parquet(["N"])


def test_count(tmp_path):
    row = {"Day": dt.date(2020, 1, 2), "who": {"name": "a"}, "price": Decimal("0.10")}
    parquet.write_table(
        pyarrow.Table.from_pylist([row] * 3), tmp_path / "a.parquet", row_group_size=2
    )
    done = cli("count", "--key", "day", "--key", "who.name", "--sum", "price", tmp_path)
    assert (done.out, done.err) == ("2020-01-02\ta\t0.3\n", "")


@pytest.mark.parametrize(
    "values",
    [
        [dt.date(2020, 1, 1), dt.datetime(2020, 1, 1, 5, 6)],
        [dt.datetime(2020, 1, 1), dt.datetime(2020, 1, 1, tzinfo=dt.UTC)],
        [dt.time(5, tzinfo=dt.UTC)],
        ["a", b"b"],
        [{"at": {"day": [dt.date(2020, 1, 1), dt.datetime(2020, 1, 1, 5, 6)]}}],
    ],
)
async def test_a_column_that_would_change_its_values_is_refused(tmp_path, values):
    with pytest.raises((amr.JobError, TypeError), match="cannot be written as Parquet"):
        await amr.items(values).write(tmp_path / "x.parquet")


async def test_uuids_are_written_as_text(tmp_path):
    await amr.items([{"id": uuid.UUID(int=1)}]).write(tmp_path / "x.parquet")
    assert await amr.files(tmp_path / "x.parquet").parquet() == [{"id": str(uuid.UUID(int=1))}]


async def test_nanoseconds_are_kept(tmp_path):
    times = pyarrow.array([1, 2, 1000], pyarrow.timestamp("ns"))
    parquet.write_table(pyarrow.table({"at": times}), tmp_path / "t.parquet")
    assert len(await amr.files(tmp_path / "t.parquet").parquet().map(str).distinct()) == 3
