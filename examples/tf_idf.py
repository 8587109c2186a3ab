"""Each document's most telling words, by TF-IDF: several stages and a join.

python examples/tf_idf.py [FOLDER]
"""

import asyncio
import math
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import amr


def term_frequencies(document: amr.Document) -> Iterator[tuple[str, tuple[str, float]]]:
    counts = Counter(amr.words(document.text, min_length=2))
    total = counts.total()
    for word, count in counts.items():
        yield word, (document.location, count / total)


async def main(folder: str | Path) -> None:
    terms = amr.files(folder).flat_map(term_frequencies)
    spread = terms.map(lambda term: term[0]).frequencies()
    documents = len(await terms.map(lambda term: term[1][0]).distinct())

    def score(
        row: tuple[str, tuple[tuple[str, float], int]],
    ) -> tuple[str, list[tuple[float, str]]]:
        word, ((location, frequency), found_in) = row
        return location, [(frequency * math.log(documents / found_in), word)]

    best = await terms.join(spread).map(score).reduce_by_key(lambda a, b: sorted(a + b)[-3:])
    for location, scored in sorted(best.items()):
        print(f"{Path(location).name}:", *(word for _, word in reversed(scored)))


asyncio.run(main(sys.argv[1] if sys.argv[1:] else Path(__file__).with_name("pages")))
