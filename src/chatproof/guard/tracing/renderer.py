"""Renders a request to the stock text, and says which markers in it the template wrote."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate
from typing import Any

from chatproof.chat.context import template_context
from chatproof.chat.forms import REASONING_FIELDS, Handover
from chatproof.chat.paths import KEY, Path, json_path, malformed
from chatproof.chat.types import WithPlaceholders, request_int
from chatproof.chat.validation import checked_messages, checked_objects, role_of
from chatproof.chat.walker import Visitor
from chatproof.guard.allowances import Allowances
from chatproof.guard.tracing import traced as t
from chatproof.guard.tracing.compiler import compile_traced
from chatproof.guard.tracing.traced import Span
from chatproof.model.markers import Markers
from chatproof.model.surface import DEFAULT
from chatproof.support.errors import ChatproofError, InputError, OriginError, RequestError, some_of

# Like a role, a part's type is one of a fixed set, and templates build markers from it.
_PART_TYPES = frozenset({"image", "audio", "video"})
_CONTINUE = "CONTINUE_FINAL_MESSAGE_TAG "  # Transformers' spelling, which some templates look for.


@dataclass(slots=True)
class Rendered:
    text: str
    runs: t.Runs
    #: The markers that the template wrote or the caller allowed.
    vouched: list[Span]
    #: Every string in the request that has something to say.
    fields: list[Path]
    roles: list[str]
    #: The template, and the request as it was given to it.
    source: str = ""
    request: Mapping[str, Any] | None = None
    _ends: list[int] | None = None

    def origins(self, start: int, end: int) -> list[t.Origin]:
        if self._ends is None:
            self._ends = list(accumulate(length for length, _ in self.runs))
        first, last = bisect_right(self._ends, start), bisect_right(self._ends, max(start, end - 1))
        return [origin for length, origin in self.runs[first : last + 1] if length]

    def path_at(self, start: int, end: int) -> Path:
        """The request field behind this stretch of the prompt, preferring one that nobody vouches for."""
        origins = sorted(self.origins(start, end), key=lambda origin: origin.vouched)
        return next((origin.path for origin in origins if origin.path), ())

    def dropped(self) -> tuple[str, ...]:
        """The JSON paths of the request's fields that never reached the prompt."""
        reached = {origin.path for _, origin in self.runs}
        return tuple(json_path(path) for path in self.fields if path not in reached)


class _ForTemplate(Visitor):
    def scalar(self, value: float | None, path: Path) -> Any:
        return request_int(value, path) if isinstance(value, int) and type(value) is not bool else value

    def other(self, value: Any, path: Path) -> Any:
        # As in Transformers, a template gets only the type's name of an image or any other object. Its sandbox does
        # not know which of the object's methods are dangerous.
        return self.text(f"<{type(value).__name__}>", path, True)


class Renderer:
    #: Whether to refuse content that is not text or parts, which a template may print all the same.
    checks_fields = True

    def __init__(
        self,
        templates: Mapping[str, str],
        variables: Mapping[str, str],
        markers: Markers,
        roles: frozenset[str],
        handover: Handover,
    ) -> None:
        self._handover = handover
        self.stopped_at: datetime | None = None
        self.templates, self.variables, self.markers, self.roles = templates, variables, markers, roles
        self._own: dict[str, Any] = {name: t.written_by(t.TEMPLATE, value) for name, value in variables.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return Renderer, (self.templates, self.variables, self.markers, self.roles, self._handover)

    def source(self, name: str | None, tools: Any) -> str:
        if name is None:
            name = "tool_use" if tools is not None and "tool_use" in self.templates else DEFAULT
        if name in self.templates:
            return self.templates[name]
        if "{{" in name or "{%" in name:
            return name
        known = f"pass chat_template as one of: {some_of(sorted(self.templates), 20)}"
        raise InputError(f"no chat template named {name!r}; {known if self.templates else 'this tokenizer has none'}")

    def roles_for(self, source: str) -> frozenset[str]:
        return self.roles | compile_traced(source).roles

    def render(
        self,
        conversation: Any,
        allowances: Allowances,
        tools: Any = None,
        documents: Any = None,
        chat_template: str | None = None,
        add_generation_prompt: bool = False,
        continue_final_message: bool | str = False,
        variables: Mapping[str, Any] | None = None,
        now: datetime | None = None,
    ) -> Rendered:
        source = self.source(chat_template, tools)
        messages = checked_messages(conversation, self.roles_for(source), self.checks_fields)
        fields: list[Path] = []

        def trace(text: str, path: Path, untrusted: bool) -> t.Traced:
            last = path[-1]
            if last == "role" or last == "type":
                if path[0] == "messages" and ((len(path) == 3 and last == "role") or text in _PART_TYPES):
                    return t.written_by(t.Origin(path, True), text)
            elif text and last is not KEY:
                fields.append(path)
            spans = () if untrusted else allowances.spans(text, path, messages)
            if type(text) is WithPlaceholders:
                spans = sorted({*spans, *text.spans})
            return _with_vouched(text, path, spans) if spans else t.written_by(t.Origin(path), text)

        objects = {"tools": checked_objects(tools, "tools"), "documents": checked_objects(documents, "documents")}
        walker = _ForTemplate(trace)
        given = {**(variables or {}), **objects, "messages": messages, "add_generation_prompt": add_generation_prompt}
        request = {name: walker.copy(value, (name,)) for name, value in given.items()}
        context = template_context(self._own, request, self._handover)
        chat = context["messages"]
        if (now := now or self.stopped_at) and "strftime_now" in source:
            context.setdefault("strftime_now", lambda form: t.derived(now.strftime(form), form))
        if continue_final_message:
            if not isinstance(continue_final_message, bool | str):
                raise malformed(("continue_final_message",), "expected true, false or the name of a field")
            if add_generation_prompt:
                raise RequestError("continue_final_message and add_generation_prompt exclude each other; pass one")
            _tag_final_message(chat, "content" if continue_final_message is True else continue_final_message)
        template = compile_traced(source).template
        try:
            text = template.render(context)
        except ChatproofError:
            raise
        except Exception as error:  # A template can raise anything, and Transformers would too.
            cause = str(error)[:300].replace("'Traced'", "'str'")
            raise RequestError(f"the chat template refuses this request: {cause}") from error
        if continue_final_message:
            text = _up_to_tag(text)
        plain, runs = str.__str__(text), t.runs_of(text)
        return Rendered(plain, runs, self._vouched(plain, runs), fields, list(map(role_of, messages)), source, given)

    def _vouched(self, text: str, runs: t.Runs) -> list[Span]:
        """Markers whose every character is vouched for. Only the template's own text is searched."""
        search = self.markers.pattern.finditer
        spans: list[Span] = []
        start = position = 0
        for length, origin in runs:
            if length and not origin.vouched:
                if position > start:
                    spans += [match.span() for match in search(text, start, position)]
                start = position + length
                if origin.lost:
                    self._refuse_if_lost(text[position:start], origin)
            position += length
        return spans + [match.span() for match in search(text, start, position)]

    def _refuse_if_lost(self, text: str, origin: t.Origin) -> None:
        findall = self.markers.pattern.findall
        if lost := set(findall(text)).intersection(findall("".join(origin.lost))):
            raise OriginError(
                f"the template passes its own {min(lost)} and request text through one filter, so the guard "
                "cannot tell them apart; apply that filter to the request text alone"
            )


def _with_vouched(text: str, path: Path, spans: Sequence[Span]) -> t.Traced:
    outside, allowed = t.Origin(path), t.Origin(path, True)
    runs, position = [], 0
    for start, end in spans:
        runs += [(start - position, outside), (end - start, allowed)]
        position = end
    return t.traced(text, (*runs, (len(text) - position, outside)))


def _tag_final_message(chat: list[dict[str, Any]], field: str) -> None:
    message, path = chat[-1], ("messages", len(chat) - 1, field)
    value = message.get(field)
    if isinstance(value, list | tuple):
        message = next((part for part in reversed(value) if isinstance(part, dict) and "text" in part), {})
        field, value = "text", message.get("text")
    if not isinstance(value, str):
        raise malformed(path, "continue_final_message needs text here to continue")
    for name in REASONING_FIELDS if field in REASONING_FIELDS else (field,):
        if message.get(name) == value:
            message[name] = value + _CONTINUE


def _up_to_tag(text: str) -> str:
    position = text.rfind(_CONTINUE.strip())
    if position < 0:
        raise RequestError("continue_final_message is set, but the template leaves the final message out")
    # Where the template trimmed the tag's space, it would have trimmed the message's too.
    return text[:position] if text.startswith(_CONTINUE, position) else text[:position].rstrip()
