"""Answer and embed each prompt in a file by OpenAI's SDK, and never pay for a call twice.

    pip install openai
    python examples/paid_batch.py FOLDER

It talks only to the mock below, which allows 200 requests a second and refuses one prompt. Run it
again, or kill it first, and it pays only for what is missing.
"""

import asyncio
import json
import sys
import time
from collections import Counter
from contextlib import asynccontextmanager
from pathlib import Path

import openai
from aiohttp import test_utils, web
from pydantic import BaseModel

import amr


class Prompt(BaseModel):
    id: int
    text: str


async def main(folder):
    lines = (json.dumps({"id": n, "text": f"question {n}"}) + "\n" for n in range(120))
    (folder / "prompts.jsonl").write_text("".join(lines))

    # amr does the retrying, so that a 429 slows every call and not just one.
    async with (
        mock_service() as url,
        openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0) as client,
    ):

        async def ask(prompt):
            message = {"role": "user", "content": prompt.text}
            reply = await client.chat.completions.create(model="small", messages=[message])
            return {"id": prompt.id, "answer": reply.choices[0].message.content}

        async def embed(rows):
            reply = await client.embeddings.create(model="tiny", input=[r["answer"] for r in rows])
            return [row | {"vector": e.embedding} for row, e in zip(rows, reply.data, strict=True)]

        report = await (
            amr.files(folder / "prompts.jsonl")
            .jsonl(Prompt)
            .map(ask, concurrency=20, rate=amr.Rate(9000, per=60))
            .map_batches(embed, size=50, concurrency=4)
            .write(
                folder / "answers.jsonl",
                checkpoint=folder / "state",
                version="1",
                on_error="skip",
                progress=sys.stderr.isatty(),
            )
        )
    for name, step in report.steps.items():
        print(f"{name}: {step.done} paid, {step.reused} reused")
    print("failed:", [failure.record.id for failure in report.failures])


@asynccontextmanager
async def mock_service():
    used = Counter()

    async def answer(request):
        used[second := int(time.time())] += 1
        body = await request.json()
        if used[second] > 200:
            raise web.HTTPTooManyRequests
        if "input" in body:
            return web.json_response(
                {"data": [{"embedding": [len(text)]} for text in body["input"]]}
            )
        if (text := body["messages"][0]["content"]) == "question 13":
            raise web.HTTPBadRequest
        return web.json_response({"choices": [{"message": {"content": text.upper()}}]})

    app = web.Application()
    app.router.add_post("/{path:.*}", answer)
    async with test_utils.TestServer(app, host="127.0.0.1") as server:
        yield str(server.make_url(""))


Path(sys.argv[1]).mkdir(exist_ok=True)
asyncio.run(main(Path(sys.argv[1])))
