"""What a shape surely is, whether it comes from the template or from the request."""

from typing import Any

from chatproof.scan.flow.paths import ITEM_OF, STRINGS, STRUCTURE
from chatproof.scan.flow.shapes import Const, Field, List, Text
from chatproof.template.jinja.fold import UNDEFINED


def is_string(shape: Any) -> bool:
    kind = type(shape)
    if kind is Field:
        return bool(shape.is_text or shape.kind in STRINGS)
    return kind is Text or (kind is Const and type(shape.value) is str)


def is_absent(shape: Any) -> bool:
    return type(shape) is Const and (shape.value is None or shape.value is UNDEFINED)


def is_constant_integer(shape: Any) -> bool:
    return type(shape) is Const and type(shape.value) is int


def is_list(shape: Any) -> bool:
    return type(shape) is List or (type(shape) is Field and shape.kind in ITEM_OF and not shape.is_text)


def is_structure(shape: Any) -> bool:
    return type(shape) is Field and shape.kind in STRUCTURE
