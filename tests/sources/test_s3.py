import gzip
import sys
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest

import amr
from tests.support.helpers import cli
from tests.support.services import free_port, running


@pytest.fixture(scope="module")
def s3():
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port]
    with running(command, port), pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        client = boto3.client("s3")
        client.create_bucket(Bucket="bucket")
        yield client
        client.close()


def put(s3, key, data):
    s3.put_object(Bucket="bucket", Key=key, Body=data)


def get(s3, key):
    return s3.get_object(Bucket="bucket", Key=key)["Body"].read()


def test_a_prefix_of_more_than_one_page_of_objects(s3):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: put(s3, f"many/{n:04}.txt", str(n)), range(1050)))
    put(s3, "many-more", "no")
    assert amr.run(amr.files("s3://bucket/many").lines()) == list(map(str, range(1050)))


async def test_globs_ranges_and_archives(s3):
    text = b"".join(b"line %d\n" % n for n in range(300_000))
    objects = {
        "big.txt": text,
        "a b/é.txt": b"deep",
        "z.gz": gzip.compress(b"zip"),
        "empty.txt": b"",
    }
    for key, data in objects.items():
        put(s3, f"mixed/{key}", data)
    assert await amr.files("s3://bucket/mixed/*.txt").lines() == text.decode().splitlines()
    assert await amr.files(["s3://bucket/mix*/**/?.txt", "s3://bucket/mixed/z.gz"]).lines() == [
        "deep",
        "zip",
    ]
    for missing in ("s3://bucket/nope", "s3://no-bucket/x"):
        with pytest.raises(amr.JobError, match=missing):
            await amr.files(missing)


def test_outputs_and_checkpoints(s3, tmp_path):
    amr_run = lambda line: cli(*line.split(), cwd=tmp_path)  # noqa: E731
    put(s3, "in/a", "b a b")
    put(s3, "in/_skipped", "")
    amr_run("wordcount s3://bucket/in/ -o s3://bucket/counts.csv --checkpoint c")
    assert get(s3, "counts.csv") == b"word,count\nb,2\na,1\n"
    put(s3, "in/a", "c a c")
    done = amr_run("wordcount s3://bucket/in/ --checkpoint c -v")
    assert (done.out, "1 from the checkpoint" in done.err) == ("c\t2\na\t1\n", True)
    job = "streaming -input s3://bucket/in -output s3://bucket/out -mapper cat"
    assert [amr_run(job).returncode for _ in range(2)] == [0, 5]
    assert (get(s3, "out/part-00000"), get(s3, "out/_SUCCESS")) == (b"c a c\t\n", b"")
    assert amr_run("index s3://bucket/in -o s3://bucket/index").returncode == 0
    assert "not an amr index" in amr_run("index s3://bucket/in -o s3://bucket/counts.csv").err
