"""Reads request bodies, within a bound on each and a bound on all of them together."""

import asyncio

from aiohttp import http_exceptions, web

from chatproof.gateway.inspection import Refused
from chatproof.gateway.settings import Settings

_ORDINARY_BYTES = 1 << 16
_BUSY = Refused("overloaded", "the gateway holds as many request bodies as it may; try again shortly", status=503)


class Bodies:
    def __init__(self, settings: Settings) -> None:
        self._largest = settings.max_body
        self._free = max(settings.max_in_flight, settings.max_body)
        self._seconds = 2 * settings.client_timeout
        self._ordinary = min(_ORDINARY_BYTES, self._largest)
        #: The room that the last request to be turned away needed, or else what an ordinary one does.
        self._wanted = self._ordinary
        self._held: dict[int, int] = {}
        self._too_large = Refused(
            "too_large", f"the body is larger than the limit of {self._largest:,} bytes", status=413
        )

    @property
    def is_saturated(self) -> bool:
        return self._free < self._wanted

    def _turn_away(self, size: int) -> Refused:
        self._wanted = size
        return _BUSY

    async def read(self, request: web.Request) -> bytes | Refused:
        """The body counts against the bound until `release`."""
        declared = request.content_length or 0
        if declared > self._largest:
            return self._too_large
        if declared > self._free:
            return self._turn_away(declared)
        try:
            if request.content.is_eof():
                return await self._read(request)
            return await asyncio.wait_for(self._read(request), self._seconds)
        except asyncio.TimeoutError:
            return Refused("invalid_request", f"the body did not arrive within {self._seconds:g} s", status=408)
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
                return self._turn_away(len(chunk))
            self._free -= len(chunk)
            self._held[id(request)] = size
            chunks.append(chunk)
        return b"".join(chunks)

    def release(self, request: web.Request) -> None:
        self._free += self._held.pop(id(request), 0)
        if not self.is_saturated:
            self._wanted = self._ordinary
