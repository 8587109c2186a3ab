"""The benchmark: python -m tests.benchmarks [SECTION...]. It needs Debian, nginx and `.[bench]`."""

import argparse
import compileall
import json
import os
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from w3lib.encoding import html_to_unicode

from tests.benchmarks import corpora
from tests.benchmarks.racing import Bench
from tests.support import plain
from tests.support.helpers import ROOT, wait_until
from tests.support.services import dask_cluster, running

AMR = [sys.executable, "-m", "amr"]
WORDS, RECORDS, INDEXES, GAUGES, SERVICES = (
    [sys.executable, "-m", f"tests.benchmarks.programs.{name}"]
    for name in ("words", "records", "indexes", "gauges", "services")
)


def counts_are(expected):
    def check(output, _):
        rows = (line.rpartition("\t") for line in output.split("\n")[:-1])
        return {word: int(count) for word, _, count in rows} == expected

    return check


def same(ours, theirs):
    return ours == theirs


def page_counts(copies=1):
    counts = json.loads(corpora.page_word_counts().read_text())
    return counts_are({word: count * copies for word, count in counts.items()})


def page_rivals(urls):
    return {
        "amr": [*AMR, "wordcount", "-i", urls],
        "amr, library": [*WORDS, "amr_pages", urls],
        "pool script, turbohtml": [*WORDS, "turbohtml_script", urls],
        "pool script, lexbor": [*WORDS, "tuned_script", urls],
        "dask.bag": [*WORDS, "dask_pages", urls],
    }


def web(bench):
    """Saved pages from the open web, each fetched as often as makes some 350 MB."""
    if not bench.saved_pages:
        bench.note("no open-web pages: pass --pages FOLDER")
        return
    files = sorted(path for path in bench.saved_pages.rglob("*") if path.is_file())
    size = sum(path.stat().st_size for path in files)
    copies, counts = max(1, round(350e6 / size)), Counter()
    for path in files:
        counts.update(
            plain.words(plain.page_text(html_to_unicode(None, path.read_bytes())[1])) * copies
        )
    with corpora.served(bench.folder, bench.saved_pages) as origin:
        urls = corpora.url_list(bench.folder, origin, copies, files, bench.saved_pages)
        work = f"{len(files) * copies:,} open-web pages, {size * copies / 1e6:.0f} MB"
        bench.race(work, page_rivals(urls), counts_are(counts))
        rivals = {
            "amr": [*AMR, "wordcount", "-i", urls, "--main"],
            "trafilatura, fast, in a pool": [*WORDS, "trafilatura_script", urls],
        }
        bench.race("their main text", rivals)
    archive = corpora.warc(bench.folder / "pages.warc.gz", files, copies)
    rivals = {
        "amr": [*AMR, "wordcount", archive],
        "fastwarc and resiliparse in a pool": [*WORDS, "warc_script", archive],
    }
    bench.race("the same pages in one WARC file", rivals, counts_are(counts))


def crawl(bench):
    """Links to the pages' sources, which the site lacks, are not followed."""
    files = sorted((site := corpora.linked_site()).rglob("*.html"))
    with corpora.served(bench.folder, site) as origin:
        start, urls = f"{origin}/start.html", corpora.url_list(bench.folder, origin, 1, files, site)
        rivals = {
            "amr": [*AMR, "wordcount", "-q", "--crawl", start, "--exclude", "*.txt"],
            "Scrapy": [*WORDS, "scrapy_site", start],
            "amr, from a list": [*AMR, "wordcount", "-i", urls],
        }
        bench.race(f"a crawl of {len(files):,} linked pages", rivals, same)


def pages(bench):
    with corpora.served(bench.folder) as origin:
        urls = corpora.url_list(bench.folder, origin)
        rivals = page_rivals(urls) | {"Scrapy": [*WORDS, "scrapy_pages", urls]}
        megabytes = sum(page.stat().st_size for page in corpora.pages()) / 1e6
        bench.race(f"10,000 documentation pages, {megabytes:.0f} MB", rivals, page_counts())


def small(bench):
    with corpora.served(bench.folder, ROOT / "examples/pages") as origin:
        url = f"{origin}/asyncio.html"
        words = plain.words(plain.page_text((ROOT / "examples/pages/asyncio.html").read_text()))
        rivals = {"amr": [*AMR, "wordcount", url], "bare aiohttp": [*WORDS, "bare_aiohttp", url]}
        bench.race("one small page", rivals, counts_are(Counter(words)))


def text(bench):
    file = corpora.text("en", 400)
    rivals = {
        "amr": [*AMR, "wordcount", file],
        "amr, library": [*WORDS, "amr_text", file],
        "Polars": [*WORDS, "polars_text", file],
        "DuckDB": [*WORDS, "duckdb_text", file],
        "dask.bag": [*WORDS, "dask_text", file],
    }
    bench.race(
        f"{file.stat().st_size / 1e6:.0f} MB of text",
        rivals,
        counts_are(corpora.text_counts("en", file)),
    )


def scale(bench):
    file = corpora.text("en", 400)
    tenfold = {word: 10 * count for word, count in corpora.text_counts("en", file).items()}
    bench.race(
        "ten times the text", {"amr": [*AMR, "wordcount", *[file] * 10]}, counts_are(tenfold)
    )
    with corpora.served(bench.folder) as origin:
        urls = corpora.url_list(bench.folder, origin, 10)
        bench.race(
            "100,000 documentation pages", {"amr": [*AMR, "wordcount", "-i", urls]}, page_counts(10)
        )


def variety(bench):
    english = corpora.text("en", 100)
    right = counts_are(corpora.text_counts("en", english))
    (stop := bench.folder / "stop").write_text("the\nof\nand\n")

    def against_polars(work, path, options=(), theirs=(), check=None):
        ours = [*AMR, "wordcount", path, *options]
        bench.race(work, {"amr": ours, "Polars": [*WORDS, "polars_text", path, *theirs]}, check)

    against_polars("106 MB, gzipped", corpora.gzipped(english), check=right)
    against_polars("106 MB in one line", corpora.one_line(english), check=right)
    against_polars("106 MB, --keep-case", english, ["--keep-case"], [r"\w+", "keep"])
    against_polars(
        "106 MB, --stopwords --min-length",
        english,
        ["--stopwords", stop, "--min-length", 3],
        [r"\w{3,}"],
    )
    against_polars(
        "106 MB, --tokenizer whitespace", english, ["--tokenizer", "whitespace"], [r"\S+"]
    )
    for output in ("csv", "jsonl"):
        against_polars(f"106 MB, --format {output}", english, ["--format", output])
    against_polars("50,000 tiny files", corpora.pieces(50_000, 20))
    against_polars("4 million unique words", corpora.unique_words())
    for language, name in ("ru-RU", "Russian"), ("ja-JP", "Japanese"):
        file = corpora.text(language, 100)
        against_polars(
            f"100 MB of {name}", file, check=counts_are(corpora.text_counts(language, file))
        )
    folder = corpora.pieces(8, 40)
    rivals = {
        "amr": [*AMR, "wordcount", "--ngram", 2, folder],
        "Pool": [*WORDS, "pool_bigrams", folder],
    }
    bench.race("40 MB, --ngram 2", rivals)
    with running([*GAUGES, "slow_hosts", urls := bench.folder / "slow"], cwd=ROOT):
        wait_until(lambda: urls.exists() and urls.stat().st_size)
        rivals = {
            "amr": [*AMR, "wordcount", "-i", urls],
            "pool script, lexbor": [*WORDS, "tuned_script", urls, 100],
        }
        bench.race(
            "200 hosts of 100 ms, 100 at a time",
            rivals,
            counts_are({"some": 10**6, "words": 10**6}),
        )


def records(bench):
    people, sales = corpora.people(), corpora.sales()
    size = f"{people.stat().st_size / 1e6:.0f} MB of JSON Lines"
    names = {"amr": "amr_names", "amr, with type=": "amr_typed_names"}
    names |= {"Pool + orjson": "pool_names", "dask.bag": "dask_names"}
    bench.race(f"{size}, a lambda", {n: [*RECORDS, f, people] for n, f in names.items()}, same)
    rivals = {"amr": [*AMR, "count", "--key", "name.first", people]}
    rivals |= {name: [*RECORDS, f"{name.lower()}_names", people] for name in ("Polars", "DuckDB")}
    bench.race(f"{size}, amr count", rivals, same)
    ours = [*AMR, "count", "--key", "customer", "--sum", "amount", sales]
    bench.race(
        "5 million CSV rows, amr count --sum",
        {"amr": ours, "DuckDB": [*RECORDS, "duckdb_sales", sales]},
        same,
    )


def coroutines(bench):
    rivals = {name: [*RECORDS, "coroutines", name] for name in ("amr", "streamable", "gather")}
    bench.race("300,000 coroutines of 1 ms", rivals, same)


def services(bench):
    bench.gauge([*SERVICES, "limited"])
    plain = [*SERVICES, "stored", bench.folder / "out.jsonl"]
    rivals = {
        "amr, no checkpoint": plain,
        "amr, storing them": [*plain, bench.folder / "new"],
        "amr, resuming": [*plain, bench.folder / "full"],
    }
    bench.run(rivals["amr, resuming"])
    bench.race("a million calls", rivals, same, lambda: shutil.rmtree(bench.folder / "new", True))


def windows(bench):
    rivals = {name: [*SERVICES, f"{name.lower()}_windows"] for name in ("amr", "Bytewax")}
    bench.race("a million events in 100 windows", rivals, same)
    bench.gauge([*SERVICES, "live_windows"])
    bench.gauge([*SERVICES, "endless"])


def parquet(bench):
    file = corpora.sales_in_parquet()
    rivals = {"amr": [*RECORDS, "amr_parquet", file], "dask.bag": [*RECORDS, "dask_parquet", file]}
    bench.race("5 million Parquet rows, a lambda", rivals, same)


def operators(bench):
    for name in (
        "reduce_by_key",
        "fold_by_key",
        "group_by_key",
        "join",
        "sort",
        "distinct",
        "top",
        "csv",
    ):
        ours, theirs = (
            [*RECORDS, f"{who}_keyed", name, corpora.sales()] for who in ("amr", "dask")
        )
        bench.race(f"{name}, 5 million records", {"amr": ours, "dask.bag": theirs}, same)


def spill(bench):
    rivals = {"amr": [*RECORDS, "amr_many_keys"], "dask.bag": [*RECORDS, "dask_many_keys"]}
    bench.race("10 million keys in 256 MiB", rivals, same)


def embedding(bench):
    bench.gauge([*GAUGES, "embedding", corpora.text("en", 400)])


def shares(bench):
    if not (saved := bench.saved_pages):
        bench.note("no open-web pages: pass --pages FOLDER")
        return
    for name in "ab":
        (bench.folder / name).mkdir()
    with (
        corpora.served(bench.folder / "a", saved) as web_origin,
        corpora.served(bench.folder / "b", corpora.linked_site()) as site,
        corpora.served(bench.folder) as origin,
    ):
        urls = corpora.url_list(bench.folder, web_origin, 15, sorted(saved.iterdir()), saved)
        pages = urls, corpora.url_list(bench.folder, origin), f"{site}/start.html"
        files = corpora.text("en", 400), corpora.people(), corpora.sales()
        bench.gauge([*GAUGES, "shares", *pages, *files])


def soak(bench):
    bench.gauge([*GAUGES, "soak"])


def index(bench):
    folder, ours, theirs = corpora.pieces(2000, 40), bench.folder / "amr", bench.folder / "fts5"
    rivals = {
        "amr": [*AMR, "index", folder, "-o", ours],
        "dask.bag": [*INDEXES, "dask_bag", folder, bench.folder / "pickle"],
        "SQLite FTS5": [*INDEXES, "fts5", folder, theirs],
    }
    bench.race("index of 2,000 files, 40 MB", rivals, before=lambda: theirs.unlink(missing_ok=True))
    bench.note(
        f"index size: {ours.stat().st_size / 1e6:.1f} MB; FTS5: {theirs.stat().st_size / 1e6:.1f} MB"
    )
    folder = corpora.pieces(10_000, 100)
    rivals = {
        "amr": [*AMR, "index", folder, "-o", ours],
        "SQLite FTS5": [*INDEXES, "fts5", folder, theirs],
    }
    bench.race(
        "index of 10,000 files, 100 MB", rivals, before=lambda: theirs.unlink(missing_ok=True)
    )
    bench.gauge([*GAUGES, "queries", ours, theirs, folder])
    bench.race("index of ten times that", {"amr": [*AMR, "index", *[folder] * 10, "-o", ours]})
    for language in ("ja-JP", "zh-CN"):
        bench.gauge([*GAUGES, "recall", next(corpora.docs().rglob(language)), ours])
    file = corpora.text("ja-JP", 20)
    rivals = {
        "amr": [*AMR, "wordcount", "--nouns", file],
        "fugashi": [*WORDS, "fugashi_nouns", file],
    }
    bench.race("--nouns, 20 MB", rivals)


def streaming(bench):
    out = bench.folder / "out"

    def race(work, flags, pipeline):
        def check(_, theirs):
            ours = "".join(path.read_text(errors="replace") for path in kept.glob("part-*"))
            return sorted(ours.split("\n")) == sorted(theirs.split("\n"))

        def keep_the_output():
            if out.exists():
                shutil.rmtree(kept, ignore_errors=True)
                out.rename(kept)

        kept = bench.folder / "kept"
        rivals = {
            "amr": [*AMR, "streaming", *flags, "-output", out],
            "pipeline": ["sh", "-c", pipeline],
        }
        bench.race(work, rivals, check, keep_the_output)

    os.environ["LC_ALL"] = "C"
    (two_lines := bench.folder / "two").write_text("a b\nb c\n")
    mapper = """awk '{ for (i = 1; i <= NF; i++) print $i "\\t1" }'"""
    reducer = """awk -F '\\t' '$1 "" != k { if (n) print k "\\t" n; k = $1 ""; n = 0 } { n += $2 } END { if (n) print k "\\t" n }'"""
    for work, path, files in [
        ("awk word count, 40 MB", folder := corpora.pieces(8, 40), f"{folder}/*"),
        ("a two-line job", two_lines, two_lines),
    ]:
        flags = ["-input", path, "-mapper", mapper, "-reducer", reducer, "-numReduceTasks", 2]
        race(work, flags, f"{mapper} {files} | sort | {reducer}")
    library = "org.apache.hadoop.mapred.lib."
    flags = ["-Dstream.num.map.output.key.fields=2", "-Dmapred.text.key.partitioner.options=-k1,1"]
    flags += [f"-Dmapred.output.key.comparator.class={library}KeyFieldBasedComparator"]
    flags += ["-Dmapred.text.key.comparator.options=-k1,1 -k2,2n", "-input", corpora.events()]
    flags += ["-partitioner", f"{library}KeyFieldBasedPartitioner", "-numReduceTasks", 2]
    first = "awk '$1 != k { print; k = $1 }'"
    pipeline = f"cat {corpora.events()} | sort -s -t '\t' -k1,1 -k2,2n | {first}"
    race(
        "secondary sort, 1.5 million records",
        [*flags, "-mapper", "cat", "-reducer", first],
        pipeline,
    )
    del os.environ["LC_ALL"]


def cluster(bench):
    with corpora.served(bench.folder) as origin, dask_cluster() as (address, _):
        urls, file = corpora.url_list(bench.folder, origin), corpora.text("en", 400)
        count = [*AMR, "wordcount", "--cluster", address]
        rivals = {"amr": [*count, "-i", urls], "dask.bag": [*WORDS, "dask_pages", urls, address]}
        bench.race("pages, on a cluster", rivals, page_counts())
        rivals = {"amr": [*count, file], "dask.bag": [*WORDS, "dask_text", file, address]}
        bench.race("text, on a cluster", rivals, counts_are(corpora.text_counts("en", file)))
        bench.gauge([*GAUGES, "through_the_caller", address, urls])
        bench.gauge([*GAUGES, "cost_of_a_batch", address])


def checkpoints(bench):
    def change_one_in_a_hundred():  # nginx takes its ETag from the modification time
        for page in corpora.pages()[:8000:100]:
            os.utime(page, (0, page.stat().st_mtime + 1))
        shutil.rmtree(bench.folder / "new", ignore_errors=True)

    with corpora.served(bench.folder) as origin:
        fresh = [*AMR, "wordcount", "-i", corpora.url_list(bench.folder, origin)]
        rivals = {
            "amr, rerun": [*fresh, "--checkpoint", bench.folder / "kept-between-runs"],
            "amr, no checkpoint": fresh,
            "amr, first run": [*fresh, "--checkpoint", bench.folder / "new"],
        }
        bench.run(rivals["amr, rerun"])
        bench.race("10,000 pages, 1% changed", rivals, page_counts(), change_one_in_a_hundred)


SECTIONS = [web, pages, crawl, small, text, scale, variety, records, coroutines, operators, spill]
SECTIONS += [services, windows, parquet, embedding, shares, soak, index, streaming, cluster]
SECTIONS += [checkpoints]


def main():
    names = [section.__name__ for section in SECTIONS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=" ".join(names))
    parser.add_argument("--rounds", type=int, default=3, help="timed runs, after one to warm up")
    parser.add_argument("--pages", type=Path, metavar="FOLDER", help="saved pages, for `web`")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(names):
        parser.error(f"no such section: {', '.join(unknown)}")
    compileall.compile_dir(ROOT / "amr", quiet=1)
    print("| Work | Who | Seconds | Times amr's | Peak MB |\n|---|---|--:|--:|--:|")
    for section in SECTIONS:
        if section.__name__ in (arguments.sections or names):
            with tempfile.TemporaryDirectory() as folder:
                section(
                    Bench(
                        Path(folder),
                        arguments.rounds,
                        arguments.pages and arguments.pages.absolute(),
                    )
                )


main()
