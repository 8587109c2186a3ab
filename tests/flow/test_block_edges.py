"""However a document is cut, its records are those of the whole."""

import csv
import gzip
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from amr.engine.task.program import Program
from amr.engine.task.reducer import Collect
from amr.engine.task.task import Allotment, Task, TaskSettings
from amr.readers import pieces
from amr.readers.lines import Lines
from amr.readers.records import Csv, JsonLines
from amr.readers.unread import Unread
from amr.readers.words import Words
from amr.storage.blobs import InMemory
from amr.text.words import Tokenizer
from tests.support import plain

TEXT = "Voilà un été très chaud,\r\n\r\ndéjà à l'école  one-two\n\nlast words\nend"
JAPANESE = "これは日本語の文章です。 単語を数えます\n\n表示と能力を確認します\n" * 2


def read(reader, parts):
    program = Program((reader,), Collect(), TaskSettings(1 << 20, skip_errors=True))
    task = Task(program.settings, Allotment(), [0, 0, 0])
    chunks = program.run_steps(parts, task)
    records = [(r, c.locate(n)[1]) for c in chunks for n, r in enumerate(c.records)]
    return records, [fault.origin[1] for fault in task.result.faults]


def cut(reader, raw, size):
    for part in pieces.divide(raw, reader, [(0, 1)], lambda: size, lambda codec: None):
        while halves := part.split(size, 1):
            yield halves[0]
            part = halves[1]
        yield part


def read_at_every_size(reader, data):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pieces, "SMALLEST_RANGE", 1)
        whole = read(reader, [pieces.whole(0, Unread("f", InMemory(data)))])
        for form in (data, gzip.compress(data)):
            for size in range(1, 17):
                assert read(reader, cut(reader, Unread("f", InMemory(form)), size)) == whole, size
    return [record for record, _ in whole[0]], whole[1]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [(TEXT, e) for e in ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252")]
    + [(JAPANESE, e) for e in ("utf-8", "utf-16", "cp932", "euc_jp")],
)
def test_words_and_lines(text, encoding):
    data = text.encode(encoding)
    assert read_at_every_size(Words(Tokenizer()), data) == (plain.words(text), [])
    assert read_at_every_size(Lines(), data) == (text.splitlines(), [])
    bigrams = Tokenizer(ngram=2)
    assert read_at_every_size(Words(bigrams), data) == (bigrams.words(text), [])


def test_json_lines_with_blank_and_malformed_lines():
    data = b'{"a": 1}\r\n\r\n{"a":\n[1, 2]\n1 2\n{"b": NaN}'
    records, failed = read(JsonLines(), [pieces.whole(0, Unread("f", InMemory(data)))])
    assert json.dumps(records) == '[[{"a": 1}, 1], [[1, 2], 4], [{"b": NaN}, 6]]'
    assert failed == [3, 5]
    assert read_at_every_size(JsonLines(), data[:-11]) == ([{"a": 1}, [1, 2]], [3, 5])


cells = st.text('ab,;"\n\r\t é', max_size=5)


@settings(max_examples=60)
@given(
    st.lists(st.tuples(cells.map("x{}".format), cells, cells), max_size=5), st.sampled_from(",;\t")
)
def test_tables_round_trip(rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("a", "b", "c"), *rows])
    expected = [dict(zip("abc", row, strict=True)) for row in rows]
    assert read_at_every_size(Csv(), text.getvalue().encode()) == (expected, [])


@settings(max_examples=25)
@given(st.text('c ,,""\n\n', max_size=25), st.sampled_from(",\t"))
def test_malformed_tables_read_alike_however_cut(body, delimiter):
    text = ("a,b\n" + "1,2\n" * 12 + body).replace(",", delimiter)
    records, _ = read_at_every_size(Csv(), text.encode())
    assert len(records) >= 12
