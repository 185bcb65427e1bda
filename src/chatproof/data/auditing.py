"""Finds the text in one row that would become a control token."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from jinja2 import nodes

from chatproof.chat.context import Request
from chatproof.chat.paths import json_path
from chatproof.chat.validation import checked_messages, checked_objects
from chatproof.chat.walker import strings_in
from chatproof.data.columns import filled
from chatproof.data.conversation import Conversation
from chatproof.data.layouts import conversations_in, unused_columns
from chatproof.data.rendered_text import RenderedText
from chatproof.guard.core import GuardCore
from chatproof.guard.text.fields import FieldScreen
from chatproof.guard.text.render_check import RenderCheck
from chatproof.support.errors import ChatproofError, RequestError
from chatproof.template.jinja.syntax import GENERATION, Parsed

# Filters and methods that pick, measure or trim text, and put no character of their own in its place.
_PASSING_FILTERS = frozenset(
    "count default d dictsort first items join last length list reject rejectattr select selectattr tojson trim".split()
).union(["string", GENERATION])
_PASSING_METHODS = frozenset("endswith get items keys lstrip rstrip split startswith strip values".split())
_SAMPLE = [{"role": role, "content": "Text"} for role in ("system", "user", "assistant", "user", "assistant")]


@dataclass(slots=True)
class Audited:
    #: (field, marker)
    findings: list[tuple[str, str]] = field(default_factory=list)
    #: Well-formed reasoning and tool-call markers in the assistant's turns, and the turns of rendered text.
    expected: int = 0
    error: str = ""


class Auditor:
    def __init__(self, core: GuardCore) -> None:
        self._core = core = core.for_training_data()
        sources = core.renderer.templates.values()
        self._can_skip_render = core.matches_by_spelling and all(map(_only_passes_text, sources))
        self._can_skip_render &= not _touches_text(core)

    def __call__(self, given: Any) -> Audited:
        result, conversation = Audited(), Conversation()
        try:
            row = filled(given)
            conversations = conversations_in(row)
            if not conversations and not any(isinstance(value, str | bytes | list | dict) for value in given.values()):
                raise RequestError("the row has no messages and no text; see docs/training-data.md for the layouts")
            # Another pipeline may well put the other columns in a prompt.
            for name, value in unused_columns(row, conversations).items():
                if name == "text" and isinstance(value, str) and self._audit_rendered(value, result):
                    continue
                for path, text in strings_in(_with_bytes_decoded(value), (name,)):
                    result.findings += [(json_path(path), marker) for marker in self._core.markers_in(text)]
            for conversation in conversations:
                self._audit(conversation, result)
        except ChatproofError as error:
            result.error = conversation.in_row(str(error))
        result.findings = list(dict.fromkeys(result.findings))
        return result

    @cached_property
    def _rendered_text(self) -> RenderedText:
        return RenderedText(self._core)

    def _audit_rendered(self, text: str, result: Audited) -> bool:
        """False for text that is no rendered conversation."""
        markers = self._core.markers.pattern
        if len(found := markers.findall(text)) < 2 or not markers.match(text.lstrip()):
            return False
        stray = list(self._rendered_text.stray_markers(text))
        result.expected += len(found) - len(stray)
        hidden = [marker for marker in self._core.markers_in(text) if marker not in found]
        result.findings += [("text", marker) for marker in stray + hidden]
        return True

    def _audit(self, conversation: Conversation, result: Audited) -> None:
        core, messages, tools = self._core, conversation.messages, conversation.tools
        others = {**conversation.variables, "tools": checked_objects(tools, "tools")}
        review = FieldScreen(checked_messages(messages, None), others, core.allowances)
        result.expected += review.accepted
        result.findings += [(conversation.in_row(found.field), found.marker) for found in review.refused]
        checked_messages(messages, core.renderer.roles)
        if core.renderer.templates and self._could_assemble_marker(conversation):
            request = Request(review.messages, tools, dict(conversation.variables))
            joined = [forgery.found for forgery in RenderCheck(core).forgeries(request)]
            # A marker that spans two parts is reported at the first, under two spellings of its path.
            known = {(found.location, found.marker) for found in review.refused}
            result.findings += [
                (conversation.in_row(f.field), f.marker) for f in joined if (f.location, f.marker) not in known
            ]

    def _could_assemble_marker(self, conversation: Conversation) -> bool:
        """Rendering is most of an audit's time, so plain turns with no marker's first or last character skip it."""
        if conversation.tools or conversation.variables or not self._can_skip_render:
            return True
        edges = self._core.markers.edges
        for message in conversation.messages:
            content = message.get("content")
            if len(message) > 2 or not isinstance(content, str) or any(edge in content for edge in edges):
                return True
        return False


def _with_bytes_decoded(value: Any) -> Any:
    """Text with one bad byte in it can still hold a marker."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value


@lru_cache(maxsize=16)
def _only_passes_text(source: str) -> bool:
    """Whether the template has no way to rewrite a message's text, as `replace` could into a marker."""
    try:
        parsed = Parsed(source)
    except ChatproofError:
        return False
    for node in parsed.all_nodes:
        if isinstance(node, nodes.Filter) and node.name not in _PASSING_FILTERS:
            return False
        if (
            isinstance(node, nodes.Getattr)
            and hasattr(str, node.attr)
            and node.attr not in _PASSING_METHODS | {"index"}
        ):
            return False
        if isinstance(node, nodes.Const) and node.value in ("replace", "translate", "format", "format_map"):
            return False  # `text["replace"]` is the method too.
        if isinstance(node, nodes.Mod) and not isinstance(getattr(node.right, "value", None), int):
            return False
    return True


def _touches_text(core: GuardCore) -> bool:
    """Whether the template writes the start of a marker just before a message's text, which the text could go on."""
    for messages in (_SAMPLE, _SAMPLE[1:]):
        try:
            rendered = core.renderer.render(messages, core.allowances)
        except ChatproofError:
            continue
        position, ends = 0, {end for _, end in rendered.vouched}
        for length, origin in rendered.runs:
            if origin.path and not origin.vouched and position not in ends:
                before = rendered.text[max(position - 64, 0) : position]
                tails = tuple(before[at:] for at, character in enumerate(before) if character in core.markers.edges)
                if tails and any(spelling.startswith(tails) for spelling in core.markers.spellings):
                    return True
            position += length
    return False
