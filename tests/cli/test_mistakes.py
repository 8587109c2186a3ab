"""What newcomers type, and what they are told."""

import pytest

from tests.support.helpers import cli


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("wordcount urls", 0, "use -i"),
        ("wordcount empty", 0, "found nothing to read"),
        ("wordcount urls -o counts.xlsx", 2, "does not write .xlsx"),
        ("wordcount htp://127.0.0.1/", 1, "only http, https and s3"),
        ("search words urls", 2, "the index comes before the query"),
        ("search urls (a OR b) c", 2, "parentheses do not group"),
        ("streaming -files a b -input urls", 1, "commas"),
        ("streaming hadoop-streaming.jar", 1, "no jar"),
        ("streaming -maper cat", 1, "did you mean -mapper?"),
        ("streaming -input urls -output out -mapper bare.py", 1, "python3 bare.py"),
    ],
)
def test_the_message_says_what_to_do(tmp_path, line, status, message):
    (tmp_path / "urls").write_text("http://127.0.0.1/a\nhttp://127.0.0.1/b\n")
    (tmp_path / "bare.py").write_text("print(1)\n")
    (tmp_path / "empty").mkdir()
    done = cli(*line.split(), cwd=tmp_path)
    assert done.returncode == status
    assert message in done.err


def test_a_piped_page_is_read_as_a_page():
    assert cli("wordcount", stdin=b"\n<!DOCTYPE html><p class=x>a").out == "a\t1\n"
    assert cli("wordcount", stdin=b"say <html>").out == "html\t1\nsay\t1\n"


def test_the_report_may_not_replace_the_output(tmp_path):
    done = cli("wordcount", __file__, "-o", tmp_path / "o.json", "--report", tmp_path / "o.json")
    assert "name the same file" in done.err
    assert not list(tmp_path.iterdir())
