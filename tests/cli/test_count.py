import json

import pytest

from tests.support.helpers import cli

RECORDS = [{"k": "b", "n": 1}, {"k": "é", "n": 2.5}, {"k": "b", "n": 3}]


def count(data, *options):
    return cli("count", *options, "-", stdin=data.encode() if isinstance(data, str) else data)


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize(
    "data",
    [
        lines(RECORDS),
        lines(RECORDS).replace("\n", "\r\n\r\n").encode("utf-16"),
        json.dumps(RECORDS),
        json.dumps(RECORDS, indent=2).encode("utf-8-sig"),
        "\n".join(json.dumps(record, indent=2) for record in RECORDS),
        "k,n\nb,1\né,2.5\nb,3\n",
        "Hits by key;\r\n;\r\nK;N\r\nb;1\r\né;2,5\r\nb;3,0\r\n".encode("utf-8-sig"),
        "k\tn\r\nb\t1\r\né\t2.5\r\nb\t3\r\n".encode("utf-16"),
    ],
)
def test_every_form_gives_the_same_rows(data):
    done = count(data, "--key", "k", "--sum", "n")
    assert (done.out, done.err) == ("b\t4\né\t2.5\n", "")


def test_missing_null_lists_and_other_values():
    values = [None, [], ["x", "y"], 1, 1.0, "1", True, {"z": 1}, "a\tb"]
    records = [{"a": {"b": value}} for value in values] + [{}, {"a": [{"b": "x"}]}, {"a.b": "y"}]
    expected = '\t3\n1\t3\nx\t2\ny\t2\na\\tb\t1\ntrue\t1\n{"z":1}\t1\n'
    assert count(lines(records), "--key", "a.b").out == expected


def test_paths_through_one_list_go_element_by_element():
    data = [{"k": "a", "j": "x", "n": 1}, {"k": "b", "j": ["x", "y"], "n": 10}, {"k": "a"}]
    wrapped = json.dumps({"top": 7, "data": data})
    assert count(wrapped, "--key", "data.k", "--sum", "data.n").out == "b\t10\na\t1\n"
    done = count(wrapped, "--key", "data.k", "--key", "top", "--key", "data.j")
    assert done.out == "a\t7\t\t1\na\t7\tx\t1\nb\t7\tx\t1\nb\t7\ty\t1\n"


@pytest.mark.parametrize("first", ["Starting the server", "[INFO] up", '"n": 1}'])
def test_one_stray_first_line_costs_only_itself(first):
    done = count(f"{first}\n{lines(RECORDS)}", "--key", "k")
    assert (done.out, done.returncode) == ("b\t2\né\t1\n", 1)
    assert "standard input:1: " in done.err


def test_several_keys_over_a_large_file(tmp_path):
    records = [{"w": n % 2, "r": {"id": "ab"[n % 4 > 0]}, "hits": 0.1} for n in range(100_000)]
    (tmp_path / "log.jsonl").write_text(lines(records) + "{oops\n")
    done = cli("count", "--key", "w", "--key", "r.id", "--sum", "hits", "--format", "csv", tmp_path)
    assert done.out == "w,r.id,hits\n1,b,5000\n0,a,2500\n0,b,2500\n"
    assert done.returncode == 1
    assert "log.jsonl:100001: malformed JSON" in done.err


@pytest.mark.parametrize("data", [lines(RECORDS), json.dumps(RECORDS), "k,n\n1,2\n"])
def test_a_key_that_no_record_has_lists_the_fields(data):
    done = count(data, "--key", "nope")
    assert (done.returncode, done.out) == (1, "")
    assert "no record has 'nope'; the fields are: k, n" in done.err


@pytest.mark.parametrize(
    ("data", "line"),
    [
        ('{"k": 1, "n": 1}\n[2]\n', 2),
        ('[\n{"k": 1, "n": 1},\n{"k": 2, "n": "many"}\n]', 3),
        ('[\n{"k": 1, "n": 1},\n\n{"k": }\n]', 4),
        ("k,n\n1,1\n\n2,many\n", 4),
    ],
)
def test_a_malformed_record_is_named_by_line(data, line):
    done = count(data, "--key", "k", "--sum", "n")
    assert (done.returncode, done.out) == (1, "1\t1\n")
    assert f"standard input:{line}: " in done.err


def test_csv_output_cannot_become_a_formula():
    data = lines({"k": key} for key in ("=A1", "+cmd", "@x", "-2+3", "-5"))
    assert count(data, "--key", "k", "--format", "csv").out.split() == [
        *("k,count", "'+cmd,1", "'-2+3,1", "-5,1", "'=A1,1", "'@x,1")
    ]


@pytest.mark.parametrize(
    ("data", "rows"),
    [
        ("k\tn\nA\t1.200\nA\t2,5\n", "A\t1202.5\n"),
        ("k;n\nA;1.200\nA;2.5\n", "A\t3.7\n"),
        ('n, k\n1, "A"\n2,A \n', "A\t3\n"),
        ("k,n\nA,1\n\ufeffk,n\nA,3\n", "A\t4\n"),
        ("Sales\nk,n,2024,2025,x,x\nA,1,2,3,4,5\n", "A\t1\n"),
    ],
)
def test_tables_as_people_write_them(data, rows):
    done = count(data, "--key", "k", "--sum", "n")
    assert (done.out, done.err) == (rows, "")


def test_stray_quotes_never_swallow_rows_silently():
    done = count('k\tnote\nA\t"hello\nB\tx\nC\t5"\n', "--key", "k")
    assert (done.returncode, ":2: a quote here" in done.err) == (1, True)


def test_one_table_without_the_column_fails_alone(tmp_path):
    (tmp_path / "a.csv").write_text("k,n\nA,1\n")
    (tmp_path / "b.csv").write_text("k,amount\nA,5\n")
    done = cli("count", "--key", "k", "--sum", "n", tmp_path)
    assert (done.returncode, done.out) == (1, "A\t1\n")
    assert "b.csv: no record has 'n'; the fields are: k, amount" in done.err


@pytest.mark.parametrize(
    "data",
    [
        "k;a;b\nx;1,5;-2.25\ny;9;\nx;1,250;-1.250\nx;1;oops\n",
        '{"k":"x","a":1.5,"b":-2.25}\n{"k":"y","a":9}\n{"k":"x","a":1.25,"b":-1.25}\n{"k":"x","a":1,"b":"oops"}',
    ],
)
def test_several_sums_and_a_count(tmp_path, data):
    (tmp_path / "t").write_text(data)
    options = "--key", "k", "--sum", "a", "--sum", "b", "--count", "--format", "csv"
    result = cli("count", *options, tmp_path / "t")
    assert result.out.splitlines() == ["k,a,b,count", "y,9,0,1", "x,2.75,-3.5,2"]
    assert "cannot sum 'oops'" in result.err


@pytest.mark.parametrize(
    ("cells", "total"),
    [
        (["$1,234.50", "($200.00)", "$ -", "-$4", "$(0.25)"], "1030.25"),
        (["1.234,50 €", "200,00- €", "- 4 €"], "1030.5"),
        (["CHF 1’000.00", "CHF 5"], "1005"),
        (["₹1,23,456.00", "1,000"], "124456"),
    ],
)
def test_amounts_as_spreadsheets_format_them(cells, total):
    done = count("k,n\n" + "".join(f'a,"{cell}"\n' for cell in cells), "--key", "k", "--sum", "n")
    assert (done.out, done.err) == (f"a\t{total}\n", "")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("k,n\na,$5\nb,€5\n", "mixes $ and €"),
        ("k,n\na,2 MIO\nb,5€50\n", "'5€50': it is not a number"),
        ('k,n,price\na,1.200,"2,50"\n', "--decimal-mark"),
        ("tea,-30.00\ncake,2\n", "--header-row 0"),
        ("Summary,,Amount\nCredits,x,5\n", "pass --header-row"),
        (b"PK\x03\x04\x14\0\0\0xl/workbook.xml", "save it as CSV"),
    ],
)
def test_what_cannot_be_summed_is_explained_and_replaces_nothing(tmp_path, data, message):
    (out := tmp_path / "out.csv").write_text("old")
    done = count(data, "--key", "k", "--sum", "n", "-o", out)
    assert (done.returncode, message in done.err, out.read_text()) == (1, True, "old")


def test_a_table_with_no_header_a_wrapped_name_and_a_total_row():
    done = count("a,1\n1,2\na,4\n", "--header-row", 0, "--key", 1, "--sum", 2)
    assert done.out == "a\t5\n1\t2\n"
    assert count("k,1,2\na,7,8\n", "--key", "k", "--sum", 2).out == "a\t8\n"
    done = count('k,"Net\r\nsum"\na,1\nb,2\nTotal,3\n', "--key", "k", "--sum", "net sum")
    assert (done.out, "may have a Total row" in done.err) == ("Total\t3\nb\t2\na\t1\n", True)
