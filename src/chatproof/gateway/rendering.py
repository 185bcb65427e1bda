"""The render check as the gateway makes it: on the forms that servers use, and without tracing where it can.

Tracing who wrote each character is exact and slow. So the request is first rendered as plain text, with every marker
that may be there renamed: the template's own, and those of accepted reasoning. If that prompt spells no marker, none
was forged. Only otherwise is it traced.
"""

import contextlib
import re
from collections.abc import Iterator

from jinja2 import TemplateError

from chatproof.chat.context import Request, template_context
from chatproof.chat.forms import Json, as_parts, as_text, simplified, with_text_arguments
from chatproof.gateway.plain_template import TAG, plain_template, renamed
from chatproof.guard.core import GuardCore
from chatproof.guard.text.breaks import breaker_for
from chatproof.guard.text.render_check import Forgery, RenderCheck, Untraced
from chatproof.guard.text.screen import reasoning_markers
from chatproof.model.markers import MARKER_SHAPE, break_at
from chatproof.support.errors import ChatproofError, RequestError
from chatproof.template.jinja.environment import may_change_containers

_REPLACEMENT = re.compile(r"""replace\(\s*(['"])([^'"]+)\1\s*,\s*(['"])(.*?)\3""")
_READS_PARTS = re.compile(r"""\.text\b|['"]text['"]""")


class Unrendered(RequestError):
    """The template failed on this form of the request."""


class ServerRenderCheck(RenderCheck):
    def __init__(self, core: GuardCore, trusted_tools: tuple[str, ...]) -> None:
        super().__init__(core, trusted_tools)
        self._breaker = breaker_for(core.markers.spellings)
        self._variables = {name: renamed(value, core.markers) for name, value in core.renderer.variables.items()}
        self._reads_parts = any(map(_READS_PARTS.search, core.renderer.templates.values()))
        # Compile now, because a request that had to would be interrupted as too slow before it was done.
        for tools in (None, list[Json]()):
            for render in (self._plain, super()._check):
                with contextlib.suppress(Exception):
                    render(Request([{"role": "user", "content": "."}], tools, {}))

    def _in_any_form(self, request: Request) -> list[Forgery]:
        """Tries the usual forms of the messages first, and the others only if the template fails on those."""
        has_parts = self._reads_parts and any(type(message.get("content")) is list for message in request.messages)
        token = may_change_containers.set(True)
        try:
            for forms in ((as_text, as_parts) if has_parts else (as_text,), (with_text_arguments,)):
                with contextlib.suppress(Unrendered):
                    return self._in_forms(request, forms)
            return self._check(request._replace(messages=simplified(request.messages)))
        finally:
            may_change_containers.reset(token)

    def refuses_the_structure(self, request: Request) -> bool:
        """Whether the template turns down this sequence of roles on purpose, whatever is said in it."""
        blank = [{"role": message["role"], "content": "."} for message in simplified(request.messages)]
        if any(message["role"] not in ("user", "assistant") for message in blank):
            return False  # Servers have their own ways to fit tools and other roles to a template.
        try:
            self._plain(Request(blank, None, request.variables))
        except Exception as error:
            return type(error) is TemplateError
        return False

    def _plain(self, request: Request) -> str:
        template = plain_template(self._core.renderer.source(None, request.tools), self._core.markers)
        return template.render(template_context(self._variables, request.members(), None))

    def _check(self, request: Request) -> list[Forgery]:
        if self._core.matches_by_spelling:
            try:
                prompt = self._plain(request._replace(messages=list(map(self._renamed, request.messages))))
            except Exception as error:  # A template can raise anything.
                raise Unrendered(f"the chat template refuses this request: {str(error)[:300]}") from None
            if not self._breaker.has_marker(prompt):
                return []
        try:
            return super()._check(request._replace(variables={"add_generation_prompt": True, **request.variables}))
        except ChatproofError as error:
            raise (Untraced if self._core.matches_by_spelling else Unrendered)(str(error)) from None

    def _renamed(self, message: Json) -> Json:
        text = message["content"]
        if message["role"] == "assistant" and type(text) is str:
            text = break_at(text, [start + 1 for start, _ in reasoning_markers(text, self._core.allowances)], TAG)
        return {**message, "content": text}


def placeholders(core: GuardCore) -> Iterator[str]:
    """Tags that a template replaces with a marker. The marker is then the template's, but the request chose it."""
    for source in core.renderer.templates.values():
        for _, old, _, new in _REPLACEMENT.findall(source):
            if MARKER_SHAPE.fullmatch(old) and core.markers.pattern.search(new):
                yield old
