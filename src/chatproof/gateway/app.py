"""The way of one request through the gateway."""

import asyncio
import contextlib
import time
from functools import partial

from aiohttp import web

from chatproof.gateway.audit import audit, log
from chatproof.gateway.bodies import Bodies
from chatproof.gateway.catalogue import Router
from chatproof.gateway.dialects import DIALECTS, dialect_of
from chatproof.gateway.dialects.base import Dialect
from chatproof.gateway.faults import Note
from chatproof.gateway.inspection import Accepted, Refused
from chatproof.gateway.listings import is_listing, is_management, is_page_file, listing
from chatproof.gateway.metrics import Metrics
from chatproof.gateway.origins import Origins
from chatproof.gateway.relay import LOST, Outgoing, Relay
from chatproof.gateway.sealing import ServerRefusal, ServerSeals
from chatproof.gateway.settings import Settings
from chatproof.gateway.watch import Watch
from chatproof.gateway.workers import Briefly, Interrupted, WorkerDied, Workers
from chatproof.sources.engines import LLAMA_SERVER, OLLAMA
from chatproof.sources.server import Server
from chatproof.support.errors import UnapprovedPrompt

# A body that is larger or slower than this is inspected in another process, since it would hold up every stream.
_INLINE_BYTES, _INLINE_SEALED_BYTES, _INLINE_SECONDS = 1 << 20, 1 << 17, 0.03
_WORKERS = 4
_HEALTH_SECONDS = 0.5
_FOREIGN = Refused(
    "foreign_origin", "this Origin or Host is not local; the gateway's operator has --allow-origin", status=403
)
_NO_ROUTE = Refused(
    "route_not_allowed",
    f"this gateway serves POST {', '.join(DIALECTS)}, and the lists of models; "
    "check the client's base URL, or ask the gateway's operator for --allow-route",
    (Note("", "the gateway does not serve this route"),),
    404,
)
_UNMANAGED = Refused(
    "route_not_allowed", "to change models here, the gateway needs --allow-model-management", status=404
)
_LOST = Refused("upstream_failed", "the model server did not answer", status=502)
_STOPPING = Refused("shutting_down", "the gateway is stopping; try again", status=503)


class Gateway:
    def __init__(self, settings: Settings, watch: Watch) -> None:
        self._settings, self._watch = settings, watch
        self._relay = Relay(Server(settings.upstream).root)
        self._server_seals = ServerSeals(self._relay)
        self._bodies, self._origins = Bodies(settings), Origins(settings)
        self._briefly, self._workers = Briefly(_INLINE_SECONDS), Workers(_WORKERS)
        self._watching = asyncio.create_task(watch.run())
        self._handlers: set[asyncio.Task[object]] = set()
        self._metrics = Metrics(lambda: self._status() in ("drift", "degraded"))
        for route in settings.routes:
            if route in DIALECTS:
                log.warning("%s is guarded, so --allow-route adds nothing to it", route)

    async def stop(self, grace_seconds: float) -> None:
        """Lets open requests finish, and then tells the clients of the others why they did not."""
        if self._handlers:
            await asyncio.wait(self._handlers, timeout=grace_seconds)
        self._relay.is_stopping = True
        tasks = [self._watching, *self._handlers]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=1)
        self._workers.stop()
        await self._relay.close()
        self._server_seals.close()

    async def handle(self, request: web.Request) -> web.StreamResponse:
        task = asyncio.current_task()
        assert task
        self._handlers.add(task)
        dialect = dialect_of(request.path, "anthropic-version" in request.headers)
        try:
            answer = _STOPPING if self._relay.is_stopping else await self._answer(request, dialect)
        except asyncio.CancelledError:
            if not self._relay.is_stopping:
                raise
            answer = _STOPPING
        finally:
            self._handlers.discard(task)
            self._bodies.release(request)
        if not isinstance(answer, Refused):
            return answer
        headers = self._record(request, answer) | ({"Retry-After": "1"} if answer.status == 503 else {})
        error = dialect.error(answer.status, answer.code, answer.message)
        response = web.json_response(error, status=answer.status, headers=headers)
        if request.content.exception():
            response.force_close()
        return response

    def _record(self, request: web.Request, refused: Refused) -> dict[str, str]:
        self._metrics.requests(refused.model, refused.code).inc()
        event = "failed" if refused.code == _LOST.code else "refused"
        return audit(request, event, refused.code, refused.model, refused.notes or [Note("", refused.message)])

    async def _answer(self, request: web.Request, dialect: Dialect) -> web.StreamResponse | Refused:
        method, path = request.method, request.path
        if method in ("GET", "HEAD") and path in ("/health", "/metrics"):
            return await self._health() if path == "/health" else self._metrics.page()
        catalogue = self._watch.router.catalogue
        if catalogue.is_waiting or not catalogue.models:  # Which engine it is, and so who may call it, is not known.
            return catalogue.why_down
        engine = catalogue.engine
        if (is_ollama := engine == OLLAMA) and self._origins.is_foreign(request.headers):
            return _FOREIGN
        if is_ollama and is_management(method, path) and path not in self._settings.routes:
            return await self._manage(request, dialect) if self._settings.manages_models else _UNMANAGED
        is_guarded = method == "POST" and path in DIALECTS
        is_preflight = method == "OPTIONS" and is_ollama and self._is_served(path)
        is_allowed = path in self._settings.routes and path not in DIALECTS
        is_read_only = is_listing(method, path) or (engine == LLAMA_SERVER and is_page_file(method, path))
        if not (is_guarded or is_preflight or is_allowed or is_read_only):
            return _NO_ROUTE
        if isinstance(body := await self._bodies.read(request), Refused):
            return body
        await self._watch.settle()
        if (catalogue := self._watch.router.catalogue).is_down:
            return catalogue.why_down
        outgoing: Outgoing | Refused
        if is_guarded:
            outgoing = await self._guarded(request, body, dialect)
        elif is_preflight:
            outgoing = Outgoing(path if path in DIALECTS else "/", b"", dialect)
        elif is_read_only:
            outgoing = listing(catalogue, path, request.query.get("model"), body, dialect)
        else:
            outgoing = await self._unguarded(request, body, dialect)
        del body  # A stream can last for minutes.
        return outgoing if isinstance(outgoing, Refused) else await self._forward(request, outgoing, is_ollama)

    async def _manage(self, request: web.Request, dialect: Dialect) -> web.StreamResponse | Refused:
        """The body can be a whole model, so it is passed on as it arrives."""
        audit(request, "passed", "model_management", "", [Note("", "a request to change the server's models")])
        outgoing = Outgoing(request.path, request.content if request.body_exists else b"", dialect)
        try:
            return await self._forward(request, outgoing, passes_cors=True)
        finally:
            self._watch.doubt()

    def _is_served(self, path: str) -> bool:
        return path in DIALECTS or path in self._settings.routes or is_listing("GET", path) or is_listing("POST", path)

    async def _guarded(self, request: web.Request, body: bytes, dialect: Dialect) -> Outgoing | Refused:
        path, start, router = request.path, time.perf_counter(), self._watch.router
        result = await self._inspect(router, body, path)
        self._metrics.guard_seconds(result.model).observe(time.perf_counter() - start)
        if isinstance(result, Refused):
            return result
        if refused := await self._sealed(request, result, router):
            return refused._replace(model=result.model)
        outgoing = Outgoing(path, result.body, dialect, restorer=result.restorer, model=result.model)
        if result.changed:
            outgoing.reply_headers = audit(request, "changed", "neutralized", result.model, result.changed)
            outgoing.reply_headers["X-Chatproof-Changed"] = str(len(result.changed))
        self._metrics.requests(result.model, "changed" if result.changed else "unchanged").inc()
        return outgoing

    async def _sealed(self, request: web.Request, accepted: Accepted, router: Router) -> Refused | None:
        breach, inspector = accepted.breach, router.inspectors.get(accepted.key)
        if inspector and inspector.seals and inspector.asks_server:
            try:
                await self._server_seals.check(request, accepted.body, inspector.seals, router.catalogue.engine or "")
            except UnapprovedPrompt as error:
                breach = error
            except ServerRefusal as error:
                if not self._settings.monitor:
                    note = Note("body", f"the model server answered {error.status}")  # Its words can quote the request.
                    message = f"the model server refused this request: {error}"
                    return Refused("upstream_refused", message, (note,), error.status)
            except LOST:
                self._watch.doubt()
                return _LOST
        if not breach:
            return None
        self._metrics.breaches(accepted.model, breach.rule).inc()
        note = Note("prompt", f"the template {breach.words}; {breach}")
        if self._settings.monitor:
            audit(request, "passed", "unapproved_prompt", accepted.model, [note])
            return None
        return Refused("unapproved_prompt", str(breach), (note,))

    async def _unguarded(self, request: web.Request, body: bytes, dialect: Dialect) -> Outgoing | Refused:
        kind, router = request.headers.get("Content-Type", "application/json"), self._watch.router
        if body and router.catalogue.checks_names:
            if isinstance(result := await self._inspect(router, body, request.path), Refused):
                return result
            kind = "application/json"  # The model's name was read from JSON, so the server must read JSON too.
        return Outgoing(request.path, body, dialect, kind)

    async def _inspect(self, router: Router, body: bytes, path: str) -> Accepted | Refused:
        if len(body) <= (_INLINE_SEALED_BYTES if router.seals_locally else _INLINE_BYTES):
            with contextlib.suppress(Interrupted):
                return self._briefly(router, body, path)
        seconds = self._settings.guard_timeout
        try:
            return await asyncio.wait_for(self._workers.run(router, body, path), seconds)
        except asyncio.TimeoutError:
            message = f"guarding this request took over {seconds:g} s; shorten it, or raise --guard-timeout"
            return Refused("guard_timeout", message, status=503)
        except WorkerDied as error:
            return Refused("worker_died", str(error), status=500)

    async def _forward(
        self, request: web.Request, outgoing: Outgoing, passes_cors: bool
    ) -> web.StreamResponse | Refused:
        self._metrics.open_requests.inc()
        try:
            return await self._relay.send(request, outgoing, passes_cors, partial(self._bodies.release, request))
        except LOST as error:
            self._watch.doubt()  # It may come back with another template.
            lost = _LOST._replace(notes=(Note("", type(error).__name__),), model=outgoing.model)
            if outgoing.stream is None:
                return lost
            self._record(request, lost)
            return outgoing.stream
        finally:
            self._metrics.open_requests.dec()

    def _status(self) -> str:
        if (catalogue := self._watch.router.catalogue).is_down:
            return catalogue.why_down.code
        return "degraded" if catalogue.problems else "ok"

    async def _health(self) -> web.Response:
        """It looks at the upstream as a request does, but a probe is not kept waiting for a slow check."""
        await asyncio.wait([asyncio.create_task(self._watch.settle())], timeout=_HEALTH_SECONDS)
        catalogue = self._watch.router.catalogue
        status = "saturated" if self._bodies.is_saturated and not catalogue.is_down else self._status()
        document = {"status": status, "upstream_checked": catalogue.engine is not None}
        return web.json_response(document, status=200 if status in ("ok", "degraded") else 503)
