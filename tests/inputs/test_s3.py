import gzip
import os
import sys

import boto3
import pytest

import amr
from amr.storage.s3 import upload
from tests.support.helpers import cli
from tests.support.server import reply
from tests.support.services import free_port, running


@pytest.fixture(scope="module")
def s3():
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port]
    small_pages = os.environ | {"MOTO_S3_DEFAULT_MAX_KEYS": "50"}
    with running(command, port, env=small_pages), pytest.MonkeyPatch.context() as patch:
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
    for n in range(120):
        put(s3, f"many/{n:04}.txt", str(n))
    put(s3, "many-more", "no")
    assert s3.list_objects_v2(Bucket="bucket", Prefix="many/")["IsTruncated"]
    assert amr.run(amr.files("s3://bucket/many").lines()) == list(map(str, range(120)))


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


@pytest.mark.parametrize(
    ("objects", "pattern", "found"),
    [
        (
            {"d/": "", "d/e/": "", "d/a": "1", "d/empty": "", "d/f/": "", "d/f/b": "2"},
            "d/",
            "d/a d/empty d/f/b",
        ),
        ({"run[1]/a": "1", "run1/a": "2"}, "run[1]/", "run[1]/a"),
        ({"run1/a": "2"}, "run[1]/", "run1/a"),
        ({"d": "", "d/a": "1"}, "d", "d/a"),
        ({"d": ""}, "d", "d"),
        ({"d/a.txt": "1", "d//b.log": "2", "d/e/": ""}, "d/*.txt", "d/a.txt"),
        ({"d/a": "1", "d//b": "2", "d/e/": ""}, "d", "d/a !d//b"),
    ],
)
def test_what_a_location_names(s3, objects, pattern, found):
    top = os.urandom(4).hex()
    for key, data in objects.items():
        put(s3, f"{top}/{key}", data)
    documents = amr.run(amr.files(f"s3://bucket/{top}/{pattern}"), on_error="skip")
    names = [d.location for d in documents] + [f"!{f.input}" for f in documents.report.failures]
    assert " ".join(names).replace(f"s3://bucket/{top}/", "") == found


def test_another_region_and_a_policy_for_one_prefix(s3, server, monkeypatch):
    listing = (
        "<ListBucketResult><Contents><Key>logs/a</Key><Size>2</Size><ETag>e</ETag>"
        "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents></ListBucketResult>"
    )

    def answer(handler):
        date = "Thu, 01 Jan 2026 00:00:00 GMT"
        if "/eu-west-1/" not in handler.headers["Authorization"]:
            reply(status=301, x_amz_bucket_region="eu-west-1")(handler)
        elif handler.command == "HEAD":
            reply(status=403, x_amz_bucket_region="eu-west-1")(handler)
        elif "list-type" in handler.path:
            reply(listing)(handler)
        else:
            reply("ok", 206, Content_Range="bytes 0-1/2", ETag="e", Last_Modified=date)(handler)

    for method in ("do_GET", "do_HEAD"):
        monkeypatch.setattr(server.RequestHandlerClass, method, answer, raising=False)
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.origin)
    assert amr.run(amr.files("s3://far/logs").lines()) == ["ok"]


def test_a_failed_upload_leaves_no_parts(s3, server, monkeypatch, tmp_path):
    methods = []

    def answer(handler):
        methods.append(handler.command)
        handler.rfile.read(int(handler.headers.get("Content-Length", 0)))
        started = (
            "<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>"
        )
        {"POST": reply(started), "PUT": reply(status=403), "DELETE": reply()}[handler.command](
            handler
        )

    for method in ("do_POST", "do_PUT", "do_DELETE"):
        monkeypatch.setattr(server.RequestHandlerClass, method, answer, raising=False)
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.origin)
    (tmp_path / "large").write_bytes(bytes(20 << 20))
    with pytest.raises(OSError, match="S3 request failed"):
        upload(tmp_path / "large", "s3://bucket/large")
    assert "DELETE" in methods
