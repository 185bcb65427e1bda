"""The forms in which servers hand a message to a template."""

import json
from typing import Any

from chatproof.chat.handover import REASONING_FIELDS
from chatproof.gateway.dialects.base import Conversation, Json
from chatproof.guard.text.escapes import leniently_decoded


def as_parts(message: Json) -> Json:
    """Before they render, servers rename `developer`, give reasoning its usual names, and decode arguments."""
    if len(message) == 2 and message.get("content") is not None and message["role"] != "developer":
        return message
    result = {k: v for k, v in message.items() if v is not None} if None in message.values() else dict(message)
    result.setdefault("content", "")
    if result["role"] == "developer":
        result["role"] = "system"
    if not result.keys().isdisjoint(REASONING_FIELDS):
        reasoning = [result[key] for key in REASONING_FIELDS if type(result.get(key)) is str]
        result["reasoning_content"] = "\n".join(dict.fromkeys(reasoning))
        result.setdefault("thinking", result["reasoning_content"])
    if "tool_calls" in result:
        result["tool_calls"] = list(map(_with_decoded_arguments, result["tool_calls"]))
    return result


def _with_decoded_arguments(call: Json) -> Any:
    function = call.get("function")
    if not function or type(text := function.get("arguments")) is not str:
        return call
    return {**call, "function": {**function, "arguments": leniently_decoded(text) if text.strip() else {}}}


def texts_of(parts: list[Json]) -> list[str]:
    return [part["text"] for part in parts if "text" in part]


def as_text(message: Json) -> Json:
    """Servers join parts with a newline, a space or nothing. The last is the worst case, so it is what is checked."""
    message = as_parts(message)
    if type(message["content"]) is not list:
        return message
    return {**message, "content": "".join(texts_of(message["content"]))}


def with_text_arguments(message: Json) -> Json:
    """For a template that prints a call's arguments as they came, and fails on an object."""
    message = as_text(message)
    if "tool_calls" not in message:
        return message
    calls = []
    for call in message["tool_calls"]:
        function = call.get("function") or {}
        arguments = json.dumps(function.get("arguments"), ensure_ascii=False)
        calls.append({"type": "function", **call, "function": {**function, "arguments": arguments}})
    return {**message, "tool_calls": calls}


def simplified(conversation: Conversation) -> Conversation:
    """The same text in a form that nearly any template takes. Servers make changes like these for a strict template."""
    messages: list[Json] = []
    for message in map(as_text, conversation.messages):
        texts = [message.get("reasoning_content"), message["content"]]
        result = {key: value for key, value in message.items() if key not in REASONING_FIELDS}
        if message["role"] == "system":
            result["role"] = "user"
        if messages and messages[-1]["role"] == result["role"] == "user":
            texts.insert(0, messages.pop()["content"])
        result["content"] = "\n".join(text for text in texts if text and type(text) is str)
        if "tool_calls" in result:
            result["tool_calls"] = list(map(_with_object_arguments, result["tool_calls"]))
        messages.append(result)
    return conversation._replace(messages=messages)


def _with_object_arguments(call: Json) -> Json:
    function = call.get("function") or {}
    if type(function.get("arguments")) is dict:
        return call
    return {**call, "function": {"name": "", **function, "arguments": {"arguments": function.get("arguments")}}}
