"""The forms that one message can take, and the changes by which Transformers and servers put it in another."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from chatproof.chat.arguments import decoded_arguments, leniently_decoded
from chatproof.chat.paths import Path
from chatproof.chat.types import Untrusted
from chatproof.chat.walker import as_data, plain_copy

Message = Mapping[str, Any]
Json = dict[str, Any]
REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")
_TEXT_TYPES = ("text", "input_text", "output_text")


class Handover(NamedTuple):
    """Transformers 5.27 makes both of these changes to a message. Version 5.20 makes neither."""

    drops_none: bool = True
    aliases_reasoning: bool = True

    @classmethod
    def of(cls, tokenizer: Any) -> "Handover":
        """Asks the tokenizer, since it may come from any version."""
        message = {"role": "assistant", "content": "", "name": None, "reasoning": "."}
        try:
            keys = tokenizer.apply_chat_template([message], chat_template="{{ messages[0]|list }}", tokenize=False)
        except Exception:  # It is not from Transformers, or takes no template.
            return cls()
        return cls("'name'" not in keys, "'reasoning_content'" in keys)

    def apply(self, message: dict[str, Any]) -> dict[str, Any]:
        message = {key: value for key, value in message.items() if value is not None or not self.drops_none}
        for key in REASONING_FIELDS if self.aliases_reasoning else ():
            if message.get(key) is not None:
                return {"thinking": message[key], **message, "reasoning_content": message[key]}
        return message


def is_text_part(part: Any) -> bool:
    return (
        isinstance(part, Mapping)
        and part.get("type", "text") in _TEXT_TYPES
        and isinstance(part.get("text"), str | Untrusted)
    )


def are_text_parts(content: Sequence[Any]) -> bool:
    """A tool's result can be any list, so only typed parts count as parts."""
    return bool(content) and all(is_text_part(part) and "type" in part for part in content)


def texts_of(parts: list[Any]) -> list[str]:
    return [part["text"] for part in parts if type(part) is dict and type(part.get("text")) is str]


def as_json(value: Any, path: Path) -> str:
    return json.dumps(plain_copy(value, path), ensure_ascii=False, default=str)


def with_decoded_arguments(call: Any, decode: Callable[[str], Any] = decoded_arguments) -> Any:
    """OpenAI's API carries arguments as a JSON string, and templates expect an object."""
    if not isinstance(call, dict):
        return call
    if isinstance(call.get("function"), dict):
        return {**call, "function": with_decoded_arguments(call["function"], decode)}
    if isinstance(text := call.get("arguments"), str):
        return {**call, "arguments": decode(text) if text.strip() else {}}
    return call


def with_decoded_calls(message: Any, decode: Callable[[str], Any] = decoded_arguments) -> Any:
    if not (isinstance(message, dict) and isinstance(message.get("tool_calls"), list)):
        return message
    return {**message, "tool_calls": [with_decoded_arguments(call, decode) for call in message["tool_calls"]]}


class CallForm(NamedTuple):
    #: The arguments are JSON text, and not an object.
    as_text: bool
    #: The name and the arguments are under `function`.
    is_nested: bool
    #: The message's content is null.
    is_null: bool


def form_of(call: Message, content: Any) -> CallForm:
    function = as_data(call.get("function"))
    is_nested = isinstance(function, Mapping)
    return CallForm(isinstance((function if is_nested else call).get("arguments"), str), is_nested, content is None)


def in_call_form(message: Message, form: CallForm) -> Json:
    calls = []
    for call in message["tool_calls"]:
        outer = {key: value for key, value in call.items() if key not in ("function", "name", "arguments")}
        function = as_data(call.get("function"))
        if not isinstance(function, Mapping):
            function = {key: call[key] for key in ("name", "arguments") if key in call}
        if not form.as_text:
            function = with_decoded_arguments(dict(function))
        elif not isinstance(arguments := function.get("arguments", {}), str):
            function = {**function, "arguments": as_json(arguments, ("tool_calls", "arguments"))}
        calls.append({"type": "function", **outer, "function": function} if form.is_nested else {**outer, **function})
    return {**message, "content": message.get("content") or (None if form.is_null else ""), "tool_calls": calls}


def as_parts(message: Json) -> Any:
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
    return with_decoded_calls(result, leniently_decoded)


def as_text(message: Json) -> Any:
    """Servers join parts with a newline, a space or nothing. The last is the worst case, so it is what is checked."""
    message = as_parts(message)
    content = message["content"]
    if type(content) is not list or not all(type(part) is dict and "type" in part for part in content):
        return message
    return {**message, "content": "".join(texts_of(content))}


def with_text_arguments(message: Json) -> Any:
    """For a template that prints a call's arguments as they came, and fails on an object."""
    message = as_text(message)
    return in_call_form(message, CallForm(True, True, False)) if "tool_calls" in message else message


def simplified(given: list[Json]) -> list[Json]:
    """The same text in a form that nearly any template takes. Servers make changes like these for a strict template."""
    messages: list[Json] = []
    for message in map(as_text, given):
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
    return messages


def _with_object_arguments(call: Json) -> Json:
    function = call.get("function") or {}
    if type(function.get("arguments")) is dict:
        return call
    return {**call, "function": {"name": "", **function, "arguments": {"arguments": function.get("arguments")}}}
