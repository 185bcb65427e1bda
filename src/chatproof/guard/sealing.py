"""Holds the guard's prompts to a lock's seals."""

import pickle
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache, partial
from typing import Any

from jinja2 import Template

from chatproof.chat.context import template_context
from chatproof.chat.forms import Handover
from chatproof.model.surface import DEFAULT, with_unix_newlines
from chatproof.pin.lockfile import Lock
from chatproof.seal.check import RenderOutline, SealCheck
from chatproof.seal.outline import Outline
from chatproof.support.errors import RequestError
from chatproof.template.jinja.environment import ChatEnvironment


def _as_loaded(text: str) -> str:
    """Engines change a template's line ends as they load it, in ways that change no prompt."""
    return with_unix_newlines(text).removesuffix("\n")


class Seals:
    """A lock's seals, for a model whose own variables are `variables`."""

    def __init__(self, lock: Lock, variables: Mapping[str, str], handover: Handover | None) -> None:
        self._arguments = (lock, variables, handover)
        self.injected = lock.surface.injected
        self._render = partial(untraced_prompt, variables, handover)
        templates = sorted(lock.surface.templates, key=lambda template: template.language != "jinja")
        self._checks = {_as_loaded(t.text): SealCheck(lock.seals[t.sha256], variables) for t in templates}
        self.check_of = lru_cache(maxsize=64)(self._check_of)

    def for_server(self, has_tools: bool) -> list[SealCheck]:
        """The checks of the templates that a server could choose, with the likeliest first."""
        lock = self._arguments[0]
        used = [
            t
            for t in lock.surface.templates
            if t.name in (DEFAULT, "go", lock.only) or (has_tools and t.name == "tool_use")
        ]
        used.sort(key=lambda template: (template.name != "tool_use", template.language != "go"))
        return list(dict.fromkeys(self.check_of(template.text) for template in used or lock.surface.templates))

    def __reduce__(self) -> tuple[Any, ...]:
        return Seals, self._arguments

    def _check_of(self, source: str) -> SealCheck:
        """A template that the lock does not have may write only what the lock's first one does."""
        return self._checks.get(_as_loaded(source)) or next(iter(self._checks.values()))

    def check(
        self,
        source: str,
        request: Mapping[str, Any],
        prompt: str,
        now: datetime,
        continued: RenderOutline | None = None,
    ) -> None:
        """`continued` renders a request whose last message the model is to continue."""
        render = continued or partial(self._render, source, now)
        self.check_of(source).check(prompt, partial(Outline, request), render, now, continued is not None)

    def render_and_check(self, source: str, request: Mapping[str, Any], now: datetime | None = None) -> None:
        now = now or datetime.now()
        self.check(source, request, self._render(source, now, request), now)


def untraced_prompt(
    variables: Mapping[str, str], handover: Handover | None, source: str, now: datetime, request: Mapping[str, Any]
) -> str:
    # Jinja lets a block `set` write into a dictionary, and what a prompt is compared with must not change.
    copy = pickle.loads(pickle.dumps(request))
    context = template_context({**variables, "strftime_now": now.strftime}, copy, handover)
    try:
        return _compiled(source).render(context)
    except Exception as error:  # A template can raise anything.
        raise RequestError(str(error)[:300]) from None


@lru_cache(maxsize=32)
def _compiled(source: str) -> Template:
    template = ChatEnvironment().from_string(source)
    template.globals = dict(template.globals)  # A ChainMap, which is slow to copy on every render.
    return template
