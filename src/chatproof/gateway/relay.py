"""Sends one request upstream, and passes the reply back as it arrives."""

import contextlib
import json

import aiohttp
from aiohttp import web

_SMALL_REPLY_BYTES = 1 << 20


def _error(status: int, code: str, message: str) -> dict[str, object]:
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def error_response(status: int, code: str, message: str) -> web.Response:
    return web.json_response(_error(status, code, message), status=status)


class UpstreamDown(Exception):
    def __init__(self, cause: Exception, response: web.StreamResponse) -> None:
        super().__init__(type(cause).__name__)
        self.response = response


async def relay(
    session: aiohttp.ClientSession,
    request: web.Request,
    url: str,
    body: bytes,
    kind: str,
    extra: dict[str, str],
) -> web.StreamResponse:
    """When the client leaves, aiohttp cancels this call, which closes the connection to the upstream."""
    headers = {"Content-Type": kind, "Accept-Encoding": "identity"}
    if "Authorization" in request.headers:
        headers["Authorization"] = request.headers["Authorization"]
    stream: web.StreamResponse | None = None
    try:
        async with session.request(
            request.method, url, data=body or None, headers=headers, allow_redirects=False
        ) as reply:
            kept = {name: reply.headers[name] for name in ("Content-Type", "Retry-After") if name in reply.headers}
            is_events = reply.content_type == "text/event-stream"
            if not is_events and reply.content_length is not None and reply.content_length <= _SMALL_REPLY_BYTES:
                return web.Response(body=await reply.read(), status=reply.status, headers={**kept, **extra})
            stream = web.StreamResponse(status=reply.status, headers={**kept, **extra, "X-Accel-Buffering": "no"})
            await stream.prepare(request)
            async for chunk in reply.content.iter_any():
                try:
                    await stream.write(chunk)
                except ConnectionError:
                    reply.close()
                    break
            return stream
    except (aiohttp.ClientError, TimeoutError) as error:
        if stream is None:
            raise UpstreamDown(
                error, error_response(502, "upstream_failed", "the model server did not answer")
            ) from None
        # The status has gone out already, so the client learns in the stream, or from a broken connection.
        with contextlib.suppress(ConnectionError):
            if is_events:
                event = json.dumps(_error(502, "upstream_failed", "the model server stopped in mid-reply"))
                await stream.write(f"\n\ndata: {event}\n\n".encode())
            elif request.transport:
                request.transport.abort()
        raise UpstreamDown(error, stream) from None
