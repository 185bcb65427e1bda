"""What makes a request well formed."""

import inspect
from collections.abc import Collection, Mapping
from typing import Any

from chatproof.chat.paths import Path, malformed
from chatproof.chat.types import Untrusted
from chatproof.chat.walker import as_data
from chatproof.support.errors import some_of

TOOL_ROLES = frozenset({"tool", "function", "ipython"})
ROLES = frozenset({"system", "developer", "user", "assistant"}) | TOOL_ROLES
#: These would replace the template or the conversation, or reach the guard's own arguments.
RESERVED_VARIABLES = frozenset({"chat_template", "messages", "tools", "tokenize", "allow", "skip", "self"})


def checked_messages(
    conversation: Any, roles: Collection[str] | None, checks_fields: bool = True
) -> list[Mapping[str, Any]]:
    """The conversation's messages as mappings. With `roles` as None, any role passes."""
    messages = getattr(conversation, "messages", conversation)
    if not isinstance(messages, list | tuple) or not messages:
        raise malformed(("messages",), "expected a list with at least one message")
    checked = []
    for index, message in enumerate(messages):
        if type(message) is not dict and not isinstance(message := as_data(message), Mapping):
            raise malformed(("messages", index), "expected an object with a role and content")
        role, content = role_of(message), message.get("content")
        if not isinstance(role, str) or (roles is not None and role not in roles):
            allowed = some_of(sorted(roles or ROLES), 20)
            raise malformed(("messages", index, "role"), f"expected one of {allowed}, or a role that you added")
        if checks_fields and (type(content) is not str or len(message) > 2):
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
        for index, part in enumerate(map(as_data, content)):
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
        if not isinstance(as_data(call), Mapping):
            raise malformed((*path, "tool_calls", index), "expected an object with a function's name and arguments")


def checked_objects(values: Any, name: str) -> list[Any] | None:
    """`tools` or `documents` as a list of mappings. A function becomes the schema that Transformers gives it."""
    if values is None:
        return None
    if not isinstance(values, list | tuple):
        raise malformed((name,), "expected a list")
    found = [
        _schema_of(v, (name, i)) if name == "tools" and inspect.isroutine(v) else as_data(v)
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


def checked_variables(variables: Any) -> dict[str, Any]:
    """A request's `chat_template_kwargs`."""
    if variables and not isinstance(variables, dict):
        raise malformed(("chat_template_kwargs",), "expected an object of template variables")
    if reserved := sorted(RESERVED_VARIABLES.intersection(variables or ())):
        raise malformed(("chat_template_kwargs", reserved[0]), "a request cannot set this; remove it")
    return variables or {}
