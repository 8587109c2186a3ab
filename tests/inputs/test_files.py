import bz2
import dataclasses
import gzip
import lzma
import os
import random
from collections import Counter

import pytest

import amr
from tests.support import plain


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)


async def test_folders_and_globs_are_sorted_and_leave_out_hidden_names(tmp_path):
    write(tmp_path, {"b.txt": "b", "a/z.txt": "a", ".git/x": "x", "c[1].md": "c"})
    os.symlink(tmp_path, tmp_path / "a" / "loop")
    assert await amr.files(tmp_path).lines() == ["a", "b", "c"]
    os.unlink(tmp_path / "a" / "loop")
    assert await amr.files(f"{tmp_path}/**").lines() == ["a", "b", "c"]
    assert await amr.files([tmp_path / "c[1].md", f"{tmp_path}/*.txt"]).lines() == ["c", "b"]
    for name in ("*.nope", "nope"):
        with pytest.raises(amr.JobError, match=r"nope: no (file matches|such file)"):
            await amr.files(tmp_path / name)


async def test_binary_is_skipped_when_found_and_fails_when_named(tmp_path):
    noise = random.Random(0).randbytes(3_000_000)
    write(tmp_path, {"a.txt": "a", "b.png": b"\x89PNG\0abc", "c.html": noise[:999], "d.bin": noise})
    for flow in (amr.files(tmp_path).words(), amr.files(tmp_path).map(lambda d: d.text)):
        result = await flow
        assert (result, result.report.skipped, result.report.done) == (["a"], 3, 1)
    result = await amr.files(sorted(tmp_path.iterdir())).words().run(on_error="skip")
    assert ["binary" in str(failure) for failure in result.report.failures] == [True] * 3
    assert await amr.files(tmp_path / "b.png").map(lambda d: d.data) == [b"\x89PNG\0abc"]


async def test_documents(tmp_path):
    write(tmp_path, {"a.HTML.gz": gzip.compress(b"<p>a&amp;b<script>c</script>")})
    (document,) = await amr.files(tmp_path)
    assert (document.location, document.text.strip()) == (str(tmp_path / "a.HTML.gz"), "a&b")
    assert await amr.files(tmp_path).filter(lambda d: d.data).words() == ["a", "b"]


@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress])
async def test_a_large_file_is_divided_among_workers(tmp_path, pack):
    line = "The quick fox’s 3.5 naïve 日本語の文 Привет, world.\n"
    write(tmp_path, {"big": pack((line * 20_000).encode()) * 3})
    counts = await amr.files(tmp_path).words().frequencies().run(memory="8MiB")
    assert counts == dict.fromkeys(plain.words(line), 60000)
    pids = amr.files(tmp_path).lines().map(lambda _: os.getpid()).frequencies()
    assert len(await pids.run(workers=2, memory="8MiB")) == 2


async def test_a_damaged_archive_is_named(tmp_path):
    write(tmp_path, {"cut.gz": gzip.compress(b"word\n" * 500_000)[:-300]})
    with pytest.raises(amr.JobError, match=r"cut\.gz: damaged gz data"):
        await amr.files(tmp_path).words().frequencies()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("これは日本語で書かれた文章です。①番目の単語を数えます。", "cp932"),
        ("これは日本語で書かれた文章です。単語を数えます。", "euc_jp"),
        ("Это текст на русском языке, и мы считаем слова.", "cp1251"),
        ("这是一个用中文写的句子，我们来数一数里面的词语。", "gbk"),
        ("Voilà un été très chaud, déjà à l’école.", "cp1252"),
    ],
)
@pytest.mark.parametrize("padding", [0, 3_000_000])
async def test_undeclared_encodings_are_guessed_and_reported(tmp_path, text, encoding, padding):
    write(tmp_path, {"f.txt": b"\n" * padding + text.encode(encoding)})
    counts = await amr.files(tmp_path).words().frequencies()
    assert counts == Counter(plain.words(text))
    assert list(counts.report.guessed_encodings) == [str(tmp_path / "f.txt")]


async def test_what_decides_the_encoding(tmp_path):
    write(
        tmp_path, {"quoted.txt": 'é <meta charset="koi8-r"> é', "bare16": "é é".encode("utf-16-le")}
    )
    assert (await amr.files(tmp_path / "quoted.txt").words()).count("é") == 2
    assert await amr.files(tmp_path / "bare16", encoding="utf-16le").words() == ["é", "é"]


async def test_typed_json_lines_name_the_bad_record(tmp_path):
    @dataclasses.dataclass
    class Person:
        age: int

    write(tmp_path, {"p.jsonl": '{"age": 1}\n{"age": "x"}\n' + "[" * 100_000})
    result = await amr.files(tmp_path).jsonl(Person).run(on_error="skip")
    assert result == [Person(1)]
    assert [failure.position for failure in result.report.failures] == [2, 3]
    with pytest.raises(amr.JobError, match=r"p\.jsonl:3: JSON is nested too deeply"):
        await amr.files(tmp_path).jsonl()


@pytest.mark.parametrize(
    "data",
    [
        "name,city\nAda,Zürich\nBo,\n",
        "\ufeffname;city\r\nAda;Zürich\r\n;\r\nBo;\r\n\r\n",
        "name\tcity\r\nAda\tZürich\r\nBo\t".encode("utf-16"),
        "sep=|\nname|city\nAda|Zürich\nBo|\n",
        "People, 2026\n\nname;city\nAda;Zürich\nBo;\n",
        "People,,\n,,\nname,city,\nAda,Zürich,\nBo,,\n",
        '"name"," city "\r"Ada","Zürich"\r"Bo",""\r',
    ],
)
async def test_tables_as_people_save_them(tmp_path, data):
    write(tmp_path, {"t.csv": data})
    rows = [{"name": "Ada", "city": "Zürich"}, {"name": "Bo", "city": ""}]
    assert await amr.files(tmp_path).csv() == rows


async def test_malformed_rows_are_named_and_long_fields_are_read(tmp_path):
    long = "x" * 300_000
    write(tmp_path, {"t.csv": f'a,b\n"1\n2",3\n4,5,6\n7\n"8,9\n0,{long}\n1,1\n'})
    result = await amr.files(tmp_path).csv().run(on_error="skip")
    assert result == [{"a": "1\n2", "b": "3"}, {"a": "0", "b": long}, {"a": "1", "b": "1"}]
    assert [failure.position for failure in result.report.failures] == [4, 5, 6]
