"""Every public name's docstring has an example, and the example prints what it says."""

import ast
import asyncio
import contextlib
import doctest
import inspect
import io
import itertools
import operator
from pathlib import Path

import pytest

import amr
from tests.support.documents import archive, response

HAS_METHODS = ("Flow", "Runnable", "Runtime", "Job", "Rows", "Index")
PUBLIC = {name: getattr(amr, name) for name in amr.__all__}
PUBLIC |= {
    f"{owner}.{name}": getattr(PUBLIC[owner], name)
    for owner in HAS_METHODS
    for name in vars(PUBLIC[owner])
    if not name.startswith("_") or name == "__add__"
}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_example(name, tmp_path, monkeypatch, server):
    monkeypatch.chdir(tmp_path)
    Path("notes.txt").write_text("The cat sat.\nThe end.\n")
    Path("site.warc").write_bytes(archive(response("https://example.com/", "<p>Hello")))
    names = {"amr": amr, "asyncio": asyncio, "operator": operator, "Path": Path}
    names["itertools"] = itertools
    names |= {"__name__": "__main__", "url": server.page("/", "Hello, world")}
    examples = doctest.DocTestParser().get_examples(inspect.getdoc(PUBLIC[name]))
    assert examples
    with asyncio.Runner() as runner:
        if name.startswith(("Index", "Hit")):
            runner.run(amr.build_index(amr.files("notes.txt"), "notes.index"))
        for example in examples:
            code = compile(example.source, name, "single", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                if inspect.iscoroutine(result := eval(code, names)):
                    runner.run(result)
            assert printed.getvalue() == example.want
