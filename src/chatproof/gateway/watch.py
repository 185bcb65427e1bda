"""Keeps the catalogue of served models current."""

import asyncio
import contextlib
import time
from collections.abc import Mapping

from chatproof.gateway import drift
from chatproof.gateway.audit import log
from chatproof.gateway.catalogue import Catalogue, Router
from chatproof.gateway.inspection import Inspector
from chatproof.gateway.settings import Settings
from chatproof.gateway.upstream import fingerprint
from chatproof.gateway.workers import WorkerDied, Workers
from chatproof.sources.server import NotReady, Server
from chatproof.support.errors import InputError

_RETRY_SECONDS_WHILE_DOWN, _RETRY_SECONDS_WITH_A_PROBLEM = 1, 5
# No server restarts and loads a model in less time than this.
_TRUSTED_SECONDS = 0.25


class Watch:
    """Makes the first check as it is built. Raises if no model can be served, unless the upstream is not up yet."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._server = settings, Server(settings.upstream)
        try:
            catalogue, inspectors, errors = drift.check(settings, Catalogue())
        except NotReady as error:
            catalogue, inspectors, errors = drift.stopped(Catalogue(), error)
        if catalogue.is_down and not catalogue.is_waiting:
            unlisted = f"{settings.upstream}: lists no model under the name of a lock or of its source; add one of them"
            raise errors[0] if errors else InputError(unlisted)
        self._report(Catalogue(), catalogue, inspectors)
        self.router = Router(catalogue, inspectors)
        self._check_now, self._looking, self._trusted_until = asyncio.Event(), asyncio.Lock(), 0.0
        #: Set once a check that began after the last doubt has ended.
        self._settled = asyncio.Event()
        self._settled.set()

    def doubt(self) -> None:
        """The upstream may have changed, so requests wait for a new check."""
        if not self._check_now.is_set():
            self._settled = asyncio.Event()
            self._check_now.set()

    async def settle(self) -> None:
        """A server can restart while no request is there to fail, so it is asked whether it is still the same."""
        catalogue = self.router.catalogue
        if not catalogue.engine or catalogue.problem:
            return
        async with self._looking:
            if self._settled.is_set() and time.monotonic() >= self._trusted_until:
                if await asyncio.to_thread(fingerprint, self._server, catalogue.engine) != catalogue.fingerprint:
                    self.doubt()
                # A client that can manage models can replace one at any moment.
                self._trusted_until = time.monotonic() + (0 if self._settings.manages_models else _TRUSTED_SECONDS)
        await self._settled.wait()

    async def run(self) -> None:
        # The check has a worker of its own, so that large requests cannot hold it up.
        checker = Workers(1)
        try:
            while True:
                before = self.router.catalogue
                await self._wait(before)
                settled = self._settled
                try:
                    catalogue, built, _ = await checker.run(drift.check_again, self._settings, before)
                except WorkerDied as error:
                    catalogue, built, _ = drift.stopped(before, error)
                if catalogue != before:
                    kept = {path: each for path, each in self.router.inspectors.items() if path in catalogue.models}
                    self._report(before, catalogue, built)
                    self.router = Router(catalogue, {**kept, **built})
                settled.set()
        finally:
            checker.stop()

    async def _wait(self, catalogue: Catalogue) -> None:
        seconds = self._settings.check_interval
        if catalogue.is_down or catalogue.problems:
            seconds = min(seconds, _RETRY_SECONDS_WHILE_DOWN if catalogue.is_down else _RETRY_SECONDS_WITH_A_PROBLEM)
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._check_now.wait(), seconds)
        self._check_now.clear()

    def _report(self, before: Catalogue, now: Catalogue, built: Mapping[str, Inspector]) -> None:
        for problem in now.problems:
            if problem not in before.problems:
                log.warning("%s: %s", "waiting" if now.is_waiting else "answering 503", problem)
        if before.problems and not now.problems:
            log.info("the check passes")
        if now.models and not before.models and not now.engine:
            log.warning("%s does not show its template, so only the source is checked", self._settings.upstream)
        for path, model in now.models.items():
            if model.names is None or model.problem or model == before.models.get(path):
                continue
            if model.names:
                log.info("%s is served as %s", path, ", ".join(sorted(model.names)))
            else:
                log.warning("%s is not served: the upstream lists no model by its name or its source's", path)
        for path, inspector in built.items():
            if not now.models[path].has_source:
                log.warning("%s is served without its source, so only what the server shows is checked", path)
            if not inspector.seals:
                log.warning("%s seals nothing: it is from before version 3, or code renders its prompts", path)
            elif not inspector.asks_server:
                log.warning("%s: the server does not show its prompts, so the seal checks our own render", path)
