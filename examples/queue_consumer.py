"""Print the top words of each minute of a queue's messages, and finish on SIGTERM.

    tail -f app.log | python examples/queue_consumer.py [SECONDS]

Lines of standard input stand in for a broker.
"""

import asyncio
import signal
import sys
import threading
from datetime import datetime

import amr


async def messages(queue):
    while (message := await queue.get()) is not None:
        yield message


def top_words(window):
    return window.words(stopwords=amr.stopwords("en")).frequencies().top(5)


async def show(closed):
    window, words = closed
    print(f"{datetime.fromtimestamp(window.start):%H:%M:%S}", dict(words), flush=True)


def feed(queue, loop):
    with open(0, errors="replace", closefd=False) as lines:
        for line in lines:
            asyncio.run_coroutine_threadsafe(queue.put(line), loop).result()
    asyncio.run_coroutine_threadsafe(queue.put(None), loop).result()


async def main(seconds):
    loop, queue = asyncio.get_running_loop(), asyncio.Queue(1000)
    flow = amr.items(messages(queue)).per_window(top_words, seconds=seconds)
    async with amr.Runtime() as runtime:
        job = runtime.submit(flow.for_each(show, concurrency=1))
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, job.stop)  # the open window is still shown
        threading.Thread(target=feed, args=(queue, loop), daemon=True).start()
        report = await job
    print(f"handled {report.done} messages")


asyncio.run(main(float(sys.argv[1]) if sys.argv[1:] else 60))
