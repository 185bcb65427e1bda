"""Chooses for each message a form that the template prints as its author meant.

The same message can be written in several ways: content as a string or as parts, arguments as an object or as JSON
text. Given the wrong one, a template raises, drops the text or prints Python's notation for it. Which forms it takes
is learnt by rendering a sample of each. A form that it takes is never changed.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from itertools import product
from typing import Any

from chatproof.chat.forms import (
    REASONING_FIELDS,
    CallForm,
    Message,
    are_text_parts,
    as_json,
    form_of,
    in_call_form,
    is_text_part,
)
from chatproof.chat.paths import Path, malformed
from chatproof.chat.types import Untrusted, text_of
from chatproof.chat.validation import TOOL_ROLES, role_of
from chatproof.chat.walker import as_data
from chatproof.guard.tracing.renderer import Rendered
from chatproof.model.markers import MARKER_SHAPE, TOOL_CALL
from chatproof.support.errors import ChatproofError

#: Renders (messages, tools, add_generation_prompt) with one template.
Render = Callable[[Sequence[Message], Any, bool], Rendered]

_SCHEMA = {"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}, "required": ["key"]}
_FUNCTION = {"name": "zq_lookup", "description": "Looks up a key.", "parameters": _SCHEMA}
_CALL = {"id": "call00001", "type": "function", "function": {"name": "zq_lookup", "arguments": {"key": "zq_value"}}}
TOOLS = [{"type": "function", "function": _FUNCTION}]
USER = {"role": "user", "content": "Question"}
REPLY = {"role": "assistant", "content": "Reply"}
CALLER = {"role": "assistant", "content": "", "tool_calls": [_CALL]}
RESULT = {"role": "tool", "tool_call_id": "call00001", "name": "zq_lookup", "content": "Result"}

_CALL_FORMS: list[CallForm] = [CallForm(*each) for each in product((False, True), repeat=3)]
_SAMPLE = "zq_sample"
_OPENING = re.compile(rf"({MARKER_SHAPE.pattern})\s*(?=([{{\[<]?))")
THINKING_TYPES = ("thinking", "reasoning")
_CONTENT_FORMS: dict[str, Any] = {
    "string": _SAMPLE,
    "parts": [{"type": "text", "text": _SAMPLE}],
    "object": {"zq_key": _SAMPLE},
    "thinking": [{"type": "thinking", "thinking": _SAMPLE}, {"type": "text", "text": "Reply"}],
}


class Forms:
    def __init__(self, render: Render) -> None:
        self._render = render
        self._takes, self._takes_call = cache(self._prints_content), cache(self._prints_call)

    def _text(self, messages: Sequence[Message], tools: Any = None) -> str:
        """The prompt, or nothing if the template refuses it."""
        try:
            return self._render(messages, tools, False).text
        except ChatproofError:
            return ""

    def printed(self, *messages: Message, last: Message | None = None, tools: Any = None) -> str:
        """A sample's prompt, with each message in the template's form. `last` follows them as it is."""
        return self._text([*self.messages(messages), *([last] if last else [])], self.tools(tools))

    def _prints_content(self, role: str, form: str) -> bool:
        message = {"role": role, "content": _CONTENT_FORMS[form]}
        if role in TOOL_ROLES:
            text = self.printed(USER, CALLER, last={**RESULT, **message}, tools=TOOLS)
        elif role == "assistant":
            text = self.printed(USER, last=message)
        else:
            text = self._text([message] if role == "user" else [message, *self.messages([USER])])
        # A template that prints the structure itself quotes the sample, just after its key.
        notations = (f"': '{_SAMPLE}'", f'"text": "{_SAMPLE}"', f'"thinking": "{_SAMPLE}"')
        return _SAMPLE in text and (form == "string" or not any(notation in text for notation in notations))

    def _prints_call(self, form: CallForm) -> bool:
        text = self.printed(USER, last=in_call_form(CALLER, form), tools=TOOLS)
        is_garbled = "{'key': 'zq_value'}" in text or '\\"zq_value' in text
        is_garbled |= text.count("None") > self.printed(USER, tools=TOOLS).count("None")
        return "zq_value" in text and not is_garbled

    @cached_property
    def _needs_nested_tools(self) -> bool:
        flat, nested = (self._text(self.messages([USER]), tools) for tools in ([_FUNCTION], TOOLS))
        return "Looks up a key." in nested and "Looks up a key." not in flat

    @cached_property
    def result_wrapper(self) -> tuple[str, str] | None:
        """The pair of tags, such as `<tool_response>`, that the template writes around a tool's result."""
        text = self.printed(USER, CALLER, {**RESULT, "content": _SAMPLE}, tools=TOOLS)
        before, _, after = text.partition(_SAMPLE)
        opener, closer = MARKER_SHAPE.findall(before)[-1:], MARKER_SHAPE.match(after.lstrip())
        return (opener[0], closer[0]) if opener and closer and before.rstrip().endswith(opener[0]) else None

    @cached_property
    def _call_openings(self) -> dict[str, str]:
        """Each marker that the template writes ahead of a call's name, with the punctuation that follows it."""
        text = self.printed(USER, CALLER, tools=TOOLS).rpartition(USER["content"])[2]
        head = text.rpartition("zq_value")[0].rpartition("zq_lookup")[0]
        return {marker: after for marker, after in _OPENING.findall(head) if TOOL_CALL.search(marker)}

    def foreign_calls(self, text: str) -> list[str]:
        """Models share a marker such as `<tool_call>`, and differ in whether JSON, XML or a name follows it."""
        found = _OPENING.findall(text) if any(map(text.__contains__, self._call_openings)) else ()
        return [marker for marker, after in found if self._call_openings.get(marker, after) != after]

    def tools(self, tools: Any) -> Any:
        if not isinstance(tools, list) or not any(map(_is_flat, tools)) or not self._needs_nested_tools:
            return tools
        return [{"type": "function", "function": tool} if _is_flat(tool) else tool for tool in tools]

    def messages(self, messages: Sequence[Message]) -> list[Message]:
        return [self._message(message, ("messages", index)) for index, message in enumerate(messages)]

    def with_text_joined(self, message: Message) -> Message:
        """The one repair that needs no choice: a list of texts as a string, for a template that takes no parts."""
        content, role = message.get("content"), role_of(message)
        is_text = isinstance(content, list | tuple) and are_text_parts(content)
        if is_text and not self._takes(role, "parts") and self._takes(role, "string"):
            return {**message, "content": _joined([part["text"] for part in message["content"]])}
        return message

    def garbles(self, reply: Message) -> bool:
        """Whether the template prints this reply's parts or calls in a way that another form would put right."""
        content = reply.get("content")
        if isinstance(content, list | tuple) and content and not self._takes("assistant", "parts"):
            return self._takes("assistant", "string")
        return bool(reply.get("tool_calls")) and self._with_calls(reply) is not reply

    def _message(self, message: Message, path: Path) -> Message:
        role, content = role_of(message), message.get("content")
        if role in ("developer", "function", "ipython") and not self._takes(role, "string"):
            role = "system" if role == "developer" else "tool"
            message = {**message, "role": role}
        if isinstance(content, str | Untrusted):
            if not self._takes(role, "string") and self._takes(role, "parts"):
                message = {**message, "content": [{"type": "text", "text": content}]}
        elif isinstance(content, list | tuple) and (role not in TOOL_ROLES or are_text_parts(content)):
            message = self._with_parts(message, role, [as_data(part) for part in content], path)
        elif content is not None and not self._takes(role, "object") and self._takes(role, "string"):
            message = {**message, "content": as_json(content, (*path, "content"))}
        return self._reply(message, path) if role == "assistant" else message

    def _reply(self, message: Message, path: Path) -> Message:
        if message.get("tool_calls"):
            message = self._with_calls(
                {**message, "tool_calls": list(map(self._with_arguments, message["tool_calls"]))}
            )
            forms = [form_of(call, message.get("content")) for call in message["tool_calls"]]
            if all(map(self._takes_call, forms)):
                return message
            if any(form.as_text and self._takes_call(form._replace(as_text=False)) for form in forms):
                raise malformed((*path, "tool_calls"), "the arguments are not valid JSON; correct them")
        return {**message, "content": ""} if message.get("content") is None else message

    def _with_arguments(self, call: Message) -> Message:
        """A call that leaves out its arguments has none."""
        function = call.get("function", call)
        if "arguments" in function or self._prints_calls_whole:
            return call
        return {**call, "function": {**function, "arguments": {}}} if "function" in call else {**call, "arguments": {}}

    @cached_property
    def _prints_calls_whole(self) -> bool:
        caller = {**CALLER, "tool_calls": [{**_CALL, "function": {"name": "zq_lookup"}}]}
        return '{"name": "zq_lookup"}' in self.printed(USER, last=caller, tools=TOOLS)

    def _with_parts(self, message: Message, role: str, parts: list[Any], path: Path) -> Message:
        thoughts = [part for part in parts if isinstance(part, Mapping) and part.get("type") in THINKING_TYPES]
        has_reasoning = any(message.get(key) for key in REASONING_FIELDS)
        if thoughts and role == "assistant" and not has_reasoning and not self._takes(role, "thinking"):
            texts = [part.get(part["type"]) or part.get("text") or "" for part in thoughts]
            if all(isinstance(text, str | Untrusted) for text in texts):
                parts = [part for part in parts if part not in thoughts]
                message = {**message, "reasoning_content": _joined(texts)}
        parts = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
        parts = [{**part, "type": "text"} if is_text_part(part) else part for part in parts]
        # Some templates trim each part, which would run a reply's words together.
        is_plain_reply = role == "assistant" and len(parts) > 1 and all(map(is_text_part, parts))
        if (self._takes(role, "parts") and not is_plain_reply) or not self._takes(role, "string"):
            return {**message, "content": parts}
        for index, part in enumerate(parts):
            if not is_text_part(part):
                raise malformed((*path, "content", index), "the template takes only text here; remove this part")
        return {**message, "content": _joined([part["text"] for part in parts])}

    def _with_calls(self, message: Message) -> Message:
        calls = [as_data(call) for call in message["tool_calls"]]
        given = {form_of(call, message.get("content")) for call in calls}
        if all(map(self._takes_call, given)):
            return message
        nearest = sorted(_CALL_FORMS, key=lambda form: sum(map(bool.__ne__, form, min(given))))
        form = next(filter(self._takes_call, nearest), None)
        return message if form is None else in_call_form({**message, "tool_calls": calls}, form)


def _is_flat(tool: Any) -> bool:
    return isinstance(tool, Mapping) and "name" in tool and "function" not in tool


def _joined(texts: list[str | Untrusted]) -> str | Untrusted:
    text = "".join(map(text_of, texts))
    return Untrusted(text) if any(isinstance(each, Untrusted) for each in texts) else text
