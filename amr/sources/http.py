"""One attempt at one URL. Redirects are followed here, so that every hop is limited and guarded."""

from __future__ import annotations

import asyncio
import os
import socket
import ssl
from collections.abc import Hashable, Mapping
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import aiohttp
from yarl import URL

from amr.errors import InputError, TransientError
from amr.sources import compression, http_rules
from amr.sources.addresses import is_public, redact
from amr.sources.body import Body
from amr.sources.hosts import Host, Hosts, PrivateAddressError
from amr.sources.http_rules import Request, Response


class Client:
    """One source's requests, over the runtime's connections."""

    def __init__(self, hosts: Hosts, request: Request, owner: Hashable) -> None:
        self._hosts, self._request, self._owner = hosts, request, owner
        self._proxies = getproxies_environment()
        theirs = {name.lower() for name in request.headers}
        defaults = http_rules.DEFAULT_HEADERS.items()
        self._headers = {k: v for k, v in defaults if k.lower() not in theirs} | {**request.headers}

    async def fetch(self, location: str, body: Body, known: Response | None = None) -> Response:
        """Fill `body`, unless the server says that `known` still holds."""
        request, now = self._request, asyncio.get_running_loop().time
        url = _parse(location)
        headers: Mapping[str, str] = self._headers
        guarded, time_left = not request.allow_private, request.timeout
        for _ in range(http_rules.MAX_REDIRECTS + 1):
            asking = known if known and known.url == redact(str(url)) else None
            host = await self._hosts.enter(url, self._owner)
            started = now()
            try:
                async with asyncio.timeout(time_left):
                    answer = await self._hop(host, url, headers, guarded, body, asking)
            except PrivateAddressError as error:
                raise self._refusal(url, str(error)) from None
            except (aiohttp.ClientError, OSError, UnicodeError) as error:
                raise _explain(error, request.timeout) from None
            finally:
                self._hosts.leave(host, self._owner)
            if isinstance(answer, Response):
                return answer
            time_left -= now() - started
            guarded = guarded or host.reached_public
            if (answer.scheme, answer.host, answer.port) != (url.scheme, url.host, url.port):
                headers = http_rules.DEFAULT_HEADERS
            elif url.user and not answer.user:
                answer = answer.with_user(url.user).with_password(url.password)
            url = answer
        raise InputError(f"more than {http_rules.MAX_REDIRECTS} redirects")

    async def _hop(
        self,
        host: Host,
        url: URL,
        headers: Mapping[str, str],
        guarded: bool,
        body: Body,
        known: Response | None,
    ) -> Response | URL:
        proxy = self._proxy_for(url) if self._proxies else None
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
            if status == 304 and known:
                return known
            if status in http_rules.REDIRECTS and "Location" in said:
                return _parse(said["Location"], url)
            if not 200 <= status < 300:
                failure = http_rules.status_error(status, reply.reason)
                if isinstance(failure, TransientError) and "Retry-After" in said:
                    pause = http_rules.retry_after(said["Retry-After"])
                    until = asyncio.get_running_loop().time() + pause
                    host.paused_until = max(host.paused_until, until)
                raise failure
            if (reply.content_length or 0) > self._request.max_bytes:
                raise http_rules.too_large(self._request.max_bytes)
            while data := await reply.content.readany():
                await body.write(data)
        if "Content-Encoding" in said:
            body.codings = compression.kinds_of_coding(",".join(said.getall("Content-Encoding")))
        validators = {}
        if "ETag" in said:
            validators["If-None-Match"] = said["ETag"]
        elif "Last-Modified" in said:
            validators["If-Modified-Since"] = said["Last-Modified"]
        return Response(said.get("Content-Type", ""), redact(str(url)), validators)

    def _proxy_for(self, url: URL) -> str | None:
        proxy: str | None = self._proxies.get(url.scheme) or self._proxies.get("all")
        if not proxy or proxy_bypass_environment(f"{url.host}:{url.port}", self._proxies):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"

    def _refusal(self, url: URL, address: str) -> InputError:
        place = address if url.host == address else f"{url.host} ({address})"
        if self._request.allow_private:
            return PrivateAddressError(f"refused a redirect from a public address to {place}")
        return PrivateAddressError(
            f"{place} is not a public address; if you trust it, run with allow_private=True"
        )


def _parse(text: str, base: URL | None = None) -> URL:
    try:
        url = base.join(URL(text)) if base else URL(text.strip())
        if url.scheme in ("http", "https") and url.raw_host and url.port is not None:
            return url
    except ValueError:
        pass
    raise InputError(f"redirects to {redact(text)!r}, not a web address" if base else "invalid URL")


async def _check_behind_proxy(host: Host, url: URL, guarded: bool) -> None:
    """Our own sockets reach only the proxy, so look the name up as the proxy will."""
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
    """aiohttp's own errors can hold the request's headers, so only their gist is kept."""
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
    if isinstance(error, aiohttp.ClientResponseError):
        return TransientError(
            f"bad response: {error.status} {' '.join(error.message.split())[:80]}"
        )
    return TransientError(f"connection failed: {redact(str(error)) or type(error).__name__}")
