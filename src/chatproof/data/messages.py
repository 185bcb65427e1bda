"""One message of a data set, in any of its dialects, as the messages that a template expects."""

import ast
import json
import math
import re
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

from chatproof.chat.forms import with_decoded_arguments
from chatproof.masks.flags import FLAGS
from chatproof.support import limits
from chatproof.support.errors import InputError, RequestError
from chatproof.support.files import parse_json

_CALL_SPEAKERS = ("function_call", "tool_call")
_SPEAKERS = {
    "human": "user",
    **dict.fromkeys(("gpt", "chatgpt", "bot", "chatbot", "model", "ai", "bing", "bard", *_CALL_SPEAKERS), "assistant"),
    **dict.fromkeys(("observation", "function", "function_response", "tool_response"), "tool"),
}
_ROLES = ("system", "developer", "user", "assistant", "tool")
#: What OpenAI, Llama's own data, LangChain and Anthropic call a call's arguments.
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")
_MESSAGES = re.compile(r"""\s*\[\s*\{\s*(["'])(?:role|from|content|value)\1""")


class WrittenNumber(float):
    """A JSON number that keeps its spelling, since an answer of 3.10 is not the answer 3.1."""

    def __init__(self, text: str) -> None:
        self.text = text


class RowPlace(NamedTuple):
    """Where a message, its content, its role and its first call's function are in the row."""

    message: str
    content: str
    role: str
    function: str = ""

    @classmethod
    def column(cls, name: str) -> "RowPlace":
        return cls(name, name, name)


def as_text(value: Any) -> str | None:
    """A number or a boolean is read as its text, which is all that CSV would have kept of it."""
    if isinstance(value, WrittenNumber):
        return value.text
    if isinstance(value, bool | int) or (isinstance(value, float) and not math.isnan(value)):
        return json.dumps(value)
    return value if isinstance(value, str) else None


def plain_scalar(value: Any) -> Any:
    """NumPy's null is NaN, and older writers store text as binary. What is not UTF-8, such as an image, stays bytes."""
    if isinstance(value, bytes):
        with suppress(UnicodeDecodeError):
            return value.decode()
    return None if isinstance(value, float) and math.isnan(value) else value


def decoded(value: Any, place: str) -> Any:
    """A list, or its items, may be stored as JSON text, because Arrow cannot hold objects of differing shapes."""
    if isinstance(value, str):
        value = parse_json(value, place)
    if not isinstance(value, list):
        return value
    return [
        parse_json(item, f"{place}[{index}]") if isinstance(item, str) and item.lstrip().startswith("{") else item
        for index, item in enumerate(value)
    ]


def may_be_messages(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, str) and bool(_MESSAGES.match(value)))


def messages_in(text: Any, place: str) -> Any:
    """The list of messages that `text` spells, as JSON or as pandas writes it, or else `text`."""
    if not isinstance(text, str) or not (opening := _MESSAGES.match(text)):
        return text
    try:
        is_python = opening[1] == "'" and len(text) <= limits.MIB
        value = parse_json(json.dumps(ast.literal_eval(text.strip())) if is_python else text, place)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise InputError(f"{place}: looks like a list of messages, but cannot be read; write it as JSON") from None
    return value if isinstance(value, list) and all(role_in(each) in _ROLES for each in value) else text


def speaker_of(message: Any) -> Any:
    if not isinstance(message, dict):
        return None
    name = message.get("role") or message.get("from")
    word = name.strip().lower().replace("-", "_") if isinstance(name, str) else None
    return word if word in _ROLES or word in _SPEAKERS else name


def role_in(message: Any) -> Any:
    speaker = speaker_of(message)
    return _SPEAKERS.get(speaker, speaker) if isinstance(speaker, str) else speaker


def is_call_turn(message: Any) -> bool:
    """ShareGPT gives a call a turn of its own."""
    return speaker_of(message) in _CALL_SPEAKERS


def messages_of(given: Any, path: str) -> list[tuple[Any, RowPlace]]:
    if not isinstance(given, dict):
        return [(given, RowPlace(path, f"{path}.content", f"{path}.role"))]
    if len(given) == 2 and given.get("role") in _ROLES and type(given.get("content")) is str:
        return [(given, RowPlace(path, f"{path}.content", f"{path}.role"))]
    role_key = "role" if given.get("role") or not given.get("from") else "from"
    content_key = next(
        (key for key in ("content", "value", "text", "refusal") if given.get(key) is not None), "content"
    )
    place = RowPlace(path, f"{path}.{content_key}", f"{path}.{role_key}")
    # Templates ask whether a key is there, so one that pads a table would change what they print.
    message = {"role": role_in(given), "content": given.get(content_key)}
    message |= {
        key: value
        for key, value in given.items()
        if key not in ("role", "content", role_key, content_key) and value not in (None, "", []) and value == value
    }
    is_text = message["role"] != "tool" or isinstance(message["content"], WrittenNumber)
    if is_text and (text := as_text(message["content"])) is not None:
        message["content"] = text
    if is_call_turn(given) and "tool_calls" not in message:
        calls = decoded(message["content"], place.content)
        message.update(content="", tool_calls=list(map(_nested, calls if isinstance(calls, list) else [calls])))
        place = place._replace(function=place.content)
    elif "function_call" in message and "tool_calls" not in message:
        place = place._replace(function=f"{path}.function_call")
        message["tool_calls"] = [_nested(decoded(message.pop("function_call"), place.function))]
    results = _take_anthropic_blocks(message, place) if isinstance(message["content"], list) else []
    if "tool_calls" in message and isinstance(calls := decoded(message["tool_calls"], f"{path}.tool_calls"), list):
        message["tool_calls"] = [_checked_call(call, place.function or f"{path}.tool_calls") for call in calls]
    if message["content"] is None:
        if message["role"] == "assistant" and len(message) == 2:
            raise RequestError(f"{place.content}: missing; give the reply its text")
        del message["content"]
    if results and not message["content"]:
        # The message's other keys go on with its results, so that they are used or named as unused.
        return [({**message, **result}, at) for result, at in results]
    return [*results, (message, place)]


def _checked_call(call: Any, place: str) -> Any:
    function = call.get("function", call) if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise RequestError(f"{place}: expected calls that each have a function's name and its arguments")
    outer = {key: value for key, value in call.items() if key != "function"} if "function" in call else {}
    function = dict(function)
    for holder, key in product((function, outer), _ARGUMENT_KEYS):
        if function.get("arguments") is None and holder.get(key) is not None:
            function["arguments"] = holder.pop(key)
    # Some exports encode the arguments twice.
    function = with_decoded_arguments(with_decoded_arguments(function))
    if function.get("arguments", {}) is None:
        function["arguments"] = {}
    if "function" not in call:
        return function
    # Many templates print the function whole, and a flag is no part of it.
    flags = {key: function.pop(key) for key in FLAGS if key in function}
    return {key: outer.get(key, function) for key in call if key in outer or key == "function"} | flags


def _nested(call: Any) -> Any:
    if isinstance(call, dict) and "function" in call:
        return call
    return {"type": "function", "function": call}


def _take_anthropic_blocks(message: dict[str, Any], place: RowPlace) -> list[tuple[Any, RowPlace]]:
    """Moves `tool_use` blocks to the message's calls, and returns `tool_result` blocks as messages."""
    results: list[tuple[Any, RowPlace]] = []
    others = []
    for index, block in enumerate(message["content"]):
        kind = block.get("type") if isinstance(block, dict) else None
        if kind == "tool_use" and isinstance(calls := message.setdefault("tool_calls", []), list):
            call = _nested({"name": block.get("name"), "arguments": block.get("input", {})})
            message["tool_calls"] = [*calls, {"id": block.get("id"), **call, **_rest(block, "name", "input")}]
        elif kind == "tool_result":
            if message["role"] == "assistant":
                raise RequestError(
                    f"{place.content}[{index}]: a tool's result belongs in a message of its own; move it"
                )
            result = {"role": "tool", "tool_call_id": block.get("tool_use_id"), "content": block.get("content", "")}
            path = f"{place.content}[{index}]"
            result = _rest(block, "tool_use_id") | result
            results.append((result, RowPlace(path, f"{path}.content", path)))
        else:
            others.append(block)
    if len(others) < len(message["content"]):
        message["content"] = others or ""
    return results


def _rest(block: dict[str, Any], *taken: str) -> dict[str, Any]:
    """A block's other keys, such as a flag or `is_error`, which must not vanish with the block."""
    return {key: value for key, value in block.items() if key not in ("type", *taken) and value is not None}


def tool_of(given: Any, is_function: bool) -> Any:
    """OpenAI's older `functions` and Anthropic's tools are bare schemas. Servers hand them over nested."""
    if not isinstance(given, dict):
        return given
    if "input_schema" in given:
        given, is_function = {("parameters" if key == "input_schema" else key): given[key] for key in given}, True
    if isinstance(function := given.get("function"), dict):
        return {**given, "function": _with_decoded_parameters(function)}
    return _nested(_with_decoded_parameters(given)) if is_function else _with_decoded_parameters(given)


def _with_decoded_parameters(function: dict[str, Any]) -> dict[str, Any]:
    if isinstance(text := function.get("parameters"), str) and text.startswith("{"):
        return {**function, "parameters": parse_json(text, "tools")}
    return function
