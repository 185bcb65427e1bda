"""The one walker over a request."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from chatproof.chat.paths import KEY, Path, malformed
from chatproof.chat.types import Prompt, Untrusted, WithPlaceholders
from chatproof.support import limits

#: Takes a string, its path, and whether the caller marked it Untrusted.
Visit = Callable[[str, Path, bool], Any]


class Walker:
    """Copies a request in plain types. A subclass says what becomes of each string, key and other value."""

    #: A list or an object at a longer path than this goes to `too_deep`.
    deepest = limits.NESTING

    def copy(self, value: Any, path: Path, untrusted: bool = False) -> Any:
        kind = type(value)
        if kind is str or kind is WithPlaceholders:
            return self.text(value if value.isascii() else self.beyond_ascii(value, path), path, untrusted)
        if value is None or kind is bool or kind is int:
            return self.scalar(value, path)
        is_object = kind is dict or (kind is not list and isinstance(value, Mapping))
        if (is_object or isinstance(value, list | tuple)) and len(path) > self.deepest:
            return self.too_deep(value, path)
        if is_object:
            members = {}
            for key, item in value.items():
                name = key if type(key) is str else key.text if isinstance(key, Untrusted) else str(key)
                new_key = self.key(key, (*path, name, KEY))
                members[new_key] = self.copy(item, (*path, name))
            return members
        if isinstance(value, list | tuple):
            items = [self.copy(item, (*path, index)) for index, item in enumerate(value)]
            return tuple(items) if isinstance(value, tuple) else items
        if isinstance(value, int | float):
            return self.scalar(value, path)
        if kind is Prompt:
            raise malformed(path, "this is a rendered prompt, and would be rendered twice; pass its messages instead")
        if kind is Untrusted:
            return self.copy(value.text, path, True)
        plain = as_data(value)
        return self.other(value, path) if plain is value else self.copy(plain, path, untrusted)

    def text(self, text: str, path: Path, untrusted: bool) -> Any:
        return text

    def key(self, key: Any, path: Path) -> Any:
        return key if type(key) is str and key in _API_KEYS else self.copy(key, path)

    def scalar(self, value: float | None, path: Path) -> Any:
        return value

    def other(self, value: Any, path: Path) -> Any:
        """An object that is not data, such as an image."""
        return value

    def beyond_ascii(self, text: str, path: Path) -> str:
        try:
            text.encode()
        except UnicodeEncodeError:
            raise malformed(path, "holds a lone surrogate, which is not valid text; remove it") from None
        return text

    def too_deep(self, value: Any, path: Path) -> Any:
        raise malformed(path[:3], f"nested more than {limits.NESTING} levels deep; flatten it")


class Visitor(Walker):
    """Hands each string to a function."""

    def __init__(self, visit: Visit) -> None:
        self.text = visit  # type: ignore[method-assign,assignment]


def rebuild(value: Any, path: Path, visit: Visit) -> Any:
    """A copy of `value` in plain types, with each string, keys too, replaced by what `visit` returns."""
    return Visitor(visit).copy(value, path)


def plain_copy(value: Any, path: Path) -> Any:
    return Walker().copy(value, path)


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


def strings_in(value: Any, path: Path) -> list[tuple[Path, str]]:
    found: list[tuple[Path, str]] = []

    def collect(text: str, at: Path, _: bool) -> str:
        found.append((at, text))
        return text

    rebuild(value, path, collect)
    return found
