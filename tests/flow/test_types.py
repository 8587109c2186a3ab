import sys

from tests.support.helpers import ROOT, output_of

PROGRAM = """
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import assert_type
import amr

@dataclass
class Person:
    name: str

async def length(text: str) -> int: return len(text)
async def halves(n: int) -> AsyncIterator[float]: yield n / 2
def pairs(n: int) -> list[tuple[str, int]]: return []
def takes(flow: amr.Flow[tuple[str, int]]) -> None: ...

async def main(runtime: amr.Runtime) -> None:
    words = amr.urls(["u"]).words()
    counts: Counter[str] = await words.frequencies()
    takes(words.frequencies())
    assert_type((await words.frequencies()).report.done, int)
    assert_type((await words.map(length).flat_map(halves).filter(bool))[0], float)
    assert_type((await amr.files("f").jsonl(Person).map(lambda p: p.name).sort())[0], str)
    assert_type((await amr.files("f").csv())[0], dict[str, str])
    keyed = words.map(lambda w: (w, len(w)))
    assert_type((await keyed.reduce_by_key(lambda a, b: a + b))["a"], int)
    assert_type((await runtime.run(keyed.group_by_key()))["a"], list[int])
    assert_type((await keyed.fold_by_key(float, lambda a, n: a + n))["a"], float)
    assert_type((await keyed.join(amr.items([("a", b"")])))[0], tuple[str, tuple[int, bytes]])
    assert_type(amr.run(words.map(length).reduce(lambda a, b: a + b)), int)
    assert_type((await amr.map_reduce([1], pairs, lambda k, v: sum(v) / 2))["a"], float)
    async with words.frequencies().top(3).stream() as rows:
        async for row in rows:
            assert_type(row, tuple[str, int])
    words.map(lambda w: w.nope)  # type: ignore[attr-defined]
    words.group_by_key()  # type: ignore[misc]
    amr.items([1]).words()  # type: ignore[misc]
    await words.run(on_error="ignore")  # type: ignore[arg-type]
"""


def test_types_flow_through_a_chain(tmp_path):
    (path := tmp_path / "program.py").write_text(PROGRAM)
    said = output_of([sys.executable, "-m", "mypy", "--strict", str(path)], cwd=ROOT)
    assert said.startswith("Success")
