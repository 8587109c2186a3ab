"""A mock of a paid, rate-limited API, on aiohttp."""

import asyncio
import time
from contextlib import asynccontextmanager

from aiohttp import web

from tests.support.services import free_port


@asynccontextmanager
async def mock_api(accepts=lambda now, call: True, latency=0.0):
    """Its URL, and the times of its answers by status. `/STATUS` answers with that status."""
    times = {}

    async def answer(request):
        status = int(request.match_info["status"])
        status = 429 if status == 200 and not accepts(time.monotonic(), None) else status
        times.setdefault(status, []).append(time.monotonic())
        await asyncio.sleep(latency * (status == 200))
        return web.Response(status=status, text="ok", headers=dict(request.query))

    app = web.Application()
    app.router.add_get("/{status}", answer)
    runner, port = web.AppRunner(app, access_log=None), free_port()
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        yield f"http://127.0.0.1:{port}", times
    finally:
        await runner.cleanup()
