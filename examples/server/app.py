"""Paste URLs, and watch their top words grow.

pip install fastapi uvicorn
uvicorn --app-dir examples/server app:app

Visitors cannot reach private addresses. Set ALLOW_PRIVATE=1 to try it on your own machine's pages.
"""

import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import FileResponse, StreamingResponse

import amr

MOST_PAGES = 100
MOST_BYTES = 200_000
MOST_JOBS = int(os.environ.get("MOST_JOBS", "8"))
STOPWORDS = amr.stopwords("en", "ja")
PLAIN_WORDS = {
    "not a public address": "this address is private, so it cannot be read from here",
    "not an http(s) URL": "not a web address; it should start with https://",
    "robots.txt": "the site does not allow crawling here",
    "larger than": "too large",
    "HTTP 429": "rate limited; try again later",
}

jobs: dict[str, amr.Job] = {}  # by visitor, who has one at a time


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with amr.Runtime(allow_private=os.environ.get("ALLOW_PRIVATE") == "1") as runtime:
        app.state.runtime = runtime
        yield


app = FastAPI(lifespan=lifespan)


async def top_words(request: Request, crawl: bool = False, main: bool = False) -> amr.Flow:
    body = b""
    async for piece in request.stream():
        if len(body := body + piece) > MOST_BYTES:
            raise HTTPException(413, "That is too much text.")
    urls = [line.strip() for line in body.decode(errors="replace").splitlines() if line.strip()]
    if not 0 < len(urls) <= MOST_PAGES:
        raise HTTPException(422, f"Paste between 1 and {MOST_PAGES} URLs.")
    options = {"main": main, "max_bytes": "5MiB"}
    pages = amr.crawl(urls, max_pages=MOST_PAGES, **options) if crawl else amr.urls(urls, **options)
    return pages.words(stopwords=STOPWORDS).frequencies().top(15)


async def counting(
    flow: Annotated[amr.Flow, Depends(top_words)], visitor: str = ""
) -> AsyncIterator[amr.Job]:
    """It lasts as long as the response, so a disconnect cancels the job."""
    visitor = visitor or os.urandom(16).hex()
    if visitor in jobs:
        jobs[visitor].stop()
    elif len(jobs) >= MOST_JOBS:
        raise HTTPException(429, "The server is busy. Try again in a moment.")
    job = jobs[visitor] = app.state.runtime.submit(flow, on_error="skip", retries=1, deadline=60)
    try:
        yield job
    finally:
        job.cancel()
        if jobs.get(visitor) is job:
            del jobs[visitor]


def problems(report: amr.Report) -> list[str]:
    """What was not counted, in words for a visitor and not for a programmer."""
    found = []
    for failure in report.failures:
        reason = next((plain for sign, plain in PLAIN_WORDS.items() if sign in str(failure)), None)
        found.append(f"{failure.input}: {reason}" if reason else str(failure))
    waiting = [url for url in report.pending if url is not ...]
    found += [f"{url}: rate limited" for url in waiting if url.startswith(tuple(report.busy_hosts))]
    if not report.finished:
        found += [f"{host}: rate limited, so waiting" for host in report.busy_hosts]
    return found


@app.get("/")
async def page() -> FileResponse:
    return FileResponse(Path(__file__).with_name("index.html"))


@app.post("/count")
async def count(job: Annotated[amr.Job, Depends(counting)]) -> StreamingResponse:
    async def events() -> AsyncIterator[str]:
        async for snapshot in job.snapshots(every=0.25):
            report = snapshot.report
            state = {"words": snapshot.result, "done": report.done, "total": report.total}
            state |= {"unread": len(report.pending), "finished": report.finished}
            yield f"data: {json.dumps(state | {'failed': problems(report)})}\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")


@app.post("/stop", status_code=204)
async def stop(visitor: str) -> None:
    if visitor in jobs:
        jobs[visitor].stop()


@app.get("/health")
async def health() -> dict[str, int]:
    return app.state.runtime.statistics().as_dict()
