"""Inputs, made once in a cache folder. Real text comes from Debian's documentation packages."""

import functools
import gzip
import itertools
import json
import os
import random
import shutil
import subprocess
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from tests.support import plain
from tests.support.documents import response
from tests.support.services import free_port, running

CACHE = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser() / "amr-benchmarks"
PACKAGES = ["python3.11-doc", "postgresql-doc-15", "linux-doc-6.1", "debian-handbook"]


def cached(make):
    """The path of what `make(path, ...)` creates, if it has not already."""

    @functools.wraps(make)
    def get(*arguments):
        path = CACHE / "-".join([make.__name__, *(Path(str(a)).name for a in arguments)])
        if not path.exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            make(draft := path.with_name(f"draft-{os.getpid()}-{path.name}"), *arguments)
            draft.rename(path)
        return path

    return get


@cached
def docs(path):
    path.mkdir()
    subprocess.run(["apt-get", "download", "-qq", *PACKAGES], cwd=path, check=True)
    for archive in path.glob("*.deb"):
        subprocess.run(["dpkg-deb", "-x", archive, path / archive.name.split("_")[0]], check=True)
        archive.unlink()


def real_files(pattern):
    return sorted(path for path in docs().rglob(pattern) if not path.is_symlink())


@functools.cache
def pages():
    """Ten thousand, in a fixed random order. The packages hold some 8,200, so some come twice."""
    found = real_files("*.html")
    random.Random(1).shuffle(found)
    return list(itertools.islice(itertools.cycle(found), 10_000))


@cached
def page_word_counts(path):
    counts = Counter()
    for page in pages():
        counts.update(plain.words(plain.page_text(page.read_text(errors="replace"))))
    path.write_text(json.dumps(counts))


@cached
def prose(path, language):
    if language == "en":  # the sources of the Python and Linux manuals
        path.write_bytes(b"\n".join(map(Path.read_bytes, real_files("*.txt"))) + b"\n")
    else:
        texts = (plain.page_text(page.read_text()) for page in real_files(f"{language}/*.html"))
        path.write_text("\n".join(texts) + "\n")


@cached
def text(path, language, megabytes):
    """Whole copies of `prose`, so that the right counts are known."""
    data = prose(language).read_bytes()
    with path.open("wb") as file:
        file.writelines([data] * max(1, round(megabytes * 1e6 / len(data))))


@cached
def prose_word_counts(path, language):
    path.write_text(json.dumps(Counter(plain.words(prose(language).read_text()))))


def text_counts(language, file):
    copies = file.stat().st_size // prose(language).stat().st_size
    return {
        word: n * copies for word, n in json.loads(prose_word_counts(language).read_text()).items()
    }


@cached
def pieces(path, count, megabytes):
    """A folder of so many files of English."""
    path.mkdir()
    lines = (prose("en").read_bytes() * 2)[: megabytes * 10**6].splitlines(keepends=True)[:-1]
    for n in range(count):
        some = lines[len(lines) * n // count : len(lines) * (n + 1) // count]
        (path / f"{n:05}.txt").write_bytes(b"".join(some))


@cached
def gzipped(path, source):
    with source.open("rb") as file, gzip.open(path, "wb", 6) as packed:
        shutil.copyfileobj(file, packed)


@cached
def one_line(path, source):
    path.write_bytes(source.read_bytes().replace(b"\n", b" "))


@cached
def unique_words(path):
    chance = random.Random(1)
    with path.open("w") as file:
        for _ in range(400_000):
            print(*(f"w{chance.getrandbits(40):x}" for _ in range(10)), file=file)


@cached
def people(path):
    chance = random.Random(1)
    names = [f"Name{n}" for n in range(5000)]

    def person(number):
        first, last = chance.choices(names, k=2)
        address = {
            "street": f"{number % 99} {last} Rd",
            "zip": f"{number % 99999:05}",
            "state": "MN",
        }
        return {
            "name": {"first": first, "last": last},
            "gender": chance.choice(["female", "male"]),
            "birthday": f"19{number % 100:02}-03-14",
            "contact": {
                "address": address,
                "email": [f"{first}.{last}@example.com"],
                "region": "218",
            },
            "likes": chance.sample(["biking", "chess", "reading", "skiing"], number % 4),
            "memberSince": "2009-03-14",
        }

    with path.open("w") as file:
        file.writelines(json.dumps(person(n)) + "\n" for n in range(1_000_000))


@cached
def sales(path):
    chance = random.Random(1)
    with path.open("w") as file:
        print("customer,amount,week", file=file)
        for n in range(5_000_000):
            print(f"c{chance.randrange(100_000)},{chance.randrange(10**6)},{n % 52}", file=file)


@cached
def events(path):
    """Mostly unique keys, for a secondary sort."""
    chance = random.Random(1)
    with path.open("w") as file:
        for n in range(1_500_000):
            print(f"user{chance.getrandbits(20)}\t{chance.getrandbits(31)}\t{n}", file=file)


@contextmanager
def served(folder, root=None):
    """The origin of an nginx that serves the packages."""
    port, nginx = free_port(), shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    if not nginx:
        raise SystemExit("the benchmark needs nginx: apt-get install nginx-light")
    paths = (
        f"{kind}_temp_path {folder};"
        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (config := folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/nginx.pid; events {{}}"
        f"http {{ access_log off; sendfile on; tcp_nopush on; default_type text/html; {' '.join(paths)}"
        f"server {{ listen 127.0.0.1:{port}; root {root or docs()}; }} }}"
    )
    with running([nginx, "-e", "stderr", "-c", config], port):
        yield f"http://127.0.0.1:{port}"


def url_list(folder, origin, copies=1, files=None, root=None):
    paths = (page.relative_to(root or docs()) for page in files or pages())
    urls = [f"{origin}/{quote(str(path))}" for path in paths] * copies
    (path := folder / f"urls-{copies}").write_text(
        "".join(f"{u}?{n}\n" for n, u in enumerate(urls))
    )
    return path


@cached
def linked_site(path):
    """The manuals, two of them twice, as one site. Each page keeps its links, and is unique."""
    names = []
    for copy, pattern in enumerate(["*.html", "python*/**/*.html", "postgresql*/**/*.html"]):
        for page in sorted(set(real_files(pattern))):
            names.append(name := Path(str(copy)) / page.relative_to(docs()))
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(page.read_bytes() + f"<!-- {len(names)} -->".encode())
    hubs = {
        f"hub{n}.html": names[n * len(names) // 20 : (n + 1) * len(names) // 20] for n in range(20)
    }
    for hub, linked in {**hubs, "start.html": hubs}.items():
        (path / hub).write_text("".join(f'<a href="{quote(str(name))}"></a>' for name in linked))


def warc(path, files, copies):
    """An archive of saved pages, each record gzipped alone, as crawlers write them."""
    records = [response(f"http://example.com/{file.name}", file.read_bytes()) for file in files]
    path.write_bytes(b"".join(gzip.compress(record, 6) for record in records) * copies)
    return path


@cached
def sales_in_parquet(path):
    from pyarrow import csv, parquet

    parquet.write_table(csv.read_csv(sales()), path, row_group_size=122_880)
