"""An inverted index in a few lines of Flow. One mapper crashes, and only its document is redone."""

import os
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path

import amr

DOCUMENTS = {
    "doc1": "ワタシ ハ エリクサー チョット デキル",
    "doc2": "ワタシ ハ ルビー チョット デキル",
    "doc3": "ワタシ ハ リナックス チョット デキル",
}

with tempfile.NamedTemporaryFile() as file:
    log = Path(file.name)

    def postings(document: tuple[str, str]) -> Iterator[tuple[str, tuple[str, int]]]:
        name, text = document
        with log.open("a") as attempts:
            print(name, file=attempts)
        for position, word in enumerate(amr.words(text, tokenizer="whitespace")):
            yield word, (name, position)
        if name == "doc2" and log.read_text().count(name) == 1:
            os.kill(os.getpid(), signal.SIGKILL)

    index = amr.run(amr.items(DOCUMENTS.items()).flat_map(postings).group_by_key())

    print("チョット", index["チョット"])
    print("ルビー", index["ルビー"])
    print("attempts:", *sorted(log.read_text().split()))
