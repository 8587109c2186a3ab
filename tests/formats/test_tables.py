"""Which row is the header, what the separator is, and how a column's numbers are read."""

import pytest

import amr
from amr.counting.amounts import amount, as_number, column_mark
from amr.formats.table import Table
from tests.support.helpers import cli


def read(text, **options):
    """The rows, and then the failures."""
    rows = amr.run(
        amr.items([amr.Document("t.csv", text)]).csv(**options), on_error="skip", workers=0
    )
    return [" ".join(map("=".join, row.items())) for row in rows] + [
        f"{f.error}" for f in rows.report.failures
    ]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("Sales\nk,n\na,1\n", ["k=a n=1"]),
        ("k,n\n\na,1\n\nb,2\n\nc,none\n", ["k=a n=1", "k=b n=2", "k=c n=none"]),
        ("k,n\na,1\nb,2\n\nc,\n", ["k=a n=1", "k=b n=2", "k=c n="]),
        ("Staff list\nk,n\na,b\n", ["k=a n=b"]),
        ("Sales,\n,\nk,n\na,b\n", ["k=a n=b"]),
        (",Sales,\n\nk,m,n\na,b,c\n", ["k=a m=b n=c"]),
        ("Sales,,\nk,2020,2021\na,1,2\n", ["k=a 2020=1 2021=2"]),
        ("By Ann, Monday, March 4\nk,n\n4,9.5\n", ["k=4 n=9.5"]),
        ("Sales, March\nk,n\na,1\n", ["k=a n=1"]),
        ("sep=;\nk;n,m\na;1,2\n", ["k=a n,m=1,2"]),
        ("k\na|b\nc|d\n", ["k=a|b", "k=c|d"]),
        ("k\na\nb\nc;d\n", ["k=a", "k=b", "k=c;d"]),
        ("k\n1;2\n3;4\n", ["k=1;2", "k=3;4"]),
        (",k\n0,a\n", ["=0 k=a"]),
        ('"k", "n"\n"a", "b, c"\n', ["k=a n=b, c"]),
        ("k,n\na,1,\nb,2,\n", ["k=a n=1", "k=b n=2"]),
        ("k,n\na,n/a\nb,2\n", ["k=a n=n/a", "k=b n=2"]),
        ("k,n\na,b\nK,N\r\nc,d\n", ["k=a n=b", "k=c n=d"]),
        ("k,n\na,1\nb,2\nn,k\n3,c\n", ["k=a n=1", "k=b n=2", "n=3 k=c"]),
        ("k,n\na,b\nk,n,m\nc,d,e\n", ["k=a n=b", "k=c n=d m=e"]),
        ('k,n\na,"1\nk,n\n2"\n', ["k=a n=1\nk,n\n2"]),
        ("k,m,n\na,b,\nc, d,e,\n", ["k=a m=b n=", "4 fields, where the header has 3"]),
        ("k,n,,\na,b,,\nc,d,,note\n", ["k=a n=b", "4 fields, where the header has 2"]),
    ],
)
def test_tables_that_read_one_way(text, rows):
    assert read(text) == rows


@pytest.mark.parametrize(
    ("text", "options", "rows"),
    [
        ("Details,,Values\nk,m,n\na,b,1\n", {"header_row": 2}, ["k=a m=b n=1"]),
        (
            "Account,7\nPeriod,May\nk,m,n\na,b,1\nc,d,2\n",
            {"header_row": 3},
            ["k=a m=b n=1", "k=c m=d n=2"],
        ),
        ("Report,2024\nk,n\na,1\n", {"header_row": 2}, ["k=a n=1"]),
        ("k\nSmith, J\nDoe, J\n", {"separator": "tab"}, ["k=Smith, J", "k=Doe, J"]),
        ("Staff\nk;n\na;b\n", {"header_row": 2}, ["k=a n=b"]),
        ("Title,,\nk,7,n\na,1,2\n", {"header_row": 2}, ["k=a 7=1 n=2"]),
        ("k,n\nn,k\n", {"header_row": 1}, ["k=n n=k"]),
    ],
)
def test_an_ambiguous_table_is_refused_until_an_option_settles_it(text, options, rows):
    (message,) = read(text)
    assert f"{next(iter(options))}=" in message
    assert read(text, **options) == rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (",,n\na,b,1\n", "2 columns with no name"),
        ('k,"size" (m2)\na,1\n', "not closed properly"),
        ("k,n\na,1\nb,2\nk,total\nc,3\n", "may be a second header"),
        ("k,n\na,1\nb,2\n\nproduct,units\nc,3\n", "may be a second header"),
        ("k,rep\r\na,x\r\n,\r\nK,manager\r\nc,y\r\n", "may be a second header"),
        ("k,2023\na,1\n\nk,2024\nc,3\n", "may be a second header"),
    ],
)
def test_a_header_that_cannot_be_used_is_named(text, message):
    assert message in read(text)[-1]


def test_an_open_quote_costs_only_its_row_however_long_the_file(monkeypatch):
    monkeypatch.setattr("amr.formats.table_rows.LONGEST_ROW", 100)
    table, rest = Table(",", ("k", "n"), 2), b"a,1\n" * 50
    assert table.last_cut(b'a,1\n"b,2\n' + rest[:40]) == 4
    assert table.last_cut(b'a,1\n"b,2\n' + rest) == 9


@pytest.mark.parametrize(
    ("cells", "separator", "total"),
    [
        (["0,750", "1,250", "0,500"], ",", "2.5"),
        (["1,250", "2,5"], ",", "3.75"),
        (["1,250", "1,234,567"], ";", "1235817"),
        (["1,250", "900"], ",", "2150"),
        (["1.250", "1.234,5"], "\t", "2484.5"),
        (["1.250", "3"], ",", "4.25"),
        (["1 234,5", "-1e3", "1.250"], ";", "1484.5"),
        (["1,250", "2,500"], ",", None),
        (["1.250", "900"], ";", None),
        (["1,250", "2,5", "2.5"], ",", None),
    ],
)
def test_a_column_has_one_decimal_mark(cells, separator, total):
    def add_up():
        return sum(amount(cell, lambda: column_mark([cells], separator)) for cell in cells)

    if total:
        assert str(as_number(add_up())) == total
    else:
        with pytest.raises(amr.InputError, match="--decimal-mark"):
            add_up()


@pytest.mark.parametrize("piped", [False, True])
def test_the_last_row_can_settle_the_decimal_mark(tmp_path, piped):
    data = b"k,n\n" + b"a,1.250\n" * 150_000 + b'b,"0,5"\n'
    (tmp_path / "t.csv").write_bytes(data)
    done = cli(
        "count", "--key", "k", "--sum", "n", "-" if piped else tmp_path / "t.csv", stdin=data
    )
    assert (done.out, done.err) == ("a\t187500000\nb\t0.5\n", "")


@pytest.mark.parametrize(
    ("text", "options", "output"),
    [
        ("id,channel\n1,web\n2,email\n", "--key email", "the fields are: id, channel"),
        (
            'x\nk:n\na:"1,250"\n',
            "--key k --sum n --header-row 2 --separator : --decimal-mark ,",
            "a\t1.25\n",
        ),
        ("k,n\na,1\nb,2\nn,k,m\n5,a,x\n", "--key k --sum n", "a\t6\nb\t2\n"),
        ('{"k":"a","x.y":{"z":5}}\n{"k":"a","x":{"y.z":7}}\n', "--key k --sum x.y.z", "a\t12\n"),
        ('{"x.y":[{"k":"a","n":1},{"k":"b","n":2}]}', "--key x.y.k --sum x.y.n", "b\t2\na\t1\n"),
        (
            '{"k":0.10000000000000000001,"n":1234.123456789012345678}\n',
            "--key k --sum n",
            "0.10000000000000000001\t1234.123456789012345678\n",
        ),
        (
            '[{"k":1.0,"n":0.1234567890123456789},{"k":1,"n":1.250}]',
            "--key k --sum n",
            "1\t1.3734567890123456789\n",
        ),
    ],
)
def test_count(text, options, output):
    done = cli("count", *options.split(), "-", stdin=text.encode())
    assert done.out == output or (output in done.err and not done.out)
