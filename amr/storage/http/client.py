"""One attempt at one URL. Redirects are followed here, so that every hop is limited and guarded."""

from __future__ import annotations

import asyncio
import functools
import os
import re
import socket
import ssl
from collections.abc import Hashable, Mapping
from contextlib import suppress
from http.cookies import SimpleCookie
from typing import NamedTuple
from urllib.parse import urljoin
from urllib.request import getproxies_environment

import aiohttp
from yarl import URL

from amr.common import statuses
from amr.common.checks import too_large
from amr.common.escaping import escaped
from amr.common.pace import Ticket
from amr.errors import InputError, TransientError
from amr.redaction import redact, without_credentials
from amr.storage import compression
from amr.storage.http import rules
from amr.storage.http.addresses import is_public
from amr.storage.http.body import Body
from amr.storage.http.hosts import Host, Hosts, PrivateAddressError, Reply
from amr.storage.http.rules import Request, Response
from amr.storage.http.watcher import Watcher

_URL = re.compile(r"(?is)(https?://[^/?#]*)([^?#]*)([^#]*)")


class _Redirect(NamedTuple):
    """Where a response sends us next."""

    url: URL
    cookies: SimpleCookie


class _Cookies:
    """The cookies of one redirect chain. Kept longer, they would make results depend on order."""

    _jar: aiohttp.CookieJar | None = None

    def take(self, cookies: SimpleCookie, url: URL) -> None:
        if cookies:
            if self._jar is None:
                self._jar = aiohttp.CookieJar(unsafe=True, quote_cookie=False)
            self._jar.update_cookies(cookies, url)

    def added_to(self, headers: Mapping[str, str], url: URL) -> Mapping[str, str]:
        if self._jar is None or not (ours := self._jar.filter_cookies(url)):
            return headers
        name = next((name for name in headers if name.lower() == "cookie"), "Cookie")
        given = [pair.strip() for pair in headers.get(name, "").split(";")]
        pairs = [pair for pair in given if pair and pair.partition("=")[0] not in ours]
        pairs += [f"{cookie.key}={cookie.coded_value}" for cookie in ours.values()]
        return {**headers, name: "; ".join(pairs)}


_UNWATCHED = Watcher()


class _Hop(NamedTuple):
    """One request of a chain of redirects."""

    host: Host
    ticket: Ticket
    url: URL
    headers: Mapping[str, str]
    guarded: bool
    known: Response | None


class Client:
    """One source's requests, over the runtime's connections."""

    def __init__(
        self, hosts: Hosts, request: Request, owner: Hashable, busy_hosts: list[str]
    ) -> None:
        self._busy_hosts = busy_hosts
        self._hosts, self._request, self._owner = hosts, request, owner
        self._proxies = getproxies_environment()
        theirs = {name.lower() for name in request.headers}
        self._asks_for_a_range = "range" in theirs
        defaults = rules.DEFAULT_HEADERS.items()
        self._headers = {k: v for k, v in defaults if k.lower() not in theirs} | {**request.headers}

    async def fetch(
        self,
        location: str,
        body: Body,
        known: Response | None = None,
        refusals: int = 0,
        watcher: Watcher = _UNWATCHED,
    ) -> Response:
        """Fill `body`; or return `known` itself, if the server says that it still holds.

        `refusals` is how often this fetch has been told to wait.
        """
        request, now = self._request, asyncio.get_running_loop().time
        url = _parse(location)
        headers: Mapping[str, str] = self._headers
        cookies = _Cookies()
        guarded, time_left = not request.allow_private, request.timeout
        for _ in range(rules.MAX_REDIRECTS + 1):
            asking = known if known and known.url == without_credentials(str(url)) else None
            charges = () if watcher is _UNWATCHED else await watcher.before(str(url), guarded)
            if self._hosts.is_paused(url):
                self._note_busy(url)
            host, ticket = await self._hosts.enter(url, self._owner, refusals, charges)
            hop, started = (
                _Hop(host, ticket, url, cookies.added_to(headers, url), guarded, asking),
                now(),
            )
            try:
                async with asyncio.timeout(time_left):
                    answer = await self._send(hop, body, watcher)
            except PrivateAddressError as error:
                raise self._refusal(url, str(error)) from None
            except (aiohttp.ClientError, OSError, UnicodeError) as error:
                raise _explain(error, request.timeout) from None
            finally:
                self._hosts.leave(host, self._owner)
            if isinstance(answer, Response):
                return answer
            cookies.take(answer.cookies, url)
            time_left -= now() - started
            guarded = guarded or host.reached_public
            target = answer.url
            if (target.scheme, target.host, target.port) != (url.scheme, url.host, url.port):
                headers = rules.DEFAULT_HEADERS
            elif url.user and not target.user:
                target = target.with_user(url.user).with_password(url.password)
            url = target
        raise rules.RefusedError(f"more than {rules.MAX_REDIRECTS} redirects")

    async def _send(self, hop: _Hop, body: Body, watcher: Watcher) -> Response | _Redirect:
        host, ticket, url, headers, guarded, known = hop
        proxy = None
        if self._proxies:
            proxy = rules.proxy_for(url.scheme, url.host or "", url.port, self._proxies)
        if proxy:
            await _check_behind_proxy(host, url, guarded)
        if known:
            headers = {**headers, **known.validators}
        session = host.session(guarded and not proxy)
        try:
            reply = await session.get(url, headers=headers, allow_redirects=False, proxy=proxy)
        except ValueError as error:
            if isinstance(error, aiohttp.ClientError | OSError | UnicodeError):
                raise
            raise InputError(f"cannot send this request: {redact(str(error))}") from None
        async with reply:
            status, said = reply.status, reply.headers
            if not statuses.is_transient(status):
                host.throttle.serve(ticket)
            if status == 304 and known:
                watcher.answered(known.content_type, host.reached_public)
                return known
            if status in rules.REDIRECTS and "Location" in said:
                return _Redirect(_parse(said["Location"], url), reply.cookies)
            if status == 206 and not self._asks_for_a_range:
                raise InputError("HTTP 206: the server sent only part of it, unasked")
            if not 200 <= status < 300:
                if statuses.means_slow_down(status):
                    self._note_busy(url)
                raise _failure(reply, hop)
            watcher.answered(said.get("Content-Type", ""), host.reached_public)
            if (reply.content_length or 0) > self._request.max_bytes:
                raise too_large(self._request.max_bytes)
            data = await reply.content.readany()
            if "Content-Encoding" not in said:
                watcher.begins(data)
            while data:
                await body.write(data)
                data = await reply.content.readany()
            if isinstance(reply, Reply) and reply.was_cut:
                raise TransientError("the response was cut short")
        if "Content-Encoding" in said:
            body.codings = compression.kinds_of_coding(",".join(said.getall("Content-Encoding")))
        validators = {}
        if "ETag" in said:
            validators["If-None-Match"] = said["ETag"]
        elif "Last-Modified" in said:
            validators["If-Modified-Since"] = said["Last-Modified"]
        return Response(said.get("Content-Type", ""), without_credentials(str(url)), validators)

    def _note_busy(self, url: URL) -> None:
        if (origin := str(url.origin())) not in self._busy_hosts and len(self._busy_hosts) < 1000:
            self._busy_hosts.append(origin)

    def _refusal(self, url: URL, address: str) -> InputError:
        place = address if url.host == address else f"{url.host} ({address})"
        if self._request.allow_private:
            return PrivateAddressError(f"refused a redirect from a public address to {place}")
        return PrivateAddressError(
            f"{place} is not a public address; if you trust it, run with allow_private=True"
        )


def _failure(reply: aiohttp.ClientResponse, hop: _Hop) -> Exception:
    """The error for a status that is no success. If the host wants fewer requests, it gets them."""
    failure, throttle = rules.status_error(reply.status, reply.reason), hop.host.throttle
    if isinstance(failure, rules.UnavailableError):
        failure.wait = statuses.retry_after(reply.headers.get("Retry-After"))
        throttle.pause(failure.wait)
        if statuses.means_slow_down(reply.status):
            throttle.refuse(hop.ticket)
            failure.served = throttle.served
    return failure


def _parse(text: str, base: URL | None = None) -> URL:
    """The URL with its escapes as given. yarl would requote it, and so spoil a signed URL."""
    with suppress(ValueError):
        if match := _URL.match(urljoin(str(base), text.strip()) if base else text.strip()):
            origin, path, query = match.groups()
            if "/./" in path + "/" or "/../" in path + "/":
                path = urljoin("http://host/", "." + path).removeprefix("http://host")
            url = URL(_origin(origin) + escaped(path + query), encoded=True)
            if url.raw_host and url.port is not None:
                return url
    if base:
        raise rules.RefusedError(f"redirects to {redact(text)!r}, not a web address")
    raise InputError("invalid URL")


@functools.lru_cache(256)
def _origin(text: str) -> str:
    """The URL's origin, with its host name in ASCII, and its user and password quoted."""
    return str(URL(text)).removesuffix("/")


async def _check_behind_proxy(host: Host, url: URL, guarded: bool) -> None:
    """Refuse a private address. Our sockets reach only the proxy, so look the name up too."""
    loop = asyncio.get_running_loop()
    try:
        found = await loop.getaddrinfo(url.raw_host, url.port, type=socket.SOCK_STREAM)
    except OSError:
        if guarded:
            raise PrivateAddressError("no address known here") from None
        host.reached_public = True
        return
    for *_, (address, *_) in found:
        if is_public(str(address)):
            host.reached_public = True
        elif guarded:
            raise PrivateAddressError(address)


def _explain(error: Exception, timeout: float) -> Exception:
    """The gist of an aiohttp error, which itself can hold the request's headers."""
    if isinstance(error, TimeoutError):
        return TimeoutError(f"no complete answer within {timeout:g} s")
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return InputError(f"bad certificate: {error.certificate_error}")
    if isinstance(error, aiohttp.InvalidURL | UnicodeError):
        return InputError("invalid URL (write an address in full, or pass allow_private=True)")
    if isinstance(error, aiohttp.ClientConnectorError):
        cause = error.os_error
        plain = cause.errno and cause.errno > 0 and not isinstance(cause, ssl.SSLError)
        reason = os.strerror(cause.errno) if plain and cause.errno else cause.strerror or cause
        return TransientError(f"cannot connect to {error.host}:{error.port}: {reason}")
    if isinstance(error, aiohttp.ClientPayloadError):
        return TransientError("the response was cut short")
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return rules.status_error(error.status, f"{error.message} (from the proxy)")
    if isinstance(error, aiohttp.ClientResponseError):
        return TransientError(
            f"bad response: {error.status} {' '.join(error.message.split())[:80]}"
        )
    return TransientError(f"connection failed: {redact(str(error)) or type(error).__name__}")
