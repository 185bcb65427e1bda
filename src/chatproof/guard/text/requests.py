"""Guards a whole request: field by field, and then as the template joins the fields."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from chatproof.chat.openai import with_decoded_arguments
from chatproof.chat.paths import Found
from chatproof.chat.validation import TOOL_ROLES, checked_messages, checked_objects
from chatproof.chat.walker import rebuild, strings_in
from chatproof.guard.core import GuardCore
from chatproof.guard.text.fields import FieldCheck, Policy
from chatproof.support.errors import ForgedTokens, InputError, RequestError


def guarded(
    guard: GuardCore,
    conversation: Any,
    tools: Any,
    policy: Policy,
    trusted: Collection[str],
    variables: Mapping[str, Any],
) -> FieldCheck:
    if policy not in ("strict", "lenient"):
        raise InputError(f"unknown policy {policy!r}; choose strict or lenient")
    messages = checked_messages(conversation, guard.renderer.roles)
    everything = guard.markers.spellings
    allow = dict.fromkeys(results_of(messages, [trusted] if isinstance(trusted, str) else trusted), everything)
    review = FieldCheck(messages, guard.allowances.extended(allow), policy)
    for name, value in {**variables, "tools": checked_objects(tools, "tools")}.items():
        if name != "chat_template":
            review.other(value, name)
    # What passes field by field can still be joined by the template or restored by a normalizer.
    if forged := review.refused or rendered_forgeries(guard, review.messages, tools, allow, variables):
        raise ForgedTokens(forged)
    return review


def rendered_forgeries(
    guard: GuardCore, messages: Any, tools: Any, allow: Any, variables: Mapping[str, Any]
) -> list[Found]:
    if not guard.renderer.templates and "chat_template" not in variables:
        strings = strings_in(messages, ("messages",)) if guard.has_encoder else []
        return [
            Found.at(path, marker)
            for path, text in strings
            for marker, start, end in guard.encoder.unguarded_controls(text)
            if marker not in text[start:end]
        ]
    forms = [messages]
    for separator in ("\n", ""):
        if (flattened := [_as_servers_pass_it(message, separator) for message in messages]) not in forms:
            forms.append(flattened)
    found: list[Found] = []
    errors = []
    for form in forms:
        try:
            found += guard.forged(guard.render(form, tools, allow=allow, **variables)).values()
        except ForgedTokens:
            raise
        except RequestError as error:
            errors.append(error)
    if len(errors) == len(forms):
        raise errors[-1]
    return found


def _as_servers_pass_it(message: dict[str, Any], separator: str) -> dict[str, Any]:
    """Servers join text parts, decode arguments and rename `developer` before they render."""
    content, calls = message.get("content"), message.get("tool_calls")
    if isinstance(content, list) and all(isinstance(part, dict) and "type" in part for part in content):
        content = separator.join(part["text"] for part in content if isinstance(part.get("text"), str))
    role = "system" if message["role"] == "developer" else message["role"]
    result = {**message, "role": role, "content": "" if content is None else content}
    if calls:
        result["tool_calls"] = [with_decoded_arguments(call) for call in calls]
    return result


def results_of(messages: Sequence[Mapping[str, Any]], tools: Collection[str]) -> Iterator[int]:
    """The indexes of the named tools' results. A call's id outranks the name that a result claims."""
    names: dict[Any, Any] = {}
    for index, message in enumerate(rebuild(messages, ("messages",), lambda text, *_: text) if tools else ()):
        for call in message.get("tool_calls") or ():
            function = call.get("function")
            if call.get("id") is not None:
                names[str(call["id"])] = (function if isinstance(function, dict) else call).get("name")
        claimed, call_id = message.get("name"), message.get("tool_call_id")
        name = claimed if call_id is None else names.get(str(call_id), claimed)
        if message["role"] in TOOL_ROLES and isinstance(name, str) and name in tools:
            yield index
