"""Draws docs/performance.png from the tables in docs/performance.md."""

import re

from matplotlib.figure import Figure

from tests.support.helpers import ROOT

ratios, work = {}, ""
for line in (ROOT / "docs/performance.md").read_text().splitlines():
    if row := re.fullmatch(r"\| (.*?) ?\| (.+) \| [\d.]+ \| ([\d.]+) \| [\d,]+ \|", line):
        work = row[1] or work
        if not row[2].startswith("amr") and work != "a two-line job":
            ratios[work] = min(ratios.get(work, (99, "")), (float(row[3]), row[2]))

rows = sorted(ratios.items(), key=lambda item: item[1])
values = [ratio for _, (ratio, _) in rows]
figure = Figure(figsize=(9, 0.26 * len(rows) + 1), layout="constrained")
axes = figure.subplots()
labels = [f"{work} ({peer})" for work, (_, peer) in rows]
colours = ["#0e7490" if value >= 1 else "#c2410c" for value in values]
axes.bar_label(axes.barh(labels, values, color=colours), fmt="%.2f", padding=3, fontsize=8)
axes.axvline(1, color="black", linewidth=0.8)
axes.set_xlabel("Fastest peer's time ÷ amr's")
axes.margins(x=0.08, y=0.01)
axes.tick_params(labelsize=8)
axes.spines[["top", "right"]].set_visible(False)
figure.savefig(ROOT / "docs/performance.png", dpi=100)
