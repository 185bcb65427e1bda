"""The one walker over a request's strings."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from chatproof.chat.paths import KEY, Path, malformed
from chatproof.chat.prompt import Prompt
from chatproof.chat.types import Untrusted, WithPlaceholders, request_int
from chatproof.support import limits

#: Takes a string, its path, and whether the caller marked it Untrusted.
Visit = Callable[[str, Path, bool], Any]


def rebuild(value: Any, path: Path, visit: Visit, for_template: bool = False) -> Any:
    """A copy of `value` in plain types, with each string, keys too, replaced by what `visit` returns."""
    kind = type(value)
    if kind is str or kind is WithPlaceholders:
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
        return request_int(value, path) if for_template else value
    if kind is Prompt:
        raise malformed(path, "this is a rendered prompt, and would be rendered twice; pass its messages instead")
    if kind is Untrusted:
        return rebuild(value.text, path, lambda text, at, _: visit(text, at, True))
    if (plain := as_data(value)) is not value:
        return rebuild(plain, path, visit, for_template)
    # As in Transformers, a template gets only the type's name of an image or any other object. Its sandbox does not
    # know which of the object's methods are dangerous.
    return visit(f"<{kind.__name__}>", path, True) if for_template else value


# The API's own keys, which the caller did not choose and no marker is spelled like.
_API_KEYS = frozenset(
    """role content type text name id function arguments tool_calls tool_call_id reasoning_content
    description parameters properties required""".split()
)


def as_data(value: Any) -> Any:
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


def strings_in(value: Any, path: Path) -> list[tuple[Path, str]]:
    found: list[tuple[Path, str]] = []

    def collect(text: str, at: Path, _: bool) -> str:
        found.append((at, text))
        return text

    rebuild(value, path, collect)
    return found
