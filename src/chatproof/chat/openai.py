"""Turns a request in OpenAI's shape into what a template expects."""

from collections.abc import Mapping
from typing import Any

from chatproof.chat.paths import Path, json_path
from chatproof.chat.validation import checked_variables
from chatproof.support.errors import InputError, RequestError
from chatproof.support.files import AmbiguousJSON, parse_json


def decoded_arguments(text: str, path: Path) -> Any:
    """The JSON value of a call's arguments, or the text itself if it is not JSON."""
    try:
        return parse_json(text, json_path(path))
    except AmbiguousJSON as error:
        raise RequestError(str(error)) from None
    except InputError:
        return text


def with_decoded_arguments(call: Any) -> Any:
    """OpenAI's API carries arguments as a JSON string, and templates expect an object."""
    if not isinstance(call, dict):
        return call
    if isinstance(call.get("function"), dict):
        return {**call, "function": with_decoded_arguments(call["function"])}
    if isinstance(text := call.get("arguments"), str):
        return {
            **call,
            "arguments": decoded_arguments(text, ("tool_calls", "arguments")) if text.strip() else {},
        }
    return call


def with_decoded_calls(messages: Any) -> Any:
    if not isinstance(messages, list):
        return messages
    return [
        {**message, "tool_calls": list(map(with_decoded_arguments, message["tool_calls"]))}
        if isinstance(message, dict) and isinstance(message.get("tool_calls"), list)
        else message
        for message in messages
    ]


def encode_arguments(request: Mapping[str, Any]) -> dict[str, Any]:
    """An OpenAI-style request as the arguments of `Guard.encode`, with the defaults that servers have."""
    names = (
        "tools",
        "documents",
        "add_generation_prompt",
        "continue_final_message",
        "reasoning_effort",
        "enable_thinking",
    )
    return {
        "add_generation_prompt": not request.get("continue_final_message"),
        **{name: request[name] for name in names if request.get(name) is not None},
        **checked_variables(request.get("chat_template_kwargs")),
        "messages": with_decoded_calls(request.get("messages")),
    }
