"""Every field that the clients' packages can send, read from their own request types."""

import collections.abc
import types
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import typing_extensions
from pydantic import BaseModel

_WRAPPERS = (Annotated, typing_extensions.Required, typing_extensions.NotRequired)
_LISTS = (list, collections.abc.Iterable, collections.abc.Sequence)
_NEEDED = ("type", "role", "content")
_PLAIN = {str: "a", bool: True, int: 1, float: 1}


def _choices(kind):
    origin = get_origin(kind)
    if origin in _WRAPPERS:
        return _choices(get_args(kind)[0])
    if origin in (Union, types.UnionType):
        return [choice for each in get_args(kind) for choice in _choices(each)]
    return [] if kind is type(None) else [kind]


def _fields(kind):
    if typing_extensions.is_typeddict(kind):
        return typing_extensions.get_type_hints(kind, include_extras=True)
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return {field.alias or name: field.annotation for name, field in kind.model_fields.items()}
    return None


def samples(kind, parents=()):
    """A small value for each field of `kind`, however deep. The first has only the fields that are required."""
    for choice in _choices(kind):
        origin, fields = get_origin(choice), _fields(choice)
        if origin is Literal:
            yield from get_args(choice)
        elif origin in _LISTS or getattr(origin, "__name__", "") == "SequenceNotStr":
            yield from ([value] for value in samples(get_args(choice)[0], parents))
        elif origin is collections.abc.Mapping and get_args(choice)[1] is Any:
            yield {}  # Ollama's client takes any mapping in place of each of its types.
        elif fields is None:
            yield _PLAIN.get(choice, {"a": 1})
        elif choice not in parents:
            values = {name: list(samples(each, (*parents, choice))) for name, each in fields.items()}
            needed = [
                name for name in fields if name in _NEEDED or get_origin(fields[name]) is typing_extensions.Required
            ]
            least = {name: values[name][0] for name in needed if values[name]}
            yield least
            yield from ({**least, name: value} for name in fields for value in values[name] if value != least.get(name))
