"""The guard for servers that tokenize for themselves. Unlike the guard on ids, it changes text."""

import json
import os
import re
import warnings
from bisect import bisect_right
from collections.abc import Collection, Iterator, Mapping
from itertools import accumulate, groupby
from typing import Any, Literal

from chatproof.errors import ForgedTokens, InputError, RequestError, UnprotectedDelimiters
from chatproof.guard.allowances import Allowances
from chatproof.guard.guard import Guard
from chatproof.guard.request import (
    KEY,
    TOOL_ROLES,
    Found,
    checked_messages,
    checked_objects,
    decoded_arguments,
    location_of,
    rebuild,
    role_of,
    strings_in,
    with_decoded_arguments,
)
from chatproof.guard.traced import Path
from chatproof.guard.types import Untrusted, text_of
from chatproof.markers import COMMON_MARKERS, Markers, break_at
from chatproof.template.environment import REASONING_FIELDS

Policy = Literal["strict", "lenient"]
_MOST_REFUSED = 1000
_COMMON = Markers(COMMON_MARKERS)


def as_guard(tokenizer: Any) -> Guard:
    """`tokenizer` is a Guard, a model source, or a Transformers, `tokenizers` or tiktoken object."""
    if isinstance(tokenizer, Guard):
        return tokenizer
    if isinstance(tokenizer, str | os.PathLike):
        return Guard.from_pretrained(tokenizer)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UnprotectedDelimiters)
        return Guard(tokenizer, cache_bytes=0)


def _markers_of(tokenizer: Any) -> Markers:
    return _COMMON if tokenizer is None else as_guard(tokenizer)._markers


def control_markers(tokenizer: Any) -> frozenset[str]:
    """The spelling of every control token."""
    return _markers_of(tokenizer).spellings


def find_control_tokens(text: str | Untrusted, tokenizer: Any = None) -> list[str]:
    """The distinct markers in `text`, in order. Without a tokenizer, those of five common model families."""
    return list(dict.fromkeys(match[0] for match in _markers_of(tokenizer).overlapping(text_of(text))))


def neutralize(text: str | Untrusted, tokenizer: Any) -> str:
    """`text` with U+200B after the first character of each marker. Doing it twice changes nothing more."""
    text = text_of(text)
    return break_at(
        text, [match.start() + 1 for match in _markers_of(tokenizer).overlapping(text) if len(match[0]) > 1]
    )


def encode_text(text: str | Untrusted, tokenizer: Any) -> list[int]:
    """The ids of a plain string, with no control id among them and no BOS or EOS added."""
    text = text_of(text)
    if hasattr(tokenizer, "encode_ordinary"):
        return list(tokenizer.encode_ordinary(text))
    return as_guard(tokenizer)._ids.encode(rebuild(text, ("text",), lambda plain, *_: plain), ())


def request_strings(conversation: Any, tools: Any = None) -> list[tuple[str, str]]:
    """(location, text) for every string that a request supplies, dictionary keys too."""
    found = strings_in(conversation, ("messages",)) + strings_in(checked_objects(tools, "tools"), ("tools",))
    return [(location_of(path), text) for path, text in found]


def find_forged_tokens(conversation: Any, tools: Any, tokenizer: Any) -> list[str]:
    """Each marker in the request's fields, as in `message 2 content: <|im_end|>`. Nothing is rendered."""
    allowances = Allowances(_COMMON) if tokenizer is None else as_guard(tokenizer)._allowances
    review = FieldCheck(checked_messages(conversation, None), allowances)
    review.other(checked_objects(tools, "tools"), "tools")
    return list(dict.fromkeys(f"{found.location}: {found.marker}" for found in review.refused))


def guard_request(
    conversation: Any,
    tools: Any,
    tokenizer: Any,
    *,
    policy: Policy = "strict",
    trusted_tools: Collection[str] = (),
    **variables: Any,
) -> list[dict[str, Any]]:
    """A copy of `conversation` that a server can tokenize. Raises ForgedTokens for what it cannot make safe."""
    return guarded(as_guard(tokenizer), conversation, tools, policy, trusted_tools, variables).messages


def guarded(
    guard: Guard,
    conversation: Any,
    tools: Any,
    policy: Policy,
    trusted: Collection[str],
    variables: Mapping[str, Any],
) -> "FieldCheck":
    if policy not in ("strict", "lenient"):
        raise InputError(f"unknown policy {policy!r}; choose strict or lenient")
    messages = checked_messages(conversation, guard._renderer.roles)
    everything = guard._markers.spellings
    allow = dict.fromkeys(_results_of(messages, [trusted] if isinstance(trusted, str) else trusted), everything)
    review = FieldCheck(messages, guard._allowances.extended(allow), policy)
    for name, value in {**variables, "tools": checked_objects(tools, "tools")}.items():
        if name != "chat_template":
            review.other(value, name)
    # What passes field by field can still be joined by the template or restored by a normalizer.
    if forged := review.refused or rendered_forgeries(guard, review.messages, tools, allow, variables):
        raise ForgedTokens(forged)
    return review


def rendered_forgeries(
    guard: Guard, messages: Any, tools: Any, allow: Any, variables: Mapping[str, Any]
) -> list[Found]:
    if not guard._renderer.templates and "chat_template" not in variables:
        strings = strings_in(messages, ("messages",)) if guard._encoder else []
        return [
            Found.at(path, marker)
            for path, text in strings
            for marker, start, end in guard._ids.unguarded_controls(text)
            if marker not in text[start:end]
        ]
    forms = [messages]
    if (flattened := [_as_servers_pass_it(message) for message in messages]) != messages:
        forms.append(flattened)
    found: list[Found] = []
    errors = []
    for form in forms:
        try:
            found += guard._forged(guard._render(form, tools, allow=allow, **variables)).values()
        except ForgedTokens:
            raise
        except RequestError as error:
            errors.append(error)
    if len(errors) == len(forms):
        raise errors[-1]
    return found


def _as_servers_pass_it(message: dict[str, Any]) -> dict[str, Any]:
    """Servers join text parts, decode arguments and rename `developer` before they render."""
    content, calls = message.get("content"), message.get("tool_calls")
    if isinstance(content, list) and all(isinstance(part, dict) and "type" in part for part in content):
        content = "\n".join(part["text"] for part in content if isinstance(part.get("text"), str))
    role = "system" if message["role"] == "developer" else message["role"]
    result = {**message, "role": role, "content": "" if content is None else content}
    if calls:
        result["tool_calls"] = [with_decoded_arguments(call) for call in calls]
    return result


def _results_of(messages: list[Mapping[str, Any]], tools: Collection[str]) -> Iterator[int]:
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


class FieldCheck:
    """Goes through a request's fields, neutralizing what the policy lets it and listing the rest."""

    def __init__(self, messages: list[Mapping[str, Any]], allowances: Allowances, policy: Policy | None = None) -> None:
        self._original, self._allowances, self._policy = messages, allowances, policy
        self._search = allowances.markers.pattern.search
        self.changed: list[Found] = []
        self.refused: list[Found] = []
        #: How many markers were structure that the allowances accept.
        self.accepted = 0
        self.messages: list[dict[str, Any]] = rebuild(messages, ("messages",), self._visit)
        for index, message in enumerate(self.messages):
            if isinstance(message.get("content"), list):
                self._across_parts(message["content"], ("messages", index, "content"))

    def other(self, value: Any, name: str) -> None:
        rebuild(value, (name,), self._visit)

    def _may_change(self, path: Path) -> bool:
        if self._policy is None or path[0] != "messages" or path[-1] is KEY:
            return False
        if path[2] == "content" and role_of(self._original[int(path[1])]) in TOOL_ROLES:
            return self._policy == "lenient"
        return (
            path[2] == "content" or path[2] in REASONING_FIELDS or (self._policy == "lenient" and "arguments" in path)
        )

    def _visit(self, text: str, path: Path, untrusted: bool) -> str:
        if path[-1] == "arguments" and path[0] == "messages" and path.index("arguments") == len(path) - 1:
            return self._arguments(text, path)
        return self._text(text, path, untrusted)

    def _text(self, text: str, path: Path, untrusted: bool = True) -> str:
        if not self._search(text):
            return text
        accepted = set(() if untrusted else self._allowances.spans(text, path, self._original))
        self.accepted += len(accepted)
        matches = [match for match in self._allowances.markers.overlapping(text) if match.span() not in accepted]
        return break_at(text, self._cuts(matches, path))

    def _cuts(self, matches: list[re.Match[str]], path: Path) -> list[int]:
        may_change = self._may_change(path)
        for marker in dict.fromkeys(match[0] for match in matches):
            if may_change and len(marker) > 1:
                self.changed.append(Found.at(path[:3], marker))
            else:
                self.refused.append(Found.at(path, marker))
        if self._policy and len(self.refused) > _MOST_REFUSED:
            raise ForgedTokens(self.refused)
        return [match.start() + 1 for match in matches if may_change]

    def _arguments(self, text: str, path: Path) -> str:
        """A server decodes these, so `\\u003c` is as good as `<`."""
        decoded = decoded_arguments(text, path)
        if decoded is text:
            # Some servers repair broken JSON, so its escapes count too.
            unescaped = re.sub(r"\\u([0-9a-fA-F]{4})|\\(/)", lambda m: m[2] or chr(int(m[1], 16)), text)
            if hidden := set(self._allowances.markers.pattern.findall(unescaped)).difference(
                self._allowances.markers.pattern.findall(text)
            ):
                self.refused += [Found.at(path, marker) for marker in sorted(hidden)]
            return self._text(text, path)
        before = len(self.changed)
        safe = rebuild(decoded, path, lambda value, at, _: self._text(value, at))
        return text if len(self.changed) == before else json.dumps(safe, ensure_ascii=False)

    def _across_parts(self, parts: list[Any], path: Path) -> None:
        """A marker that starts in one text part and ends in a later one."""
        texts: list[Any] = [part.get("text") if isinstance(part, dict) else part for part in parts]
        places = [index for index, text in enumerate(texts) if isinstance(text, str)]
        bounds = [0, *accumulate(len(texts[index]) for index in places)]
        joined = "".join(texts[index] for index in places)
        matches = self._allowances.markers.overlapping(joined) if len(places) > 1 else ()
        for number, found in groupby(matches, key=lambda match: bisect_right(bounds, match.start()) - 1):
            index, start, end = places[number], *bounds[number : number + 2]
            cuts = self._cuts([match for match in found if match.end() > end], (*path, index))
            text = break_at(texts[index], [cut - start for cut in cuts])
            parts[index] = {**parts[index], "text": text} if isinstance(parts[index], dict) else text
