"""What `write`, `-o` and the index put in a file, and when they leave it alone."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pydantic
import pytest

import amr
from tests.support.helpers import as_step, cli, script, wait_until


class Model(pydantic.BaseModel):
    id: int
    tags: list[str]


@pytest.mark.parametrize("source", ["typo.txt", "empty", "binary", "*.none"])
async def test_old_output_stays_if_no_input_was_read(tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    for folder in ("empty", "binary"):
        os.mkdir(folder)
    Path("binary/a").write_bytes(bytes(9))
    Path("out.txt").write_text("precious")
    await amr.build_index(amr.items([amr.Document("a", "precious")]), "index")
    before = {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}
    documents = amr.files(source)
    for job in (
        (amr.items(["more"]) + documents.lines()).write("out.txt", on_error="skip"),
        amr.build_index(documents, "index", on_error="skip"),
    ):
        with pytest.raises(amr.JobError, match="was not written"):
            await job
    done = cli("wordcount", source, "-o", "out.txt")
    assert (done.returncode, "out.txt was not written" in done.err) == (1, True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()} == before


async def test_no_records_make_an_empty_file(tmp_path):
    for flow in amr.items([]), amr.files(__file__).lines().filter(lambda line: False):
        (path := tmp_path / "out.txt").write_text("old")
        assert ((await flow.write(path)).complete, path.read_text()) == (True, "")


async def test_output_is_never_an_input(tmp_path):
    (tmp_path / "a.jsonl").write_text("1\n")
    for _ in range(2):
        await amr.files(tmp_path).jsonl().write(tmp_path / "all.jsonl")
        assert (tmp_path / "all.jsonl").read_text() == "1\n"
    (tmp_path / "link").symlink_to("all.jsonl")
    with pytest.raises(amr.JobError, match="link is one of the inputs"):
        await amr.files(tmp_path / "link").jsonl().write(tmp_path / "all.jsonl")


def test_a_killed_write_leaves_no_draft(tmp_path):
    (folder := tmp_path / "out").mkdir()
    source = "import amr, asyncio; asyncio.run(amr.items([99]).map(asyncio.sleep).write('a.txt'))"
    with subprocess.Popen(script(tmp_path, source), cwd=folder) as process:
        wait_until(lambda: os.listdir(folder))
        process.kill()
    assert wait_until(lambda: not os.listdir(folder))


async def test_json_that_was_read_is_written_as_it_was(tmp_path):
    text = '{"a":NaN,"b":[Infinity,-Infinity,null,1.5]}\n{"\\udc00":"é\\ud83d\\n"}\nnull\n'
    for lines in (text, text.split("\n")[0] + "\n"):
        await amr.items([lines]).jsonl().write(tmp_path / "out.jsonl")
        assert (tmp_path / "out.jsonl").read_text() == lines


@pytest.mark.parametrize("neighbour", ["", "\n", '{"a":\n1}\n'])
async def test_two_values_on_a_line_fail_whatever_is_beside_them(neighbour):
    values = (
        await amr.items(['{"a": 2} {"a": 3}\n' + neighbour + "4\n"]).jsonl().run(on_error="skip")
    )
    assert values == [4]


@pytest.mark.parametrize(
    ("record", "as_csv", "as_json"),
    [
        (Model(id=1, tags=["a"]), 'id,tags\n1,"[""a""]"\n', '{"id":1,"tags":["a"]}\n'),
        (np.array([1.5, np.nan]), "1.5,nan\n", "[1.5,NaN]\n"),
        ({"n": np.int64(2), "p": Path("a")}, "n,p\n2,a\n", '{"n":2,"p":"a"}\n'),
    ],
)
async def test_models_and_arrays_are_written_by_their_contents(tmp_path, record, as_csv, as_json):
    for name, expected in ("a.csv", as_csv), ("a.jsonl", as_json):
        await amr.items([record]).write(tmp_path / name)
        assert (tmp_path / name).read_text() == expected


@pytest.mark.parametrize("name", ["a.csv", "a.txt", "a.jsonl"])
async def test_an_object_without_contents_is_refused(tmp_path, name):
    with pytest.raises(amr.JobError, match="object"):
        await amr.items([object()]).write(tmp_path / name)


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_data_frame_is_not_taken_for_its_column_names(is_async):
    with pytest.raises(TypeError, match="to_dict"):
        amr.items(pd.DataFrame({"a": [1]}))
    with pytest.raises(amr.JobError, match="to_dict"):
        await (
            amr.items([{"a": 1}]).map_batches(as_step(pd.DataFrame, is_async)).run(on_error="skip")
        )
