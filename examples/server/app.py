"""Paste URLs, and watch their top words grow.

pip install fastapi uvicorn
uvicorn --app-dir examples/server app:app

Visitors cannot reach private addresses. Set ALLOW_PRIVATE=1 to try it on your own machine's pages.
"""

import asyncio
import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import FileResponse, StreamingResponse

import amr

MOST_URLS = 100
MOST_BYTES = 200_000
MOST_JOBS = int(os.environ.get("MOST_JOBS", "8"))


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    app.state.places = asyncio.Semaphore(MOST_JOBS)
    async with amr.Runtime(allow_private=os.environ.get("ALLOW_PRIVATE") == "1") as runtime:
        app.state.runtime = runtime
        yield


app = FastAPI(lifespan=lifespan)


async def pasted_urls(request: Request) -> list[str]:
    body = b""
    async for piece in request.stream():
        if len(body := body + piece) > MOST_BYTES:
            raise HTTPException(413, "That is too much text.")
    urls = body.decode(errors="replace").split()
    if not 0 < len(urls) <= MOST_URLS:
        raise HTTPException(422, f"Paste between 1 and {MOST_URLS} URLs.")
    return urls


async def counting(urls: Annotated[list[str], Depends(pasted_urls)]) -> AsyncIterator[amr.Job]:
    """It lasts as long as the response, so a disconnect cancels the job."""
    if app.state.places.locked():
        raise HTTPException(429, "The server is busy. Try again in a moment.")
    flow = amr.urls(urls, max_bytes="5MiB").words(min_length=3).frequencies().top(15)
    async with app.state.places, app.state.runtime.start(flow, on_error="skip", deadline=60) as job:
        yield job


@app.get("/")
async def page() -> FileResponse:
    return FileResponse(Path(__file__).with_name("index.html"))


@app.post("/count")
async def count(job: Annotated[amr.Job, Depends(counting)]) -> StreamingResponse:
    async def events() -> AsyncIterator[str]:
        async for snapshot in job.snapshots(every=0.25):
            report = snapshot.report
            failed = [*map(str, report.failures), *(f"{url}: too slow" for url in report.pending)]
            state = {"words": snapshot.result, "done": report.done, "total": report.total}
            yield f"data: {json.dumps(state | {'failed': failed, 'finished': report.finished})}\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")
