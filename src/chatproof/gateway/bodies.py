"""Reads request bodies, within a bound on each and a bound on all of them together."""

import asyncio

from aiohttp import http_exceptions, web

from chatproof.gateway.inspection import Refused
from chatproof.gateway.settings import Settings

# A client that stops sending must not keep its share of the bound.
_READ_SECONDS = 60
_BUSY = Refused("overloaded", "the gateway holds as many request bodies as it may; try again shortly", status=503)


class Bodies:
    def __init__(self, settings: Settings) -> None:
        self._largest = settings.max_body
        self._free = max(settings.max_in_flight, settings.max_body)
        self._held: dict[int, int] = {}
        self._too_large = Refused(
            "too_large", f"the body is larger than the limit of {self._largest:,} bytes", status=413
        )

    async def read(self, request: web.Request) -> bytes | Refused:
        """The body counts against the bound until `release`."""
        declared = request.content_length or 0
        if declared > self._largest:
            return self._too_large
        if declared > self._free:
            return _BUSY
        try:
            if request.content.is_eof():
                return await self._read(request)
            return await asyncio.wait_for(self._read(request), _READ_SECONDS)
        except asyncio.TimeoutError:
            return Refused("invalid_request", f"the body did not arrive within {_READ_SECONDS} s", status=408)
        except (web.RequestPayloadError, http_exceptions.HttpProcessingError, ConnectionError):
            return Refused("invalid_request", "the body is cut short, or is not encoded as its headers say")

    async def _read(self, request: web.Request) -> bytes | Refused:
        """Bytes count as they arrive and once they are decompressed, so a header alone reserves nothing."""
        chunks, size = [], 0
        while chunk := await request.content.readany():
            size += len(chunk)
            if size > self._largest:
                return self._too_large
            if len(chunk) > self._free:
                return _BUSY
            self._free -= len(chunk)
            self._held[id(request)] = size
            chunks.append(chunk)
        return b"".join(chunks)

    def release(self, request: web.Request) -> None:
        self._free += self._held.pop(id(request), 0)
