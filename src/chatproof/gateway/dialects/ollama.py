"""Ollama's own chat and generate."""

import json
from collections.abc import Iterator
from typing import Any

from chatproof.chat.context import Request
from chatproof.chat.forms import Json
from chatproof.chat.paths import Path
from chatproof.gateway.dialects import rules as r
from chatproof.gateway.dialects.base import Delta, Dialect, function_call, text_keys, text_part
from chatproof.gateway.dialects.common import CLIENT_NOTES, SIDE_DOORS, chat_tool, media_data, message_with_calls
from chatproof.gateway.faults import malformed
from chatproof.gateway.screening import Screening
from chatproof.guard.text.screen import Place

#: Ollama puts an image where a message says `[img]` or `[img-N]`.
IMAGE_MARKERS = ("[img]", "[img-")


def options(value: Any, path: Path, screening: Screening, place: Place) -> Any:
    if type(value) is not dict:
        raise malformed(path, "expected an object")
    return {
        name: (r.unrendered if name == "stop" else r.switch if type(item) is str else r.scalar)(
            item, (*path, name), screening, place
        )
        for name, item in value.items()
    }


_IMAGES = r.list_of(media_data)
_FUNCTION = r.record({"index": r.scalar, "name": r.tool_text, "arguments": r.arguments})
_CALL = r.record({**r.fields("id type", r.tool_text), "index": r.scalar, "function": _FUNCTION, **CLIENT_NOTES})
_MESSAGE = r.record(
    {
        "role": r.role,
        "content": r.text,
        "thinking": r.content_text,
        "images": _IMAGES,
        "tool_calls": r.list_of(_CALL),
        **r.fields("name tool_name tool_call_id", r.tool_text),
        **r.fields("reasoning reasoning_content", r.dropped),
        **CLIENT_NOTES,
    },
    "role",
)
native_message = message_with_calls(_MESSAGE, "tool_name")
_SHARED = {
    **SIDE_DOORS,
    **r.fields("model keep_alive", r.unrendered),
    **r.fields("stream truncate shift logprobs top_logprobs", r.scalar),
    "options": options,
    "format": r.setting,
    "think": r.switch,
}
_PICTURE = {"images": _IMAGES, **r.fields("width height steps", r.scalar)}


class Ollama(Dialect):
    """The shape of errors and streams on all of Ollama's own routes."""

    markers: tuple[str, ...] = IMAGE_MARKERS
    streams_lines = True

    def error(self, status: int, code: str, message: str) -> Json:
        return {"error": message}

    def event(self, event: Json) -> bytes:
        return json.dumps(event).encode() + b"\n"

    def ends(self, event: Json, channel: Any) -> bool:
        return bool(event.get("done") or event.get("error"))


class OllamaChat(Ollama):
    request = staticmethod(r.record({**_SHARED, "messages": r.list_of(native_message), "tools": r.list_of(chat_tool)}))

    def conversation(self, request: Json) -> Request | None:
        # A request without messages only loads or unloads the model.
        messages = list(map(chat_message, request.get("messages") or ()))
        return Request(messages, request.get("tools") or None, _variables(request)) if messages else None

    def deltas(self, event: Json) -> Iterator[Delta]:
        for key in text_keys(event.get("message"), "content", "thinking"):
            yield Delta(key, event["message"], key)

    def carrier(self, event: Json, channel: Any, text: str) -> Json:
        return {**event, "message": {"role": "assistant", "content": "", channel: text}}


class OllamaGenerate(Ollama):
    request = staticmethod(r.record({**_SHARED, **_PICTURE, **r.fields("prompt system suffix", r.text)}))

    def conversation(self, request: Json) -> Request | None:
        if not request.get("prompt"):
            return None
        messages = [{"role": "system", "content": request["system"]}] if request.get("system") else []
        parts = [text_part(request[name]) for name in ("prompt", "suffix") if request.get(name)]
        messages.append({"role": "user", "content": parts if len(parts) > 1 else request["prompt"]})
        return Request(messages, None, _variables(request))

    def deltas(self, event: Json) -> Iterator[Delta]:
        for key in text_keys(event, "response", "thinking"):
            yield Delta(key, event, key)

    def carrier(self, event: Json, channel: Any, text: str) -> Json:
        kept = {name: value for name, value in event.items() if name != "thinking"}
        return {**kept, "response": "", channel: text}


def _variables(request: Json) -> Json:
    think = request.get("think")
    if think is None:
        return {}
    return {"reasoning_effort": think} if isinstance(think, str) else {"enable_thinking": bool(think)}


def chat_message(message: Json) -> Json:
    result = {key: value for key, value in message.items() if key not in ("images", "tool_calls", "tool_name")}
    if message.get("tool_name"):
        result["name"] = message["tool_name"]
    for call in message.get("tool_calls") or ():
        function = call.get("function") or {}
        mapped = function_call(call.get("id"), function.get("name"), function.get("arguments") or {})
        result.setdefault("tool_calls", []).append(mapped)
    return result
