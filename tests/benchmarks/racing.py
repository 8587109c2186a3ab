"""Runs rivals in turn, as whole processes."""

import statistics
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.support.helpers import ROOT

_PATIENCE = 10  # seconds; a program that takes longer is timed once


@dataclass
class Bench:
    folder: Path
    rounds: int
    saved_pages: Path | None

    def race(self, work, rivals, check=None, before=lambda: None):
        """The first rival is amr. `check` is given each of amr's outputs, and the last rival's."""
        seconds, peaks, outputs = {name: [] for name in rivals}, {}, {}
        for round_number in range(self.rounds + 1):
            for name, command in rivals.items():
                if round_number and seconds[name][0] > _PATIENCE:
                    continue
                before()
                took, peak = self.run(command, watch_memory=not round_number)
                seconds[name].append(took)
                peaks.setdefault(name, peak)
                outputs[name] = (self.folder / "stdout").read_text(errors="replace")
        for name, output in outputs.items():
            if check and name.startswith("amr") and not check(output, [*outputs.values()][-1]):
                raise SystemExit(f"wrong result from {name} for {work}")
        medians = {name: statistics.median(times[1:] or times) for name, times in seconds.items()}
        ours = next(iter(medians.values()))
        for name, median in medians.items():
            row = f"{work} | {name} | {median:.2f} | {median / ours:.2f} | {peaks[name]:,.0f}"
            print(f"| {row} |", flush=True)
            work = ""

    def gauge(self, command):
        self.run(command)
        for line in (self.folder / "stdout").read_text().splitlines():
            self.note(line)

    def note(self, text):
        print(f"| {text} | | | | |", flush=True)

    def run(self, command, watch_memory=False):
        """Seconds, and the peak of the process tree's resident memory in MB."""
        peak = 0
        with (self.folder / "stdout").open("wb") as output:
            started = time.perf_counter()
            process = subprocess.Popen(list(map(str, command)), stdout=output, cwd=ROOT)
            while watch_memory and process.poll() is None:
                with suppress(psutil.Error):
                    tree = [root := psutil.Process(process.pid), *root.children(recursive=True)]
                    peak = max(peak, sum(member.memory_info().rss for member in tree) / 1e6)
                time.sleep(0.05)
            status = process.wait()
            took = time.perf_counter() - started
        if status:
            raise SystemExit(f"{command} exited with {status}")
        return took, peak
