"""Scores `main=True`: python -m tests.benchmarks.main_text PAGES LABELS.json

The labels give, for each page's file name, snippets that its main text holds (`with`) and does not
hold (`without`), as in trafilatura's evaluation set.
"""

import json
import sys
from pathlib import Path

import amr


def squeezed(text):
    return "".join(text.split())


def main(folder, labels_path):
    labels = json.loads(Path(labels_path).read_text())
    kept = lost = noise = 0
    for page in amr.run(amr.files(folder, main=True)):
        text, label = squeezed(page.text), labels[Path(page.location).name]
        found = sum(squeezed(snippet) in text for snippet in label["with"])
        kept, lost = kept + found, lost + len(label["with"]) - found
        noise += sum(squeezed(snippet) in text for snippet in label["without"])
    print(f"F {2 * kept / (2 * kept + lost + noise):.3f}, recall {kept / (kept + lost):.3f}")


main(*sys.argv[1:])
