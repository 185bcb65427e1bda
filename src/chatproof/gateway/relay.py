"""Sends one request upstream, and passes the reply back as it arrives."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial

import aiohttp
import msgspec
from aiohttp import web
from yarl import URL

from chatproof.chat.forms import Json
from chatproof.gateway.dialects.base import Dialect
from chatproof.gateway.inspection import Refused
from chatproof.gateway.replies import EventStream, Rewrite, restored_reply, rewritten
from chatproof.guard.text.breaks import Restorer

#: The errors that mean that the upstream did not answer, or stopped.
LOST = (aiohttp.ClientError, TimeoutError)
_SMALL_REPLY_BYTES = 1 << 20
_STREAMS = ("text/event-stream", "application/x-ndjson")
_TRACING = """request-id x-request-id x-client-request-id x-correlation-id traceparent tracestate traceresponse baggage
    b3 x-b3-traceid x-b3-spanid x-b3-parentspanid x-b3-sampled x-b3-flags x-amzn-trace-id x-cloud-trace-context
    sentry-trace uber-trace-id""".split()
_TO_UPSTREAM = frozenset(
    {*_TRACING, "authorization", "x-api-key", "api-key", "anthropic-version", "anthropic-beta", "openai-beta"}
)
_TO_CLIENT = frozenset({*_TRACING, "content-type", "retry-after", "www-authenticate"})
# A browser and the server use these to agree on which pages may call it.
_CORS_TO_UPSTREAM = _TO_UPSTREAM | {"origin", "access-control-request-method", "access-control-request-headers"}
_CORS_TO_CLIENT = _TO_CLIENT | {
    "vary",
    *(f"access-control-{name}" for name in ("allow-origin", "allow-methods", "allow-headers", "max-age")),
}


@dataclass(slots=True)
class Outgoing:
    """A request on its way upstream, and what is to be done to its reply."""

    path: str
    body: bytes | aiohttp.StreamReader
    dialect: Dialect
    content_type: str = "application/json"
    query: dict[str, str] = field(default_factory=dict)
    reply_headers: dict[str, str] = field(default_factory=dict)
    restorer: Restorer | None = None
    model: str = ""
    rewrite: Rewrite | None = None
    #: The reply, once its status has gone out to the client.
    stream: web.StreamResponse | None = None


def _headers(request: web.Request, passed: frozenset[str], content_type: str) -> dict[str, str]:
    headers = {name: value for name, value in request.headers.items() if name.lower() in passed and value.isprintable()}
    # Compression would hold a stream's events back. A server may have its web page only in compressed form.
    return headers | {
        "Content-Type": content_type,
        "Accept-Encoding": "gzip" if request.method == "GET" else "identity",
    }


class Relay:
    def __init__(self, root: str) -> None:
        self._root = URL(root)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=10),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        self._url = lru_cache(maxsize=64)(lambda path: self._root.with_path(self._root.path.rstrip("/") + path))
        #: Set before open requests are cancelled, so that their clients are told why.
        self.is_stopping = False

    async def close(self) -> None:
        await self._session.close()

    async def ask(self, request: web.Request, path: str, body: Json) -> tuple[int, Json]:
        """A question of the gateway's own, with the client's credentials. Raises one of LOST."""
        headers, data = _headers(request, _TO_UPSTREAM, "application/json"), msgspec.json.encode(body)
        async with self._session.post(self._url(path), data=data, headers=headers, allow_redirects=False) as reply:
            try:
                return reply.status, msgspec.json.decode(await reply.read(), type=Json)
            except (msgspec.DecodeError, UnicodeError):
                return max(reply.status, 502) if reply.ok else reply.status, {}

    async def send(
        self, request: web.Request, outgoing: Outgoing, passes_cors: bool, on_sent: Callable[[], None]
    ) -> web.StreamResponse | Refused:
        """Raises one of LOST. When the client leaves, aiohttp cancels this call, which cancels the upstream's work."""
        sent, kept = (_CORS_TO_UPSTREAM, _CORS_TO_CLIENT) if passes_cors else (_TO_UPSTREAM, _TO_CLIENT)
        async with self._session.request(
            request.method,
            self._url(outgoing.path),
            params=outgoing.query or None,
            data=outgoing.body or None,
            headers=_headers(request, sent, outgoing.content_type),
            allow_redirects=False,
        ) as reply:
            outgoing.body = b""  # A stream can last for minutes.
            on_sent()
            headers = {name: value for name, value in reply.headers.items() if name.lower() in kept}
            headers |= outgoing.reply_headers
            kind = reply.headers.get("Content-Type", "").partition(";")[0].strip().lower()
            rewrite = outgoing.rewrite or (outgoing.restorer and partial(restored_reply, restorer=outgoing.restorer))
            is_small = reply.content_length is not None and reply.content_length <= _SMALL_REPLY_BYTES
            if outgoing.rewrite or (kind not in _STREAMS and (is_small or rewrite)):
                body = await reply.read()
                if (result := rewritten(body, rewrite) if rewrite else body) is None:
                    return Refused("model_not_found", "the server has no such model", status=404)
                return web.Response(body=result, status=reply.status, headers=headers)
            outgoing.stream = web.StreamResponse(status=reply.status, headers={**headers, "X-Accel-Buffering": "no"})
            await outgoing.stream.prepare(request)
            await self._copy(reply, kind, request, outgoing.stream, outgoing)
            return outgoing.stream

    async def _copy(
        self,
        reply: aiohttp.ClientResponse,
        kind: str,
        request: web.Request,
        stream: web.StreamResponse,
        outgoing: Outgoing,
    ) -> None:
        dialect = outgoing.dialect
        has_events = outgoing.restorer or kind == _STREAMS[dialect.streams_lines]
        events = EventStream(dialect, outgoing.restorer) if has_events else None

        async def write(data: bytes) -> bool:
            """False once the client has left."""
            with contextlib.suppress(ConnectionError):
                if data:
                    await stream.write(data)
                return True
            reply.close()
            return False

        async def fail(status: int, code: str, message: str) -> None:
            """The status has gone out already, so the client learns in the stream, or from a broken connection."""
            if events:
                await write(
                    events.finish(is_cut_short=True) + dialect.event(dialect.stream_error(status, code, message))
                )
            elif request.transport:
                request.transport.abort()

        try:
            async for chunk in reply.content.iter_any():
                if not await write(events.feed(chunk) if events else chunk):
                    return
            if events and events.is_in_mid_event():
                raise aiohttp.ClientPayloadError
            await write(events.finish() if events else b"")
        except LOST:
            await fail(502, "upstream_failed", "the model server stopped in mid-reply")
            raise
        except asyncio.CancelledError:
            if not self.is_stopping:
                raise
            reply.close()
            await fail(503, "shutting_down", "the gateway was stopped in mid-reply; try again")
