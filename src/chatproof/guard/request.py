"""The one walker over a request's strings, and what makes a request well formed."""

import dataclasses
import inspect
import json
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from chatproof import limits
from chatproof.errors import InputError, RequestError, some_of
from chatproof.files import AmbiguousJSON, parse_json
from chatproof.guard.traced import Path, RequestInt
from chatproof.guard.types import Prompt, Untrusted

TOOL_ROLES = frozenset({"tool", "function", "ipython"})
ROLES = frozenset({"system", "developer", "user", "assistant"}) | TOOL_ROLES
#: These would replace the template or the conversation, or reach the guard's own arguments.
RESERVED_VARIABLES = frozenset({"chat_template", "messages", "tools", "tokenize", "allow", "skip", "self"})
#: Ends the path of a dictionary key, as opposed to the value under it.
KEY = "(key)"

#: Takes a string, its path, and whether the caller marked it Untrusted.
Visit = Callable[[str, Path, bool], Any]


class Found(NamedTuple):
    """A marker in request text."""

    #: The field's JSON path, such as `messages[2].content`.
    field: str
    marker: str
    #: The same place in words, such as `message 2 content`.
    location: str

    @classmethod
    def at(cls, path: Path, marker: str) -> "Found":
        return cls(json_path(path), marker, location_of(path))


def _step(step: str | int) -> str:
    if isinstance(step, int) or step is KEY:
        return f" {KEY}" if step is KEY else f"[{step}]"
    name = step[:80]
    return f".{name}" if name.isidentifier() else f"[{json.dumps(name, ensure_ascii=False)}]"


def json_path(path: Path) -> str:
    return "".join(map(_step, path)).removeprefix(".") or "the rendered prompt"


def location_of(path: Path) -> str:
    if len(path) > 2 and path[0] == "messages":
        is_field = path[3:] != (KEY,) and str(path[2])[:80].isidentifier()
        return f"message {path[1]} {str(path[2])[:80] if is_field else 'key'}"
    if len(path) > 1 and path[0] in ("tools", "documents"):
        return f"tool {path[1]} schema" if path[0] == "tools" else f"document {path[1]}"
    return f"variable {path[0]}" if path else json_path(path)


def malformed(path: Path, problem: str) -> RequestError:
    return RequestError(f"{json_path(path)}: {problem}")


def rebuild(value: Any, path: Path, visit: Visit, for_template: bool = False) -> Any:
    """A copy of `value` in plain types, with each string, keys too, replaced by what `visit` returns."""
    kind = type(value)
    if kind is str:
        if not value.isascii():
            _check_encodable(value, path)
        return visit(value, path, False)
    if len(path) > limits.NESTING:
        raise malformed(path[:3], f"nested more than {limits.NESTING} levels deep; flatten it")
    if kind is dict or (kind is not list and isinstance(value, Mapping)):
        copy = {}
        for key, item in value.items():
            name = key if type(key) is str else key.text if isinstance(key, Untrusted) else str(key)
            is_api = name is key and name in _API_KEYS
            new_key = key if is_api else rebuild(key, (*path, name, KEY), visit)
            copy[new_key] = rebuild(item, (*path, name), visit, for_template)
        return copy
    if isinstance(value, list | tuple):
        items = [rebuild(item, (*path, index), visit, for_template) for index, item in enumerate(value)]
        return tuple(items) if isinstance(value, tuple) else items
    if value is None or kind is bool or isinstance(value, float):
        return value
    if isinstance(value, int):
        return RequestInt(value) if for_template else value
    if kind is Prompt:
        raise malformed(path, "this is a rendered prompt, and would be rendered twice; pass its messages instead")
    if kind is Untrusted:
        return rebuild(value.text, path, lambda text, at, _: visit(text, at, True))
    if (plain := _as_data(value)) is not value:
        return rebuild(plain, path, visit, for_template)
    # Media never reach a template, whose sandbox does not know which of their methods are dangerous.
    return visit(f"<{kind.__name__}>", path, True) if for_template else value


# The API's own keys, which the caller did not choose and no marker is spelled like.
_API_KEYS = frozenset(
    """role content type text name id function arguments tool_calls tool_call_id reasoning_content
    description parameters properties required""".split()
)


def _as_data(value: Any) -> Any:
    if isinstance(value, str):
        return str.__str__(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if callable(getattr(value, "model_dump", None)):
        return value.model_dump()
    return value.item() if type(value).__module__ == "numpy" and getattr(value, "ndim", 1) == 0 else value


def _check_encodable(text: str, path: Path) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise malformed(path, "holds a lone surrogate, which is not valid text; remove it") from None


def checked_messages(conversation: Any, roles: Collection[str] | None) -> list[Mapping[str, Any]]:
    """The conversation's messages as mappings. With `roles` as None, any role passes."""
    messages = getattr(conversation, "messages", conversation)
    if not isinstance(messages, list | tuple) or not messages:
        raise malformed(("messages",), "expected a list with at least one message")
    checked = []
    for index, message in enumerate(messages):
        if type(message) is not dict and not isinstance(message := _as_data(message), Mapping):
            raise malformed(("messages", index), "expected an object with a role and content")
        role, content = role_of(message), message.get("content")
        if not isinstance(role, str) or (roles is not None and role not in roles):
            allowed = some_of(sorted(roles or ROLES), 20)
            raise malformed(("messages", index, "role"), f"expected one of {allowed}, or a role that you added")
        if type(content) is not str or len(message) > 2:
            _check_fields(message, role, ("messages", index))
        checked.append(message)
    return checked


def role_of(message: Mapping[str, Any]) -> Any:
    role = message.get("role")
    return role.text if type(role) is Untrusted else role


def _check_fields(message: Mapping[str, Any], role: str, path: Path) -> None:
    content, calls = message.get("content"), message.get("tool_calls")
    if content is None:
        if role != "assistant" and all(value is None for key, value in message.items() if key != "role"):
            raise malformed((*path, "content"), "missing; give the message a string or a list of parts")
    elif role in TOOL_ROLES:
        pass  # A result can be any JSON value.
    elif isinstance(content, list | tuple):
        for index, part in enumerate(map(_as_data, content)):
            if not isinstance(part, Mapping | str):
                raise malformed((*path, "content", index), "expected a part, such as {'type': 'text', 'text': ...}")
            if (
                isinstance(part, Mapping)
                and part.get("type") == "text"
                and not isinstance(part.get("text"), str | Untrusted)
            ):
                raise malformed((*path, "content", index, "text"), "expected a string")
    elif not isinstance(content, str | Untrusted):
        raise malformed((*path, "content"), f"expected a string or a list of parts, not {type(content).__name__}")
    if calls is not None and not isinstance(calls, list | tuple):
        raise malformed((*path, "tool_calls"), "expected a list of calls")
    for index, call in enumerate(calls or ()):
        if not isinstance(_as_data(call), Mapping):
            raise malformed((*path, "tool_calls", index), "expected an object with a function's name and arguments")


def checked_objects(values: Any, name: str) -> list[Any] | None:
    """`tools` or `documents` as a list of mappings. A function becomes the schema that Transformers gives it."""
    if values is None:
        return None
    if not isinstance(values, list | tuple):
        raise malformed((name,), "expected a list")
    found = [
        _schema_of(v, (name, i)) if name == "tools" and inspect.isroutine(v) else _as_data(v)
        for i, v in enumerate(values)
    ]
    for index, value in enumerate(found):
        if not isinstance(value, Mapping):
            raise malformed((name, index), "expected an object")
    return found


def _schema_of(function: Any, path: Path) -> Any:
    try:
        from transformers.utils import get_json_schema

        return get_json_schema(function)
    except ImportError:
        raise malformed(path, "a function needs Transformers to describe it; pass its JSON schema") from None
    except Exception as error:  # Transformers has several error classes for docstrings and hints.
        raise malformed(path, str(error)) from None


def strings_in(value: Any, path: Path) -> list[tuple[Path, str]]:
    found: list[tuple[Path, str]] = []

    def collect(text: str, at: Path, _: bool) -> str:
        found.append((at, text))
        return text

    rebuild(value, path, collect)
    return found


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


def checked_variables(variables: Any) -> dict[str, Any]:
    """A request's `chat_template_kwargs`."""
    if variables and not isinstance(variables, dict):
        raise malformed(("chat_template_kwargs",), "expected an object of template variables")
    if reserved := sorted(RESERVED_VARIABLES.intersection(variables or ())):
        raise malformed(("chat_template_kwargs", reserved[0]), "a request cannot set this; remove it")
    return variables or {}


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
