"""OpenAI's chat completions."""

from collections.abc import Iterator
from typing import Any

from chatproof.chat.context import Request
from chatproof.chat.forms import REASONING_FIELDS, Json
from chatproof.chat.openai import encode_arguments
from chatproof.chat.paths import Path
from chatproof.gateway.dialects import rules as r
from chatproof.gateway.dialects.base import Delta, Dialect, objects, text_keys, text_part
from chatproof.gateway.dialects.common import (
    CLIENT_NOTES,
    OPENAI,
    chat_tool,
    media_data,
    media_url,
    message_with_calls,
    stored,
)
from chatproof.gateway.faults import malformed
from chatproof.gateway.screening import Screening
from chatproof.guard.text.screen import Place

_MEDIA_FIELDS = r.record(
    {
        "url": media_url,
        **r.fields("data file_data", media_data),
        **r.fields("detail format filename", r.tool_text),
        "file_id": stored,
    },
    extensible=False,
)


def _media(value: Any, path: Path, screening: Screening, place: Place) -> Any:
    return (media_url if isinstance(value, str) else _MEDIA_FIELDS)(value, path, screening, place)


#: The parts that hold media, each with its type in a template.
MEDIA_PARTS = {
    "image_url": "image",
    **dict.fromkeys(("video_url", "input_video"), "video"),
    **dict.fromkeys(("audio_url", "input_audio", "file"), "audio"),
}
#: The parts that hold text, each with the key of that text.
_TEXT_PARTS = {"text": "text", "refusal": "refusal", "thinking": "thinking", "tool_reference": "name"}
_PART = r.by_type(
    {
        **{
            kind: r.record({"type": r.unrendered, key: r.text, "closed": r.scalar, **CLIENT_NOTES}, key)
            for kind, key in _TEXT_PARTS.items()
        },
        **{kind: {kind: _media, "uuid": r.tool_text, **CLIENT_NOTES} for kind in MEDIA_PARTS},
    }
)
_FUNCTION = r.record({"name": r.tool_text, "arguments": r.arguments, "parsed_arguments": r.tool_data})
_CALL = r.record(
    {**r.fields("id type custom", r.tool_data), "index": r.scalar, "function": _FUNCTION, **CLIENT_NOTES},
)
_MESSAGE = r.record(
    {
        "role": r.role,
        "content": r.text_or_parts(_PART),
        **r.fields("name tool_call_id", r.tool_text),
        "tool_calls": r.list_of(_CALL),
        "function_call": _FUNCTION,
        **r.fields("reasoning_content reasoning thinking refusal", r.at(Place.CONTENT, r.data)),
        **r.fields("annotations parsed", r.tool_data),
        # These repeat the reasoning in a hosted service's form.
        **r.fields("reasoning_details thinking_blocks reasoning_items", r.dropped),
        "audio": stored,
        "images": r.refused("send images as parts of the content"),
        **CLIENT_NOTES,
    },
    "role",
)
_IN_ITS_PLACE = message_with_calls(_MESSAGE, "name")


def _message(value: Any, path: Path, screening: Screening, place: Place) -> Any:
    role = value.get("role") if type(value) is dict else None
    if type(role) is str and role.startswith("assistantassistant") and not role.replace("assistant", ""):
        # Ollama names the role in every chunk of a stream, and OpenAI's SDK joins them all.
        value, role = {**value, "role": "assistant"}, "assistant"
    message = _IN_ITS_PLACE(value, path, screening, place)
    if role != "assistant" and message.get("content") is None and not any(message.keys() - {"role", "content"}):
        raise malformed((*path, "content"), "missing; give the message a string or a list of parts")
    return message


_REQUEST = r.record(
    {
        **OPENAI,
        "messages": r.list_of(_message, at_least_one=True),
        "tools": r.list_of(chat_tool),
        **r.fields("tool_choice functions function_call", r.tool_data),
        **r.fields("n max_tokens max_completion_tokens logprobs include_reasoning", r.scalar),
        **r.fields("stop logit_bias", r.unrendered),
        **r.fields("response_format modalities", r.setting),
        **r.fields("reasoning_effort verbosity enable_thinking think thinking_budget reasoning_format", r.switch),
        **r.fields("reasoning thinking", r.switches),
        **r.fields("prediction audio", r.dropped),
    },
    "messages",
)


class Chat(Dialect):
    request = staticmethod(_REQUEST)

    def conversation(self, request: Json) -> Request:
        variables = encode_arguments({**request, "messages": None, "tools": None})
        del variables["messages"]
        if request.get("response_format"):
            variables["response_format"] = request["response_format"]
        messages = [
            {**message, "content": list(map(_template_part, content))}
            if type(content := message.get("content")) is list
            else message
            for message in request["messages"]
        ]
        return Request(messages, request.get("tools"), variables)

    def deltas(self, event: Json) -> Iterator[Delta]:
        for choice in objects(event.get("choices")):
            index, delta = choice.get("index", 0), choice.get("delta")
            if not isinstance(delta, dict):
                continue
            for key in text_keys(delta, "content", "refusal", *REASONING_FIELDS):
                yield Delta((index, None, key), delta, key)
            for call in objects(delta.get("tool_calls")):
                for key in text_keys(call.get("function"), "name", "arguments"):
                    yield Delta((index, call.get("index") or 0, key), call["function"], key)

    def ends(self, event: Json, channel: Any) -> bool:
        choices = objects(event.get("choices"))
        return any(choice.get("index", 0) == channel[0] and choice.get("finish_reason") for choice in choices)

    def carrier(self, event: Json, channel: Any, text: str) -> Json:
        index, call, key = channel
        delta = {key: text} if call is None else {"tool_calls": [{"index": call, "function": {key: text}}]}
        head: Json = {name: event[name] for name in ("id", "object", "created", "model") if name in event}
        return {**head, "choices": [{"index": index, "delta": delta, "finish_reason": None}]}


def _template_part(part: Json) -> Json:
    kind = part["type"]
    if kind in MEDIA_PARTS:
        return {"type": MEDIA_PARTS[kind]}
    # vLLM hands a reference over as it is, or as its name where the template takes only text.
    return {**part, "text": part["name"]} if kind == "tool_reference" else text_part(part[kind])
