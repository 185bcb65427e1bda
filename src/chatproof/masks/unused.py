"""Finds the values of a request that neither the template nor the mask reads."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

from chatproof.chat.forms import Message
from chatproof.chat.paths import Path, json_path
from chatproof.chat.validation import TOOL_ROLES
from chatproof.guard.tracing.renderer import Rendered
from chatproof.masks.fields import CALL_KEYS, PROSE_KEYS
from chatproof.masks.flags import FLAGS, is_fraction, truth_of

#: What a template may look up: an attribute of anything but Jinja's `loop`, or a quoted word.
_KEY = re.compile(r"""(?<!\bloop)\.(\w+)|["'](\w+)(?=["'])""")
RENDER_OPTIONS = "add_generation_prompt continue_final_message tokenize return_dict padding truncation".split()
_PART_KEYS = frozenset({"type", *PROSE_KEYS, *FLAGS})


def unused_fields(rendered: Rendered, messages: Sequence[Message], variables: Mapping[str, Any]) -> Iterator[str]:
    """JSON paths. Origins follow only text, so a number or a boolean counts as read if the template names its key."""
    reached, source = {origin.path for _, origin in rendered.runs}, rendered.source
    for path in rendered.fields:
        if path[0] == "tools" and path[-2] == "required" and "required" in _keys(source):
            continue  # Templates compare these names, and print a mark instead.
        if path not in reached and not (path[0] == "messages" and path[-1] in FLAGS and len(path) == 3):
            yield json_path(path)
    for index, (message, role) in enumerate(zip(messages, rendered.roles, strict=True)):
        if len(message) > 2 or type(message.get("content")) is not str:
            yield from map(json_path, _unused_in(message, ("messages", index), role, source))
    for name, value in variables.items():
        if _holds_only_scalars(value) and name not in _words(source) and name not in RENDER_OPTIONS:
            yield json_path((name,))


def _unused_in(holder: Mapping[str, Any], path: Path, role: str, source: str) -> Iterator[Path]:
    """`holder` is a message, or one of its parts or calls."""
    for key, value in holder.items():
        if key in FLAGS:
            # On anyone else's message, a flag is not followed if it asks to train on it.
            if is_fraction(value) if role == "assistant" else truth_of(value) == FLAGS[key]:
                yield (*path, key)
        elif key in CALL_KEYS or key == "function" or (key == "content" and role not in TOOL_ROLES):
            is_list = isinstance(value, list | tuple)
            for index, piece in enumerate(value if is_list else [value]):
                if isinstance(piece, Mapping):
                    yield from _unused_in(piece, (*path, key, index) if is_list else (*path, key), role, source)
        elif key not in ("content", "arguments") and _holds_only_scalars(value) and key not in _keys(source):
            yield (*path, str(key))


def lost_in_joining(given: Sequence[Message], repaired: Sequence[Message]) -> Iterator[str]:
    """The other keys of parts whose text a repair has taken out, such as `citations`."""
    lists = (each["content"] for each in repaired if isinstance(each.get("content"), list | tuple))
    kept = _PART_KEYS.union(*(part for part in chain(*lists) if isinstance(part, Mapping)))
    for index, message in enumerate(given):
        parts = message.get("content")
        for number, part in enumerate(parts if isinstance(parts, list | tuple) else ()):
            if not isinstance(part, Mapping) or (message["role"] in TOOL_ROLES and part.get("type") != "text"):
                continue
            for key, value in part.items():
                if key not in kept and value not in (None, "", []):
                    yield json_path(("messages", index, "content", number, str(key)))


@lru_cache(maxsize=16)
def _keys(source: str) -> frozenset[str]:
    return frozenset(attribute or quoted for attribute, quoted in _KEY.findall(source))


@lru_cache(maxsize=16)
def _words(source: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", source))


def _holds_only_scalars(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return bool(value) and all(map(_holds_only_scalars, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, int | float)
