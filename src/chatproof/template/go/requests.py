"""From a request to the values of each call that Ollama makes to a template."""

import base64
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from chatproof.template.go import types
from chatproof.template.go.calling import Convention
from chatproof.template.go.values import Failure, Struct, Unsupported, decoded, to_bytes

_LEVELS = ("low", "medium", "high", "max")
# For a content part that names an image. The prompt holds only the image's number.
_STAND_IN_IMAGE = "AA=="


class Preset(NamedTuple):
    """What a Modelfile's SYSTEM and MESSAGE lines put before each chat."""

    system: str = ""
    messages: Sequence[dict[str, Any]] = ()
    #: False if the messages have fields, other than their text, that are missing here.
    is_exact: bool = True


def native_request(request: Mapping[str, Any]) -> dict[str, Any]:
    """A request in the form of Transformers or OpenAI, as Ollama's own routes take it. One in that form is kept."""
    native = {key: request[key] for key in ("prompt", "suffix") if key in request}
    if "messages" in request:
        native = {"messages": [part for message in _objects(request["messages"]) for part in _native(message)]}
        if request.get("tools") is not None:
            native["tools"] = request["tools"]
    effort = request.get("reasoning_effort")
    think = request.get("think", request.get("enable_thinking", False if effort == "none" else effort))
    if think is not None:
        native["think"] = think
    return native


def _objects(items: Any) -> list[dict[str, Any]]:
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise Failure("messages, content parts and tool calls must be lists of objects")
    return items


def _native(message: dict[str, Any]) -> list[dict[str, Any]]:
    """Each content part becomes a message of its own."""
    known = {member.name for member in types.STRUCTS["message"]}
    native = {key: value for key, value in message.items() if key in known and value is not None}
    if thinking := message.get("reasoning") or message.get("reasoning_content"):
        native.setdefault("thinking", thinking)
    if message.get("role") == "tool" and message.get("name"):
        native.setdefault("tool_name", message["name"])
    if "tool_calls" in native:
        native["tool_calls"] = list(map(_native_call, _objects(native["tool_calls"])))
    if not isinstance(message.get("content"), list):
        return [native]
    parts = [{"role": message.get("role"), **_native_part(part)} for part in _objects(native.pop("content"))]
    return [*parts[:-1], {**native, **parts[-1]}] if parts else [native]


def _native_part(part: dict[str, Any]) -> dict[str, Any]:
    if part.get("type") == "text":
        return {"content": part.get("text")}
    if part.get("type") in ("image", "image_url"):
        return {"images": [_STAND_IN_IMAGE]}
    raise Unsupported("a content part that is neither text nor an image")


def _native_call(call: dict[str, Any]) -> dict[str, Any]:
    function = call.get("function")
    if not isinstance(function, dict) or not isinstance(function.get("arguments"), str):
        return call
    try:
        return {**call, "function": {**function, "arguments": json.loads(function["arguments"])}}
    except ValueError:
        raise Failure("a tool call's arguments are not JSON") from None


def calls(convention: Convention, request: Mapping[str, Any], preset: Preset) -> Iterator[dict[str, Any]]:
    """The keys of the root map for each call."""
    request = native_request(request)
    always = {"Response": "", **_thinking(convention, request.get("think"))}
    if "messages" not in request:
        prompt, suffix = (decoded(types.STRING, request.get(key)) for key in ("prompt", "suffix"))
        if not prompt or not suffix:
            raise Unsupported("a request that has neither messages nor both a prompt and a suffix")
        if not convention.takes_suffix:
            raise Failure("Ollama refuses a suffix, because the template does not name .Suffix")
        yield {**always, "Prompt": prompt, "Suffix": suffix}
        return
    if not request["messages"]:
        raise Failure("Ollama renders no prompt for a request without messages")
    if request.get("tools") and not convention.takes_tools:
        raise Failure("Ollama refuses tools, because the template does not name .Tools")
    messages = decoded("messages", _with_images(_with_preset(request["messages"], preset)))
    tools = decoded("tools", request.get("tools"))
    system = "\n\n".join(each.fields["content"] for each in messages if each.fields["role"] == "system")
    messages.items = _merged(messages.items)
    if convention.takes_messages:
        yield {**always, "System": system, "Messages": messages, "Tools": tools}
    else:
        yield from ({**always, **turn} for turn in _turns(messages.items))


def _thinking(convention: Convention, think: Any) -> dict[str, Any]:
    if think is None and convention.thinks:
        think = True
    if not isinstance(think, bool | None) and think not in _LEVELS:
        raise Failure(f"think must be true, false or one of: {', '.join(_LEVELS)}")
    if think and not convention.thinks:
        raise Failure("Ollama refuses to think, because the template has no tags around .Thinking")
    level = "medium" if think is True else think or ""
    return {"Think": bool(think), "ThinkLevel": to_bytes(level), "IsThinkSet": think is not None}


def _with_preset(messages: list[dict[str, Any]], preset: Preset) -> list[dict[str, Any]]:
    system, examples, is_exact = preset
    if not is_exact:
        raise Unsupported("a model whose own messages hold more than text")
    chat = [{**each, "role": str(each.get("role") or "").lower()} for each in (*examples, *messages)]
    has_own_system = chat[len(examples)]["role"] == "system"
    return chat if has_own_system or not system else [{"role": "system", "content": system}, *chat]


def _with_images(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each image takes the place of an `[img]` in its message's text, or else is named before the text."""
    result, count = [], 0
    for message in messages:
        if images := message.get("images"):
            try:
                data = [list(base64.b64decode(image, validate=True)) for image in images]
                before, text = "", (message.get("content") or "") + ""
            except (TypeError, ValueError):
                raise Failure("images must be a list of base64 strings, beside text") from None
            for number in range(count, count := count + len(data)):
                before += "" if "[img]" in text else f"[img-{number}]"
                text = text.replace("[img]", f"[img-{number}]", 1)
            message = {**message, "images": data, "content": before + text}
        result.append(message)
    return result


def _merged(messages: list[Struct]) -> list[Struct]:
    """A message that has the role of the one before it gives that one its text, and nothing else."""
    merged: list[Struct] = []
    for message in messages:
        if merged and merged[-1].fields["role"] == message.fields["role"] != "tool":
            merged[-1].fields["content"] += "\n\n" + message.fields["content"]
        else:
            merged.append(message)
    return merged


def _turns(messages: list[Struct]) -> Iterator[dict[str, Any]]:
    empty = {"System": "", "Prompt": "", "Response": ""}
    turn = dict(empty)
    for message in messages:
        key = {"system": "System", "user": "Prompt", "assistant": "Response"}.get(message.fields["role"])
        if (key in ("System", "Prompt") and turn["Response"]) or (key == "System" and turn["Prompt"]):
            yield turn
            turn = dict(empty)
        if key:
            turn[key] = message.fields["content"]
    yield {**turn, types.LAST_TURN: True}
