"""The gateway's life from start to stop."""

import asyncio
import contextlib
import gc
import logging
import signal
import time
from collections.abc import Callable

from aiohttp import http_exceptions, web

from chatproof.gateway.app import Gateway
from chatproof.gateway.audit import log
from chatproof.gateway.dialects import DIALECTS
from chatproof.gateway.settings import Settings
from chatproof.gateway.watch import Watch
from chatproof.support.errors import InputError

_GRACE_SECONDS = 5


def run_gateway(settings: Settings, started: Callable[[str], None]) -> None:
    """Serves until SIGINT or SIGTERM. Raises DriftError, without listening, if the first check fails."""
    watch = Watch(settings)
    gc.collect()
    gc.freeze()  # Otherwise a large request sets off collections that go through every imported module.
    gc.set_threshold(20_000)  # A request's objects hold no cycles, so looking for some while it is read is wasted.
    asyncio.run(_serve(settings, watch, started))


def _is_not_the_clients_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a traceback, with the request's own bytes, for a request that it cannot parse or decompress."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, http_exceptions.HttpProcessingError | web.RequestPayloadError)


async def _drop_slow_readers(server: web.Server, seconds: float) -> None:
    """Ends each connection that has been behind with its reply for this long, which cancels its request too."""
    behind: dict[asyncio.Transport, float] = {}
    while True:
        await asyncio.sleep(min(1, seconds / 4))
        now, transports = time.monotonic(), [each.transport for each in server.connections if each.transport]
        behind = {each: behind.get(each, now) for each in transports if each.get_write_buffer_size()}
        for transport, since in behind.items():
            if now - since >= seconds:
                log.info("dropped %s, which does not read its reply", transport.get_extra_info("peername", "?")[0])
                transport.abort()


async def _serve(settings: Settings, watch: Watch, started: Callable[[str], None]) -> None:
    gateway, stop = Gateway(settings, watch), asyncio.Event()
    quiet = logging.getLogger("chatproof.gateway.http")
    quiet.addFilter(_is_not_the_clients_fault)
    application = web.Application()
    application.add_routes([web.route("*", path, gateway.handle) for path in (*DIALECTS, "/{path:.*}")])
    # The keep-alive time runs until a request's headers are whole, so it is their deadline too.
    runner = web.AppRunner(
        application,
        handler_cancellation=True,
        access_log=None,
        logger=quiet,
        shutdown_timeout=1,
        keepalive_timeout=settings.client_timeout,
    )
    await runner.setup()
    assert runner.server
    dropping = asyncio.create_task(_drop_slow_readers(runner.server, settings.client_timeout))
    site = web.TCPSite(runner, settings.host, settings.port, backlog=1024)
    try:
        try:
            await site.start()
        except OSError as error:
            raise InputError(
                f"cannot listen on {settings.host}:{settings.port} ({error.strerror}); choose another"
            ) from None
        for number in (signal.SIGINT, signal.SIGTERM):
            with contextlib.suppress(NotImplementedError):
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
        host, port = runner.addresses[0][:2]
        started(f"http://{f'[{host}]' if ':' in host else host}:{port}")
        await stop.wait()
        await site.stop()
    finally:
        dropping.cancel()
        await gateway.stop(_GRACE_SECONDS)
        await runner.cleanup()
