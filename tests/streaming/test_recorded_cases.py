"""Each folder in cases/ holds a job, and the parts that Hadoop 3.3 wrote for it."""

import shutil
from pathlib import Path

import pytest

from tests.support.helpers import cli

CASES = sorted((Path(__file__).parent / "cases").iterdir())


def parts(folder):
    return {path.name: path.read_bytes() for path in folder.glob("part-*")}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_same_parts_as_hadoop(case, tmp_path):
    here = shutil.copytree(case, tmp_path / "case")
    done = cli("streaming", *(here / "args").read_text().splitlines(), cwd=here)
    succeeds = not (here / "expected-failure").exists()
    assert done.returncode == (0 if succeeds else 1), done.err
    assert (here / "out" / "_SUCCESS").exists() == succeeds
    assert parts(here / "out") == parts(here / "expected")
