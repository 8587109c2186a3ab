"""Word count in the classic style: map each page to counts, and fold them with one function.

python examples/url_word_count.py URL...
"""

import sys
from collections import Counter

import amr


def count_page(page: amr.Document) -> dict[str, int]:
    return Counter(amr.words(page.text))


def add(left: dict[str, int], right: dict[str, int]) -> dict[str, int]:
    return Counter(left) + Counter(right)


urls = sys.argv[1:] or sys.exit(__doc__)
# These URLs are your own. Leave out allow_private for URLs that come from strangers.
counts = amr.run(amr.urls(urls).map(count_page).reduce(add), allow_private=True)

top = Counter(counts).most_common(10)
for word, count in top:
    print(f"{count:7,} {'█' * round(40 * count / top[0][1]):40} {word}")
