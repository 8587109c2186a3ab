"""Files in the formats that amr writes today, which every later version has to open."""

import shutil
from pathlib import Path

import amr

HERE = Path(__file__).parent
PAID = []


async def ask(n):
    PAID.append(n)
    return {"answer": n * 2}


async def embed(rows):
    PAID.append(rows)
    return [row["answer"] for row in rows]


FLOW = amr.items([1, 2, 2]).map(ask).map_batches(embed, size=2)


async def test_index_format_2():
    async with amr.Index.open(HERE / "format-2.index") as index:
        (hit,) = await index.search("getcw* 管理 planner")
        assert (hit.document, hit.title, hit.positions) == ("a.html", "Notes", [2, 4, 6])
        assert hit.snippet == "Notes Call os.getcwd: パッケージ管理, the planner's job."


async def test_calls_format_1(tmp_path):
    shutil.copy(HERE / "calls-1.sqlite", tmp_path / "calls.sqlite")
    (tmp_path / "plans-2").touch()
    assert (await FLOW.run(checkpoint=tmp_path, version="1"), PAID) == ([2, 4, 4], [])
