"""A loopback web server, in threads, whose pages tests make up."""

import select
import socket
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Seen(NamedTuple):
    at: float
    headers: dict


def reply(body=b"", status=200, kind="text/plain", delay=0, length=None, **headers):
    """With `length` longer than the body, the connection drops mid-response."""
    body = body.encode() if isinstance(body, str) else body

    def respond(handler):
        time.sleep(delay)
        handler.send_response(status)
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        for name, value in {"Content-Type": kind, **named}.items():
            handler.send_header(name, value)
        handler.send_header("Content-Length", str(length or len(body)))
        handler.end_headers()
        handler.wfile.write(body)
        handler.close_connection = bool(length)

    return respond


def limited(calls, seconds):
    """Answers "ok" so many times in each period, and otherwise a bare 429."""
    used = Counter()

    def respond(handler):
        with handler.server.lock:
            used[period := time.monotonic() // seconds] += 1
            status = 200 if used[period] <= calls else 429
        reply("ok", status)(handler)

    return respond


def html(words, *links, **settings):
    anchors = "".join(f'<a href="{link}"></a>' for link in links)
    return reply(f"<p>{words}</p>{anchors}", kind="text/html", **settings)


def endless(piece, pause=0):
    def respond(handler):
        handler.send_response(200)
        handler.end_headers()
        handler.close_connection = True
        while not handler.server.stopping:
            handler.wfile.write(piece)
            time.sleep(pause)

    return respond


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server = self.server
        with server.lock:
            seen = server.seen[self.path]
            seen.append(Seen(time.monotonic(), dict(self.headers)))
            replies = server.routes.get(self.path) or [server.otherwise(self.path)]
            respond = replies[min(len(seen), len(replies)) - 1]
            server.peers.add(self.client_address)
            server.busy += 1
            server.most_busy = max(server.most_busy, server.busy)
        respond(self)

    def do_CONNECT(self):
        """As a proxy, tunnel to another of the test's servers."""
        self.server.seen[self.path].append(Seen(time.monotonic(), dict(self.headers)))
        self.close_connection = True
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as far:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {far: self.connection, self.connection: far}
            while (ready := select.select(other, [], [], 10)[0]) and (data := ready[0].recv(65536)):
                other[ready[0]].sendall(data)

    def send_response(self, *arguments):
        with self.server.lock:
            self.server.busy -= 1
        super().send_response(*arguments)

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.routes, self.seen, self.peers = {}, defaultdict(list), set()
        self.otherwise = lambda path: reply("lost page", 404)
        self.lock, self.busy, self.most_busy, self.stopping = threading.Lock(), 0, 0, False

    def page(self, path, *replies):
        """Its URL. Each request gets the next reply, and the last one repeats."""
        self.routes[path] = [r if callable(r) else reply(r) for r in replies]
        return self.origin + path

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.stopping = True
        self.shutdown()
        self.server_close()
