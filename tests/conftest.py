import asyncio
import os
import tempfile

import hypothesis
import pytest
import uvloop

import amr
from tests.support.server import Server

# The tests start hundreds of processes, which should not each compile amr again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_asyncio_loop_factories(config, item):
    return {"asyncio": asyncio.new_event_loop, "uvloop": uvloop.new_event_loop}


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def _short_backoff(monkeypatch):
    monkeypatch.setattr("amr.common.retry._FIRST", 0.002)


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture
def other_server():
    with Server() as running:
        yield running


@pytest.fixture
async def runtime():
    async with amr.Runtime(workers=2, allow_private=True) as opened:
        yield opened


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The folder that temporary files go to, here and in child processes."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def pytest_collection_modifyitems(items):
    """Random cases alternate between the two loops, since running each on both finds no more."""

    def is_wanted(item):
        case = getattr(item, "callspec", None)
        return (
            not case
            or "seed" not in case.params
            or ["uvloop-", "asyncio-"][case.params["seed"] % 2] not in case.id
        )

    items[:] = filter(is_wanted, items)
