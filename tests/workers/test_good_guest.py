"""What amr does to the process around it, seen from real scripts."""

import signal
import subprocess

import nbclient
import nbformat
import psutil
import pytest

import amr
from tests.support.helpers import AMR, alive, output_of, script, wait_until


def test_a_script_needs_no_main_guard_and_prints_show(tmp_path):
    source = """
        import amr
        print("start", flush=True)
        print(amr.run(amr.items([1]).map(lambda n: print("mapping") or n + 1)))
    """
    assert output_of(script(tmp_path, source)) == "start\nmapping\n[2]\n"


def test_nothing_process_wide_changes_and_nothing_stays(tmp_path, scratch):
    source = """
        import asyncio, gc, logging, os, signal, threading, psutil, amr
        def state():
            handlers = list(map(signal.getsignal, signal.valid_signals()))
            return handlers, logging.root.handlers[:], gc.get_threshold(), dict(os.environ)
        before, flow = state(), amr.items([0, -1]).map(lambda n: 1 // n)
        thread = threading.Thread(target=lambda: print(amr.run(flow, on_error="skip", workers=2)))
        thread.start(), thread.join()
        print(state() == before, psutil.Process().children())
        print(asyncio.run(flow.run(on_error="skip")), asyncio.run(flow.run(on_error="skip")))
    """
    assert output_of(script(tmp_path, source)) == "[-1]\nTrue []\n[-1] [-1]\n"
    assert not list(scratch.iterdir())


def test_a_tiny_built_in_job_starts_no_worker_and_loads_no_numpy(tmp_path, server):
    source = f"""
        import sys, psutil, amr
        from amr.flow import runtime
        runtime.Supervisor.acquire_folder = None
        flow = amr.urls({server.page("/", "a a")!r}).words().frequencies()
        print(amr.run(flow, allow_private=True), "numpy" in sys.modules)
    """
    assert output_of(script(tmp_path, source)) == "Counter({'a': 2}) False\n"


def test_idle_default_workers_exit(tmp_path, scratch):
    source = """
        import os, time, psutil, amr, amr.workers.supervisor
        amr.workers.supervisor.IDLE_SECONDS = 0.2
        amr.run(amr.items([1]).map(abs))
        while psutil.Process().children():
            time.sleep(0.05)
        print(os.listdir(os.environ["TMPDIR"]), amr.run(amr.items([-1]).map(abs)))
    """
    assert output_of(script(tmp_path, source)) == "[] [1]\n"


def test_workers_die_with_a_killed_parent_even_when_stuck_in_c(tmp_path, scratch):
    source = """
        import amr
        amr.run(amr.items([1, 2]).map(lambda n: print(flush=True) or sum(range(10**18))), workers=2)
    """
    with subprocess.Popen(script(tmp_path, source), stdout=subprocess.PIPE) as parent:
        assert parent.stdout.read(2) == b"\n\n"
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    wait_until(lambda: not any(map(alive, children)))
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_command_stops_at_the_first_signal(scratch, tmp_path, number):
    command = [*AMR, "wordcount", "-", "-o", str(tmp_path / "out.tsv")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as parent:
        parent.stdin.write(b"some words\n" * 1_000_000)
        children = wait_until(psutil.Process(parent.pid).children)
        parent.send_signal(number)
        assert (parent.wait(20), parent.stderr.read()) == (128 + number, b"")
    assert not any(map(alive, children))
    assert list(tmp_path.rglob("*")) == [scratch]


@pytest.mark.filterwarnings("ignore")  # Jupyter's own
def test_two_jobs_in_jupyter():
    cells = [
        "import amr\nfactor = 3\nawait amr.items([1, 2]).map(lambda n: n * factor)",
        "await amr.items(['a b a']).words().frequencies()",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.NotebookClient(notebook).execute()
    shown = [cell.outputs[0].data["text/plain"] for cell in notebook.cells]
    assert shown == ["[3, 6]", "Counter({'a': 2, 'b': 1})"]


def test_every_public_name_resolves():
    assert all(getattr(amr, name).__doc__ for name in amr.__all__)


def test_structs_and_enums_from_the_main_script(tmp_path):
    source = """
        import enum, msgspec, amr
        class Base(msgspec.Struct, kw_only=True, rename="upper"):
            tags: list[str] = []
        class Row(Base):
            n: int = 0
            def __post_init__(self):
                self.n = abs(self.n)
            def doubled(self):
                return Row(2 * self.n, tags=self.tags)
        class Size(enum.Enum):
            BIG = (1, 2)
            def __init__(self, width, height):
                self.width = width
        method = Row.doubled
        rows = amr.run(amr.items(['{"N": -2, "TAGS": ["a"]}']).jsonl(Row).map(Row.doubled))
        print(rows == [Row(4, tags=["a"])], Row.doubled is method)
        print(amr.run(amr.items([Row(1)]).map(lambda row: row.n + Size.BIG.width)))
    """
    assert output_of(script(tmp_path, source)) == "True True\n[2]\n"
