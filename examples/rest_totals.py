"""Totals from a paginated REST API. The mapper is a coroutine, so it uses the app's own client."""

import asyncio
from collections.abc import AsyncIterator

import aiohttp
from aiohttp import web
from aiohttp.test_utils import TestServer

import amr


async def totals(client: aiohttp.ClientSession, users: range) -> dict[str, int]:
    async def orders_of(user: int) -> AsyncIterator[tuple[str, int]]:
        url = f"/users/{user}/orders"
        while url:  # if any page fails, this user starts again, and no order counts twice
            async with client.get(url, raise_for_status=True) as response:
                page = await response.json()
            for order in page["orders"]:
                yield order["product"], order["amount"]
            url = page["next"]

    flow = amr.map_reduce(users, orders_of, lambda product, amounts: sum(amounts))
    return await flow.run(concurrency=10)


def pretend_api() -> web.Application:
    """Three pages for each user. One page fails the first time."""
    outages = {("7", 2)}

    async def orders(request: web.Request) -> web.Response:
        page = int(request.query.get("page", 1))
        if (place := (request.match_info["user"], page)) in outages:
            outages.remove(place)
            raise web.HTTPServiceUnavailable
        found = [{"product": "tea", "amount": page}, {"product": "cake", "amount": 1}]
        following = f"{request.path}?page={page + 1}" if page < 3 else None
        return web.json_response({"orders": found, "next": following})

    app = web.Application()
    app.router.add_get("/users/{user}/orders", orders)
    return app


async def main() -> None:
    async with TestServer(pretend_api()) as api, aiohttp.ClientSession(api.make_url("/")) as client:
        print(sorted((await totals(client, range(100))).items()))


asyncio.run(main())
