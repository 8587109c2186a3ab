"""Word count, by each peer. All print every word with its count, most common first.

Their words are those of a regular expression, which is less work than amr's Unicode words.
"""

import os
import re
import sys
from collections import Counter

CORES = len(os.sched_getaffinity(0))
WORD = re.compile(r"\w+")


def show(rows):
    sys.stdout.write("".join([f"{word}\t{count}\n" for word, count in rows]))


def read_urls(path):
    with open(path) as file:
        return file.read().split()


def count_pages(pages):
    from selectolax.lexbor import LexborHTMLParser

    counts = Counter()
    for page in pages:
        tree = LexborHTMLParser(page)
        tree.strip_tags(["script", "style"])
        counts.update(WORD.findall(tree.root.text(separator=" ").lower()))
    return counts


def count_with_turbohtml(pages):
    import turbohtml

    counts = Counter()
    for page in pages:
        root = turbohtml.parse(page, scripting=True, positions=False).root.remove("script,style")
        counts.update(WORD.findall(" ".join(root.strings).lower()))
    return counts


def add_up(counters):
    total = Counter()
    for counts in counters:
        total.update(counts)
    return total


async def fetch_all(urls, on_page, connections):
    import asyncio

    import aiohttp

    async def lane(session, queue):
        for url in queue:
            async with session.get(url) as response:
                on_page(await response.read())

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        queue = iter(urls)
        await asyncio.gather(*(lane(session, queue) for _ in range(connections)))


def turbohtml_script(path):
    tuned_script(path, count=count_with_turbohtml)


def count_main_text(pages):
    import trafilatura

    texts = (trafilatura.extract(page, fast=True, include_comments=False) or "" for page in pages)
    return Counter(WORD.findall(" ".join(texts).lower()))


def trafilatura_script(path):
    tuned_script(path, count=count_main_text)


def count_with_resiliparse(pages):
    from resiliparse.extract.html2text import extract_plain_text
    from resiliparse.parse.encoding import bytes_to_str, detect_encoding

    texts = (extract_plain_text(bytes_to_str(page, detect_encoding(page))) for page in pages)
    return Counter(WORD.findall(" ".join(texts).lower()))


def warc_script(path):
    import itertools
    import multiprocessing

    from fastwarc.warc import ArchiveIterator, WarcRecordType

    with multiprocessing.Pool(CORES) as pool, open(path, "rb") as file:
        pages = (r.reader.read() for r in ArchiveIterator(file, WarcRecordType.response))
        batches = iter(lambda: list(itertools.islice(pages, 50)), [])
        show(add_up(pool.imap_unordered(count_with_resiliparse, batches)).most_common())


def tuned_script(path, connections=20, count=count_pages):
    import multiprocessing

    with multiprocessing.Pool(CORES) as pool:
        import uvloop

        batch, size, results, total = [], 0, [], Counter()

        def on_page(page):
            batch.append(page)
            nonlocal size
            if (size := size + len(page)) >= 8 << 20:
                size = 0
                results.append(pool.apply_async(count, [batch.copy()], callback=total.update))
                batch.clear()

        uvloop.run(fetch_all(read_urls(path), on_page, int(connections)))
        results.append(pool.apply_async(count, [batch], callback=total.update))
        for result in results:
            result.wait()
    show(total.most_common())


def bare_aiohttp(url):
    import asyncio

    pages = []
    asyncio.run(fetch_all([url], pages.append, 1))
    show(count_pages(pages).most_common())


def fetch_and_count(urls):
    import uvloop

    pages = []
    uvloop.run(fetch_all(urls, pages.append, 10))
    return count_pages(pages)


def on_dask(bag, per_partition, cluster):
    if cluster:
        from distributed import Client

        cluster = Client(cluster)
    show(bag.reduction(per_partition, add_up).compute().most_common())


def dask_pages(path, cluster=None):
    import dask.bag

    on_dask(
        dask.bag.from_sequence(read_urls(path), npartitions=8 * CORES), fetch_and_count, cluster
    )


def scrapy_site(start):
    """Scrapy's own LinkExtractor takes several times as long as this."""
    from urllib.parse import urljoin

    from selectolax.lexbor import LexborHTMLParser

    origin, seen, resolved = start.rpartition("/")[0], {start}, set()

    def new_links(response):
        folder = response.url.rpartition("/")[0]
        for link in LexborHTMLParser(response.body).css("a[href]"):
            if (href := (link.attrs["href"] or "").partition("#")[0]) and (
                folder,
                href,
            ) not in resolved:
                resolved.add((folder, href))
                if (
                    (url := urljoin(response.url, href)).startswith(origin)
                    and url not in seen
                    and url[-4:] != ".txt"
                ):
                    seen.add(url)
                    yield url

    scrapy_pages(None, [start], new_links)


def scrapy_pages(path, starts=None, links=None):
    import scrapy.crawler

    counts = Counter()

    class Words(scrapy.Spider):
        name = "words"
        start_urls = starts or read_urls(path)

        def parse(self, response):
            counts.update(count_pages([response.body]))
            yield from map(scrapy.Request, links(response) if links else ())

    settings = {"LOG_ENABLED": False, "COOKIES_ENABLED": False, "TELNETCONSOLE_ENABLED": False}
    settings |= {
        "CONCURRENT_REQUESTS": 32,
        "CONCURRENT_REQUESTS_PER_DOMAIN": 32,
        "DOWNLOAD_DELAY": 0,
    }
    process = scrapy.crawler.CrawlerProcess(settings | {"ROBOTSTXT_OBEY": False})
    process.crawl(Words)
    process.start()
    show(counts.most_common())


def count_lines(lines):
    return Counter(WORD.findall("".join(lines).lower()))


def dask_text(path, cluster=None):
    import dask.bag

    on_dask(dask.bag.read_text(path, blocksize="16MiB"), count_lines, cluster)


def polars_text(path, pattern=r"\w+", keep_case=""):
    import polars as pl

    line = pl.col("line") if keep_case else pl.col("line").str.to_lowercase()
    lines = pl.scan_lines(f"{path}/*" if os.path.isdir(path) else path, name="line")
    words = lines.select(word=line.str.extract_all(pattern)).explode("word").drop_nulls()
    counts = words.group_by("word").len().sort("len", descending=True).collect(engine="streaming")
    counts.write_csv(sys.stdout.buffer, separator="\t", include_header=False)


def duckdb_text(path):
    import duckdb

    lines = f"read_csv('{path}', columns={{'line': 'TEXT'}}, delim=chr(1), quote='', auto_detect=false, strict_mode=false)"
    words = rf"SELECT unnest(regexp_extract_all(lower(line), '[\pL\pN_]+')) word FROM {lines}"
    show(
        duckdb.sql(
            f"SELECT word, count(*) n FROM ({words}) GROUP BY word ORDER BY n DESC"
        ).fetchall()
    )


def count_bigrams(path):
    with open(path) as file:
        counts = Counter()
        for paragraph in file.read().lower().split("\n\n"):
            words = WORD.findall(paragraph)
            counts.update(map(" ".join, zip(words, words[1:], strict=False)))  # noqa: RUF007
    return counts


def pool_bigrams(folder):
    import multiprocessing

    with multiprocessing.Pool(CORES) as pool:
        paths = [entry.path for entry in os.scandir(folder)]
        show(add_up(pool.imap_unordered(count_bigrams, paths)).most_common())


def fugashi_nouns(path):
    import fugashi
    import ipadic

    tagger, counts = fugashi.GenericTagger(ipadic.MECAB_ARGS), Counter()
    with open(path) as lines:
        for line in lines:
            nouns = (word for word in tagger(line) if word.feature_raw.startswith("名詞"))
            counts.update(word.surface.lower() for word in nouns)
    show(counts.most_common())


def amr_pages(path):
    import amr

    show(amr.run(amr.urls(read_urls(path)).words().frequencies(), allow_private=True).items())


def amr_text(path):
    import amr

    show(amr.run(amr.files(path).words().frequencies()).items())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
