"""Go's values, while a template runs.

A Go string is a sequence of bytes. Here it is a `str` with one character for each byte, so that lengths, slices,
joins and order are Go's without more work. None is nil.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from chatproof.template.go import types


class Failure(Exception):
    """Ollama would answer this request with an error."""


class Unsupported(Exception):
    """What Ollama would do is not known."""

    def __str__(self) -> str:
        return f"chatproof cannot render {self.args[0]}"


def to_bytes(text: str) -> str:
    return re.sub("[\ud800-\udfff]", "\ufffd", text).encode().decode("latin-1")


def to_characters(string: str) -> str:
    """Each byte that is not UTF-8 becomes a lone surrogate."""
    return string.encode("latin-1").decode(errors="surrogateescape")


def from_characters(text: str) -> str:
    return text.encode(errors="surrogateescape").decode("latin-1")


def to_text(string: str) -> str:
    """Each byte that is not UTF-8 becomes U+FFFD, as it does when Ollama passes a prompt on."""
    return re.sub("[\udc80-\udcff]", "\ufffd", to_characters(string))


class Byte(int):
    pass


@dataclass(eq=False)
class Struct:
    type: str
    #: By the names in `types.STRUCTS`.
    fields: dict[str, Any]


@dataclass(eq=False)
class List:
    type: str
    items: list[Any]
    is_nil: bool = False
    #: Go can slice past a list's length, up to its capacity. This says that the two are equal.
    is_full: bool = False

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.items)


@dataclass(eq=False)
class Map:
    type: str
    entries: dict[str, Any]
    is_nil: bool = False

    def __len__(self) -> int:
        return len(self.entries)

    def pairs(self) -> list[tuple[str, Any]]:
        return sorted(self.entries.items())


@dataclass(eq=False)
class Nested:
    """A pointer to a property's own properties, which keep their order."""

    entries: dict[str, Struct] | None
    type = types.NESTED

    def __bool__(self) -> bool:
        return self.entries is not None


_SCALARS = {str: types.STRING, bool: types.BOOL, int: types.INT, Byte: types.BYTE, float: types.FLOAT}


def type_of(value: Any) -> str:
    return types.NIL if value is None else _SCALARS.get(type(value)) or value.type


def decoded(type_name: str, data: Any) -> Any:
    """JSON data as the Go type, the way that Go's decoder reads it. Data of None gives the type's zero value."""
    if type_name == types.ANY:
        if data is None or isinstance(data, bool):
            return data
        if isinstance(data, int | float):
            return float(data)
        return decoded(types.STRING if isinstance(data, str) else "object" if isinstance(data, dict) else "array", data)
    if type_name == "type names" and not isinstance(data, list | None):
        data = [data]
    if type_name in types.STRUCTS:
        given = {key.lower(): value for key, value in _checked(data, dict, type_name).items()}
        members = types.STRUCTS[type_name]
        return Struct(type_name, {each.name: decoded(each.type, given.get(each.name.lower())) for each in members})
    if type_name in types.LISTS:
        items = [decoded(types.LISTS[type_name], item) for item in _checked(data, list, type_name)]
        return List(type_name, items, data is None, type_name in ("messages", "tools"))
    if type_name in types.MAPS or type_name == types.NESTED:
        held = types.MAPS.get(type_name, "property")
        entries = {to_bytes(key): decoded(held, value) for key, value in _checked(data, dict, type_name).items()}
        if type_name == types.NESTED:
            return Nested(None if data is None else entries)
        return Map(type_name, entries, data is None)
    if type_name == types.STRING:
        return to_bytes(_checked(data, str, type_name))
    number = _checked(data, int, type_name)
    return Byte(number) if type_name == types.BYTE else number


def _checked(data: Any, expected: type, type_name: str) -> Any:
    if data is None:
        return expected()
    if type(data) is not expected:
        raise Failure(f"the request has a {type(data).__name__} where Ollama expects: {type_name}")
    return data
