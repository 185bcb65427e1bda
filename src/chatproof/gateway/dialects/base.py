"""What the gateway needs to know about one API."""

import json
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from chatproof.chat.context import Request
from chatproof.chat.forms import Json
from chatproof.gateway.dialects.rules import FieldRule


class Delta(NamedTuple):
    """A piece of streamed text, at `holder[key]`. The pieces of one `channel` make up one text."""

    channel: Hashable
    holder: Json
    key: str


class Dialect:
    """The defaults are OpenAI's."""

    #: Describes a whole request.
    request: FieldRule
    #: Text that has a meaning to the server behind this API, though it is in no token table.
    markers: tuple[str, ...] = ()
    #: False where a reply holds no text that the model wrote.
    replies_with_text = True
    #: Whether a stream is lines of JSON, and not server-sent events.
    streams_lines = False

    def conversation(self, request: Json) -> Request | None:
        """Maps a request that passed `request`. None if no template will be rendered."""
        return None

    def error(self, status: int, code: str, message: str) -> Json:
        kind = "invalid_request_error" if status < 500 else "server_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def stream_error(self, status: int, code: str, message: str) -> Json:
        return self.error(status, code, message)

    def event(self, event: Json) -> bytes:
        """A stream event as it is sent. Where events have a type, it is their name too."""
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event)}\n\n".encode()

    def deltas(self, event: Json) -> Iterator[Delta]:
        return iter(())

    def ends(self, event: Json, channel: Any) -> bool:
        """Whether no more of this channel's text comes after this event."""
        return True

    def carrier(self, event: Json, channel: Any, text: str) -> Json:
        """An event that adds only `text` to a channel. `event` is the last one that had a piece of it."""
        raise NotImplementedError


def objects(value: Any) -> list[Json]:
    """The objects in what should be a list of them. Replies are read without trusting their shape."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def text_keys(holder: Any, *keys: str) -> list[str]:
    return [key for key in keys if isinstance(holder.get(key), str)] if isinstance(holder, dict) else []


def text_part(text: str | None) -> Json:
    return {"type": "text", "text": text or ""}


def function_tool(name: Any, description: Any, parameters: Any) -> Json:
    function = {"name": name or "", "description": description or "", "parameters": parameters or {}}
    return {"type": "function", "function": function}


def function_call(call_id: Any, name: Any, arguments: Any) -> Json:
    return {"id": call_id or "", "type": "function", "function": {"name": name or "", "arguments": arguments}}


def variables_of(request: Json, effort: Any) -> Json:
    return {**({"reasoning_effort": effort} if effort else {}), **(request.get("chat_template_kwargs") or {})}
