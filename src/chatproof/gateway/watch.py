"""Keeps the catalogue of served models current."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from chatproof.gateway import drift
from chatproof.gateway.catalogue import Catalogue, Router
from chatproof.gateway.inspection import Inspector
from chatproof.gateway.settings import Settings
from chatproof.gateway.workers import WorkerDied, Workers
from chatproof.support.errors import InputError
from chatproof.support.invisible import escaped

log = logging.getLogger("chatproof.gateway")

_RETRY_SECONDS_WHILE_DOWN, _RETRY_SECONDS_WITH_A_PROBLEM = 1, 5


class Watch:
    """Makes the first check as it is built, and raises if no model can be served."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        catalogue, inspectors, errors = drift.check(settings, Catalogue())
        if catalogue.is_down and errors:
            raise errors[0]
        if catalogue.is_down:
            raise InputError(
                f"{settings.upstream}: lists no model under the name of a lock or of its source; add one of them"
            )
        if not catalogue.upstream_checked:
            log.warning("%s does not show its template, so only the source is checked for drift", settings.upstream)
        self._report(Catalogue(), catalogue)
        _report_seals(inspectors)
        self.router = Router(catalogue, inspectors)
        self.check_now = asyncio.Event()

    async def run(self, changed: Callable[[Router], None]) -> None:
        # The check has a worker of its own, so that large requests cannot hold it up.
        checker = Workers(1)
        checker.prepare(partial(drift.check_again, self._settings))
        try:
            while True:
                before = self.router.catalogue
                await self._wait(before)
                try:
                    catalogue, built, _ = await checker.run(before)
                except WorkerDied as error:
                    catalogue, built = replace(before, problem=str(error)), {}
                if catalogue != before:
                    kept = {path: each for path, each in self.router.inspectors.items() if path in catalogue.models}
                    self._report(before, catalogue)
                    _report_seals(built)
                    self.router = Router(catalogue, {**kept, **built})
                    changed(self.router)
        finally:
            await checker.stop()

    async def _wait(self, catalogue: Catalogue) -> None:
        seconds = self._settings.check_interval
        if catalogue.is_down or catalogue.problems:
            seconds = min(seconds, _RETRY_SECONDS_WHILE_DOWN if catalogue.is_down else _RETRY_SECONDS_WITH_A_PROBLEM)
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self.check_now.wait(), seconds)
        self.check_now.clear()

    def _report(self, before: Catalogue, now: Catalogue) -> None:
        for problem in now.problems:
            if problem not in before.problems:
                log.warning("answering 503: %s", escaped(problem))
        if before.problems and not now.problems:
            log.info("the check passes again")
        for path, model in now.models.items():
            if model.names is None or model.problem or model == before.models.get(path):
                continue
            if model.names:
                log.info("%s is served as %s", escaped(path), escaped(", ".join(sorted(model.names))))
            else:
                log.warning("%s is not served: the upstream lists no model by its name or its source's", escaped(path))


def _report_seals(inspectors: Mapping[str, Inspector]) -> None:
    for path, inspector in inspectors.items():
        if not inspector.seals:
            log.warning("%s seals nothing: it is from before version 3, or code renders its prompts", escaped(path))
        elif not inspector.asks_server:
            log.warning("%s: the server does not show its prompts, so the seal checks our own render", escaped(path))
