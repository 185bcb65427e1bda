"""The gateway's routes, and its life from start to stop."""

import asyncio
import contextlib
import logging
import signal
from collections.abc import AsyncIterator, Callable
from concurrent.futures import BrokenExecutor
from functools import partial
from typing import Any

import aiohttp
from aiohttp import web
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    generate_latest,
)

from chatproof.gateway import drift
from chatproof.gateway.inspection import Inspector, Refused
from chatproof.gateway.relay import UpstreamDown, error_response, relay
from chatproof.gateway.settings import Settings
from chatproof.guard.guard import Guard
from chatproof.guard.loading import load_checked
from chatproof.guard.reviewed import refuse_dangerous
from chatproof.pin.lockfile import read_lock
from chatproof.pin.verify import check_models
from chatproof.sources.server import Server
from chatproof.support.errors import ChatproofError, InputError
from chatproof.support.invisible import escaped
from chatproof.support.workers import call_prepared, worker_pool

log = logging.getLogger("chatproof.gateway")

_CHAT = "/v1/chat/completions"
_LLAMA_CPP_MEDIA_MARKER = "<__media__>"
# A larger body is inspected in another process, since parsing it would hold up every stream.
_INLINE_BYTES = 32 << 10
_RETRY_SECONDS = 1


class _Workers:
    """Processes that run one function, and are replaced if they die."""

    def __init__(self, function: Callable[..., Any], size: int) -> None:
        self._start = partial(worker_pool, function, size)
        self._pool = self._start()

    async def run(self, argument: Any) -> Any:
        pool = self._pool
        try:
            return await asyncio.wrap_future(pool.submit(call_prepared, argument))
        except BrokenExecutor:
            if pool is self._pool:
                pool.shutdown(wait=False)
                self._pool = self._start()
            raise InputError("a worker process of the gateway died; try again") from None

    def stop(self) -> None:
        self._pool.shutdown(cancel_futures=True)


class Gateway:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.lock = settings, read_lock(settings.lock)
        self.root = Server(settings.upstream).root
        check_models(settings.source, self.lock)
        loaded = load_checked(settings.source, self.lock)
        refuse_dangerous(loaded.surface)
        markers = (*settings.markers, _LLAMA_CPP_MEDIA_MARKER)
        self.inspect = Inspector(Guard(loaded, roles=settings.roles, markers=markers, cache_bytes=0), settings)
        self.verified = drift.check_upstream(settings, self.lock)
        if not self.verified.upstream_checked:
            log.warning("%s does not show its template, so only the source is checked for drift", self.root)
        #: Why requests are being turned away, if they are.
        self.problem: str | None = None
        self.check_now = asyncio.Event()
        # The check has a worker of its own, so that large requests cannot hold it up.
        self.checker = _Workers(partial(drift.check_again, settings, self.lock), 1)
        self.inspectors = _Workers(self.inspect, 2)
        self.registry = registry = CollectorRegistry()
        self.requests = Counter("chatproof_requests", "Chat requests, by outcome.", ["outcome"], registry=registry)
        self.guard_seconds = Histogram(
            "chatproof_guard_seconds",
            "Time spent guarding.",
            registry=registry,
            buckets=(0.001, 0.01, 0.1, 1),
        )
        self.open_requests = Gauge("chatproof_open_requests", "Requests now with the upstream.", registry=registry)
        Gauge("chatproof_drift", "1 while the last check failed.", registry=registry).set_function(
            lambda: bool(self.problem)
        )

    def application(self) -> web.Application:
        app = web.Application(client_max_size=self.settings.max_body)
        app.cleanup_ctx.append(self._lifetime)
        app.add_routes(
            [
                web.post(_CHAT, self._chat),
                web.get("/health", self._health),
                web.get("/metrics", self._metrics),
                web.route("*", "/{path:.*}", self._other),
            ]
        )
        return app

    async def _lifetime(self, _: web.Application) -> AsyncIterator[None]:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=10),
            cookie_jar=aiohttp.DummyCookieJar(),
        ) as self.session:
            watcher = asyncio.create_task(self._watch())
            yield
            watcher.cancel()
        self.checker.stop()
        self.inspectors.stop()

    async def _watch(self) -> None:
        while True:
            interval = self.settings.check_interval
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(
                    self.check_now.wait(), min(interval, _RETRY_SECONDS) if self.problem else interval
                )
            self.check_now.clear()
            problem = None
            try:
                self.verified = await self.checker.run(self.verified)
            except Exception as error:  # Whatever stops the check stops the traffic.
                problem = str(error) or type(error).__name__
            if problem != self.problem:
                log.warning("answering 503: %s", escaped(problem)) if problem else log.info("the check passes again")
            self.problem = problem

    async def _health(self, _: web.Request) -> web.Response:
        document = {
            "status": "drift" if self.problem else "ok",
            "upstream_checked": self.verified.upstream_checked,
        }
        return web.json_response(document, status=503 if self.problem else 200)

    async def _metrics(self, _: web.Request) -> web.Response:
        return web.Response(body=generate_latest(self.registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    def _refuse(self, status: int, code: str, message: str, logged: str = "") -> web.Response:
        self.requests.labels(code).inc()
        log.info("refused (%s) %s", code, escaped(logged))
        return error_response(status, code, message)

    async def _body(self, request: web.Request) -> bytes | web.Response:
        if self.problem:
            return self._refuse(503, "drift", "the model could not be verified against its lock; see the gateway's log")
        with contextlib.suppress(web.HTTPRequestEntityTooLarge):
            if (request.content_length or 0) <= self.settings.max_body:
                return await request.read()
        return self._refuse(413, "too_large", f"the body is larger than the limit of {self.settings.max_body:,} bytes")

    async def _chat(self, request: web.Request) -> web.StreamResponse:
        if isinstance(data := await self._body(request), web.Response):
            return data
        try:
            with self.guard_seconds.time():
                result = self.inspect(data) if len(data) <= _INLINE_BYTES else await self.inspectors.run(data)
        except ChatproofError as error:
            return self._refuse(500, "worker_died", str(error))
        if isinstance(result, Refused):
            return self._refuse(400, *result)
        models = self.verified.models
        if models is not None and not (isinstance(result.model, str) and result.model in models):
            return self._refuse(404, "model_not_found", f"this gateway serves only {', '.join(sorted(models))}")
        headers = {}
        if result.changed:
            log.info("neutralized %s", escaped("; ".join(result.changed)))
            headers["X-Chatproof-Changed"] = str(len(result.changed))
        self.requests.labels("changed" if result.changed else "unchanged").inc()
        return await self._forward(request, _CHAT, result.body, "application/json", headers)

    async def _other(self, request: web.Request) -> web.StreamResponse:
        path = request.path
        if path not in self.settings.routes and (request.method, path) != ("GET", "/v1/models"):
            return self._refuse(404, "route_not_allowed", f"this gateway serves POST {_CHAT} and GET /v1/models")
        if isinstance(data := await self._body(request), web.Response):
            return data
        return await self._forward(request, path, data, request.headers.get("Content-Type", "application/json"), {})

    async def _forward(
        self, request: web.Request, path: str, body: bytes, kind: str, headers: dict[str, str]
    ) -> web.StreamResponse:
        try:
            with self.open_requests.track_inprogress():
                return await relay(self.session, request, self.root + path, body, kind, headers)
        except UpstreamDown as down:
            log.warning("the upstream failed: %s", escaped(str(down)))
            self.requests.labels("upstream_failed").inc()
            if self.verified.upstream_checked:
                self.check_now.set()  # It may come back with another template.
            return down.response


def run_gateway(settings: Settings, started: Callable[[str], None]) -> None:
    """Serves until SIGINT or SIGTERM. Raises DriftError, without listening, if the first check fails."""
    logging.basicConfig(format="%(asctime)s %(message)s")
    log.setLevel(logging.INFO)
    asyncio.run(_serve(Gateway(settings), started))


async def _serve(gateway: Gateway, started: Callable[[str], None]) -> None:
    settings, stop = gateway.settings, asyncio.Event()
    # aiohttp logs the bytes of a request that it cannot parse.
    quiet = logging.getLogger("chatproof.gateway.http")
    quiet.addFilter(
        lambda record: not (record.exc_info and isinstance(record.exc_info[1], aiohttp.http.HttpProcessingError))
    )
    runner = web.AppRunner(
        gateway.application(), handler_cancellation=True, access_log=None, logger=quiet, shutdown_timeout=5
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, settings.host, settings.port, backlog=1024).start()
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
    finally:
        await runner.cleanup()
