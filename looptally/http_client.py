"""The one way to send an HTTP request. It follows no redirect, which would carry a token to another host."""

import asyncio
import ssl
from collections.abc import Mapping
from contextlib import aclosing, suppress
from typing import Literal, NamedTuple
from urllib.request import getproxies, proxy_bypass

import httpx2

from looptally.urls import is_loopback

# `garbled` means that something listens, but speaks another protocol.
Fault = Literal["down", "timeout", "garbled", "tls", "untrusted", "unsendable"]


class NoReplyError(Exception):
    """The error holds none of the library's text, which may quote the URL or a header."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault)
        self.fault = fault


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class HttpClient:
    """Keeps its connections open until `close`. One thread at a time may use a client."""

    def __init__(self, seconds: float, max_bytes: int, *, authorities: str = "", use_proxy: bool = True) -> None:
        """`seconds` bounds a whole exchange, and a body is cut at `max_bytes`. `authorities` is a PEM file to trust."""
        self._seconds, self._max_bytes, self._use_proxy = seconds, max_bytes, use_proxy
        # The library's own timeouts start again with every byte, and only its async transport can be cancelled.
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._transport_by_proxy: dict[str | None, httpx2.AsyncHTTPTransport] = {}
        self._tls = ssl.create_default_context()
        if authorities:
            # With a file that cannot be used, the handshake fails and says so.
            with suppress(OSError):
                self._tls.load_verify_locations(authorities)

    def send(self, url: str, headers: Mapping[str, str], body: bytes | None = None) -> Reply:
        """POST the body, or GET if there is none. Raises NoReplyError."""
        try:
            return self._runner.run(self._exchange(httpx2.URL(url), headers, body))
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError, OverflowError) as error:
            fault = _fault(error)
        raise NoReplyError(fault)

    def close(self) -> None:
        for transport in self._transport_by_proxy.values():
            self._runner.run(transport.aclose())
        self._runner.close()

    async def _exchange(self, url: httpx2.URL, headers: Mapping[str, str], body: bytes | None) -> Reply:
        # With no client above the transport, nothing is redirected, inflated or logged.
        request = httpx2.Request("GET" if body is None else "POST", url, headers=headers, content=body)
        request.headers.setdefault("User-Agent", "looptally")
        request.headers.setdefault("Accept-Encoding", "identity")
        content = bytearray()
        async with (
            asyncio.timeout(self._seconds),
            aclosing(await self._transport_for(url).handle_async_request(request)) as response,
        ):
            async for chunk in response.aiter_raw():
                content += chunk
                if len(content) >= self._max_bytes:
                    break
        return Reply(response.status_code, response.headers, bytes(content[: self._max_bytes]))

    def _transport_for(self, url: httpx2.URL) -> httpx2.AsyncHTTPTransport:
        proxy = self._proxy_for(url)
        if proxy not in self._transport_by_proxy:
            self._transport_by_proxy[proxy] = httpx2.AsyncHTTPTransport(verify=self._tls, proxy=proxy)
        return self._transport_by_proxy[proxy]

    def _proxy_for(self, url: httpx2.URL) -> str | None:
        proxy = getproxies().get(url.scheme)
        if not proxy or not self._use_proxy or is_loopback(url.host) or proxy_bypass(url.netloc.decode()):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"


def _fault(error: BaseException) -> Fault:
    if isinstance(error, TimeoutError):
        return "timeout"
    if isinstance(error, httpx2.LocalProtocolError | httpx2.InvalidURL | UnicodeError | OverflowError):
        return "unsendable"
    if not isinstance(error, httpx2.ConnectError | httpx2.ProxyError | ValueError):
        return "garbled"
    cause: BaseException | None = error
    while cause and not isinstance(cause, ssl.SSLError):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, ssl.SSLCertVerificationError):
        return "untrusted"
    return "tls" if cause else "down"
