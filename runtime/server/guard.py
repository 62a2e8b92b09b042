"""What every request passes before it is read: where it comes from, how large it is, and whether there is room."""

import asyncio
import ipaddress
import socket
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

UPLOAD_SECONDS = 120  # a slower upload would hold its place in the queue for ever
DRAIN_SECONDS = 5


@dataclass
class Queue:
    capacity: int
    held: int = 0


class Guard:
    def __init__(self, app: ASGIApp, hosts: Iterable[str], max_bytes: int, queue: Queue) -> None:
        self.app, self.max_bytes, self.queue = app, max_bytes, queue
        self.hosts = {name.lower() for name in ("localhost", socket.gethostname(), *hosts)}
        self.too_large = f"the request is past the limit of {max_bytes / 2**20:g} MB."

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers, works = Headers(scope=scope), scope["method"] not in ("GET", "HEAD")
        if refusal := self._refusal(headers, works):
            status, reason = refusal
            # A client that is still sending would see a broken connection, not the answer.
            if works and "expect" not in headers:
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(_drain(receive), DRAIN_SECONDS)
            retry = {"Retry-After": "1"} if status == 503 else None
            return await JSONResponse({"detail": reason}, status, retry)(scope, receive, send)
        self.queue.held += works
        try:
            await self.app(scope, self._bounded(receive), send)
        finally:
            self.queue.held -= works

    def _refusal(self, headers: Headers, works: bool) -> tuple[int, str] | None:
        host = headers.get("host", "").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        # Another site can point its own name at this machine, but it cannot be served from our address.
        if name not in self.hosts and not _is_address(name):
            return 403, f"the host name '{name}' is not allowed. Start the server with --allow-host."
        if not works:
            return None
        origin, site = headers.get("origin"), headers.get("sec-fetch-site", "none")
        if site not in ("none", "same-origin") or (origin and origin.lower().partition("://")[2] != host):
            return 403, "requests from another site's page are refused."
        if int(headers.get("content-length", 0)) > self.max_bytes:
            return 413, self.too_large
        if self.queue.held >= self.queue.capacity:
            return 503, "the server is busy. Try again shortly."
        return None

    def _bounded(self, receive: Receive) -> Receive:
        """A chunked upload states no length."""
        loop, received, is_whole = asyncio.get_running_loop(), 0, False
        deadline = loop.time() + UPLOAD_SECONDS

        async def bounded() -> Message:
            nonlocal received, is_whole
            if is_whole:  # all that can still come is word that the client has left
                return await receive()
            try:
                message = await asyncio.wait_for(receive(), max(0.01, deadline - loop.time()))
            except TimeoutError:
                raise HTTPException(408, f"the upload took more than {UPLOAD_SECONDS} seconds.") from None
            received += len(message.get("body", b""))
            is_whole = not message.get("more_body")
            if received > self.max_bytes:
                raise HTTPException(413, self.too_large)
            return message

        return bounded


async def _drain(receive: Receive) -> None:
    while (await receive()).get("more_body"):
        pass


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
