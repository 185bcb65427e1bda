"""The render check: whether the template makes a marker out of strings that are each safe alone.

Tracing who wrote each character is exact and slow. So the request is first rendered as plain text, with every marker
that may be there renamed: the template's own, and those of accepted reasoning. If that prompt spells no marker, none
was forged. Only otherwise is it traced.
"""

import contextlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from jinja2 import TemplateError

from chatproof.chat.paths import KEY, Found, Path
from chatproof.gateway.dialects.base import Conversation, Json
from chatproof.gateway.forms import as_parts, as_text, simplified, texts_of, with_text_arguments
from chatproof.gateway.plain_template import plain_template, renamed, renamed_at
from chatproof.gateway.screening import reasoning_markers
from chatproof.guard.core import GuardCore
from chatproof.guard.text.breaks import Breaker
from chatproof.guard.text.requests import rendered_forgeries, results_of
from chatproof.model.markers import MARKER_SHAPE
from chatproof.support.errors import ChatproofError, RequestError
from chatproof.template.jinja.environment import may_change_containers

_REPLACEMENT = re.compile(r"""replace\(\s*(['"])([^'"]+)\1\s*,\s*(['"])(.*?)\3""")
_READS_PARTS = re.compile(r"""\.text\b|['"]text['"]""")


class Forgery(NamedTuple):
    found: Found
    #: The request's strings that the marker was made from.
    sources: list[str]


class Unrendered(RequestError):
    """The template failed on every form of the request."""


class Untraced(RequestError):
    """The prompt spells a marker, and who wrote it could not be traced."""


class RenderCheck:
    def __init__(self, core: GuardCore, breaker: Breaker, trusted_tools: tuple[str, ...]) -> None:
        self._core, self._breaker, self._trusted_tools = core, breaker, trusted_tools
        self._variables = {name: renamed(value, core.markers) for name, value in core.renderer.variables.items()}
        self._reads_parts = any(map(_READS_PARTS.search, core.renderer.templates.values()))
        # Compile now, because a request that had to would be interrupted as too slow before it was done.
        for tools in (None, list[Json]()):
            for render in (self._plain, self._traced):
                with contextlib.suppress(Exception):
                    render(Conversation([{"role": "user", "content": "."}], tools, {}))

    def forgeries(self, conversation: Conversation, has_reasoning: bool) -> list[Forgery]:
        """Raises Unrendered or Untraced if the template cannot say."""
        if not self._core.renderer.templates:
            return self._without_template(conversation)
        if not (found := self._in_any_form(conversation, has_reasoning)):
            return []
        # The template saw a message's parts as one string, but it is the parts that can be screened again.
        contents = [message.get("content") for message in conversation.messages]
        parts = {"".join(texts): texts for texts in (texts_of(each) for each in contents if type(each) is list)}
        return [
            Forgery(marker, [*sources, *(text for source in sources for text in parts.get(source, ()) if text)])
            for marker, sources in found
        ]

    def _in_any_form(self, conversation: Conversation, has_reasoning: bool) -> list[Forgery]:
        """Tries the usual forms of the messages first, and the others only if the template fails on those."""
        messages = conversation.messages
        has_parts = self._reads_parts and any(type(message.get("content")) is list for message in messages)
        token = may_change_containers.set(True)
        try:
            for forms in ((as_text, as_parts) if has_parts else (as_text,), (with_text_arguments,)):
                results = []
                for form in forms:
                    with contextlib.suppress(Unrendered):
                        formed = conversation._replace(messages=list(map(form, messages)))
                        results.append(self._check(formed, has_reasoning))
                if results:
                    return [forgery for found in results for forgery in found]
            return self._check(simplified(conversation), False)
        finally:
            may_change_containers.reset(token)

    def refuses_the_structure(self, conversation: Conversation) -> bool:
        """Whether the template turns down this sequence of roles on purpose, whatever is said in it."""
        messages, _, variables = simplified(conversation)
        blank = [{"role": message["role"], "content": "."} for message in messages]
        if any(message["role"] not in ("user", "assistant") for message in blank):
            return False  # Servers have their own ways to fit tools and other roles to a template.
        try:
            self._plain(Conversation(blank, None, variables))
        except Exception as error:
            return type(error) is TemplateError
        return False

    def _plain(self, conversation: Conversation) -> str:
        messages, tools, variables = conversation
        template = plain_template(self._core.renderer.source(None, tools), self._core.markers)
        defaults = {"documents": None, "add_generation_prompt": True}
        return template.render({**self._variables, **defaults, **variables, "messages": messages, "tools": tools})

    def _check(self, conversation: Conversation, has_reasoning: bool) -> list[Forgery]:
        if self._core.matches_by_spelling:
            messages = [
                self._with_reasoning_renamed(message) if has_reasoning else dict(message)
                for message in conversation.messages
            ]
            try:
                prompt = self._plain(conversation._replace(messages=messages))
            except Exception as error:  # A template can raise anything.
                raise Unrendered(f"the chat template refuses this request: {str(error)[:300]}") from None
            if not self._breaker.has_marker(prompt):
                return []
        return self._traced(conversation)

    def _with_reasoning_renamed(self, message: Json) -> Json:
        text = message["content"]
        if message["role"] == "assistant" and type(text) is str:
            text = renamed_at(text, [start for start, _ in reasoning_markers(text, self._core.allowances)])
        return {**message, "content": text}

    def _traced(self, conversation: Conversation) -> list[Forgery]:
        messages, tools, variables = conversation
        allow = dict.fromkeys(results_of(messages, self._trusted_tools), self._core.markers.spellings)
        try:
            rendered = self._core.render(messages, tools, allow=allow, **{"add_generation_prompt": True, **variables})
        except ChatproofError as error:
            raise (Untraced if self._core.matches_by_spelling else Unrendered)(str(error)) from None
        request = {**variables, "messages": messages, "tools": tools}
        return [
            Forgery(found, [_string_at(request, origin.path) for origin in rendered.origins(*span) if origin.path])
            for span, found in self._core.forged(rendered).items()
        ]

    def _without_template(self, conversation: Conversation) -> list[Forgery]:
        if self._core.matches_by_spelling:
            return []
        return [
            Forgery(found, [text])
            for message in conversation.messages
            for text in strings_of(message)
            for found in rendered_forgeries(self._core, [{"content": text}], None, None, {})
        ]


def placeholders(core: GuardCore) -> Iterator[str]:
    """Tags that a template replaces with a marker. The marker is then the template's, but the request chose it."""
    for source in core.renderer.templates.values():
        for _, old, _, new in _REPLACEMENT.findall(source):
            if MARKER_SHAPE.fullmatch(old) and core.markers.pattern.search(new):
                yield old


def strings_of(value: Any) -> Iterator[str]:
    if type(value) is str:
        yield value
    for item in (*value, *value.values()) if type(value) is dict else value if type(value) is list else ():
        yield from strings_of(item)


def _string_at(request: Any, path: Path) -> str:
    if path[-1] is KEY:
        return str(path[-2])
    for step in path:
        request = request[step]
    return str(request)
