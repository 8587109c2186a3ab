"""Requests to S3, through obstore, which retries them itself. Everything here blocks.

botocore does the two things that obstore cannot: it finds a bucket's region, and it lists keys
that are not valid paths, such as `a//b`.
"""

from __future__ import annotations

import errno
import functools
import os
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta
from functools import partial
from itertools import compress
from typing import Any, NamedTuple, TypeVar

from amr.errors import missing_extra

try:
    from obstore.exceptions import InvalidPathError, PermissionDeniedError
    from obstore.store import S3Store
except ImportError:
    raise missing_extra("s3://", "s3") from None

T = TypeVar("T")

_MAYBE_WRONG_REGION = re.compile(
    r"(?i)redirect|region|AuthorizationHeaderMalformed|400 Bad Request"
)
_regions: dict[tuple[str | None, str], str] = {}


class Listed(NamedTuple):
    """One object in a listing."""

    key: str
    size: int
    etag: str


def split(location: str) -> tuple[str, str]:
    """The bucket and the key."""
    bucket, _, key = location.removeprefix("s3://").partition("/")
    return bucket, key.strip("/")


def request(location: str, send: Callable[[S3Store, str], T]) -> T:
    """Call `send` with the store and the key. obstore's errors run to pages, so only their gist
    is kept, as an `OSError`."""
    bucket, key = split(location)
    variables = tuple((k, v) for k, v in os.environ.items() if k.startswith("AWS_"))
    while True:
        region = _regions.get((_endpoint(), bucket))
        try:
            return send(_store(bucket, region, variables), key)
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, "no such bucket or object", location) from None
        except Exception as error:
            text = str(error).split("\n\nDebug source")[0]
            if region or not _MAYBE_WRONG_REGION.search(text) or not _learn_region(bucket):
                raise _explained(type(error).__name__, text, region, location) from None


def listing(bucket: str, prefix: str) -> list[Listed]:
    """Every object below a prefix, without the empty ones that only mark folders."""

    def send(store: S3Store, key: str) -> list[Listed]:
        try:
            pages = store.list(key or None, chunk_size=1000)
            found = [Listed(o["path"], o["size"], o["e_tag"] or "") for page in pages for o in page]
        except InvalidPathError:
            return _listing_by_botocore(bucket, key)
        # obstore drops a marker's last slash, so only asking for the key tells what it is.
        empty = [listed.key for listed in found if not listed.size]
        with ThreadPoolExecutor(16) as threads:
            markers = set(compress(empty, threads.map(partial(_is_marker, store), empty)))
        return list({f.key: f for f in found if f.size or f.key not in markers}.values())

    return request(f"s3://{bucket}/{prefix}", send)


def _is_marker(store: S3Store, key: str) -> bool:
    try:
        return store.head(key)["size"] > 0  # then the empty one is the marker `key/`
    except (FileNotFoundError, PermissionDeniedError):  # under a policy for one prefix
        return True


def _listing_by_botocore(bucket: str, prefix: str) -> list[Listed]:
    with closing(_botocore(bucket)) as client:
        pages = client.get_paginator("list_objects_v2").paginate(
            Bucket=bucket, Prefix=prefix and prefix + "/"
        )
        objects = [found for page in pages for found in page.get("Contents", ())]
    return [
        Listed(o["Key"], o["Size"], o["ETag"]) for o in objects if o["Key"][-1] != "/" or o["Size"]
    ]


def _learn_region(bucket: str) -> bool:
    with closing(_botocore(bucket)) as client:
        try:
            answer = client.head_bucket(Bucket=bucket)
        except Exception as error:  # a refusal names the region too
            answer = getattr(error, "response", None) or {}
    headers = answer.get("ResponseMetadata", {}).get("HTTPHeaders", {})
    if region := headers.get("x-amz-bucket-region"):
        _regions[_endpoint(), bucket] = region
    return bool(region)


def _explained(kind: str, text: str, region: str | None, location: str) -> OSError:
    code = re.search(r"<Code>(\w+)</Code>", text)
    gist = code[1] if code else " ".join(text.split())[:300]
    if "Precondition" in kind:
        gist = "the object changed while it was being read"
    elif region and _MAYBE_WRONG_REGION.search(text):
        gist = f"the bucket is in {region}, which this endpoint does not serve"
    number = errno.EACCES if "PermissionDenied" in kind or "403 Forbidden" in text else errno.EIO
    return OSError(number, f"S3 request failed ({gist})", location)


def _endpoint() -> str | None:
    names = "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"
    return next(filter(None, map(os.environ.get, names)), None)


@functools.lru_cache(16)
def _store(bucket: str, region: str | None, variables: object) -> S3Store:
    """A bucket's client. `variables` are the environment's, so a change in them makes a new one."""
    endpoint = _endpoint()
    config: Any = {k: v for k, v in (("endpoint", endpoint), ("region", region)) if v}
    return S3Store(
        bucket,
        config=config,
        client_options={
            "allow_http": bool(endpoint and endpoint.startswith("http://")),
            "timeout": timedelta(minutes=10),  # for one part or range, on a slow line
        },
        retry_config={"max_retries": 4, "retry_timeout": timedelta(seconds=60)},
    )


def _botocore(bucket: str) -> Any:
    import botocore.session

    region = _regions.get((_endpoint(), bucket)) or os.environ.get("AWS_REGION")
    return botocore.session.get_session().create_client("s3", region, endpoint_url=_endpoint())
