"""The things that a value may be: a constant, a part of the request, a count, or something made of other values."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jinja2.nodes import Node

from chatproof.scan.flow.causes import NOTHING, Cause, Causes, Facts
from chatproof.scan.flow.paths import ROLES, Kind


class Case(NamedTuple):
    shape: Any
    known: Facts = NOTHING
    causes: Causes = NOTHING


#: An operation that raises has no cases at all.
Value = tuple[Case, ...]


class Bound(tuple[Case, ...]):
    """The value of one variable at one time. Equal tokens mean the very same value when the template runs."""

    token: object
    #: It was narrowed from several cases, so what is known of it is filed under its token.
    is_narrowed = False


class Const(NamedTuple):
    """A string, number, boolean, none or undefined. Text that was joined has its first and last node."""

    value: Any
    node: Node | tuple[Node, Node] | None = None


class Field(NamedTuple):
    """Part of the request."""

    kind: Kind
    #: Names this one value, so that facts can be about it. None stands for any field of the kind.
    place: Hashable = None
    #: The place of the message that it belongs to, and the roles which that message may have.
    message: Hashable = None
    roles: frozenset[str] = ROLES
    #: How many items slices have taken off this list.
    skipped: int = 0
    #: It has been printed into a string.
    is_text: bool = False
    #: What last changed its text. That counts as a cause once the text is printed.
    edit: Cause | None = None


class Count(NamedTuple):
    """A position in a list, or its length, plus `offset`. `of` is None unless the list is the request's own."""

    of: Kind | None
    is_length: bool
    offset: int = 0
    place: Hashable = None


class Size(NamedTuple):
    """The length of a text. Comparing it with zero is free, and any other use takes on the cause."""

    cause: Cause


class Builtin(NamedTuple):
    name: str


class Compound:
    """A shape that holds other values."""

    __slots__ = ("causes", "parts")

    def __init__(self, parts: Iterable[Value]) -> None:
        self.parts = tuple(parts)
        #: The causes of everything inside.
        self.causes = causes_in(*self.parts)


class Text(Compound):
    """Its parts, printed one after another. With `repeats`, in any order and any number of times."""

    __slots__ = ("repeats",)

    def __init__(self, parts: Iterable[Value], repeats: bool = False) -> None:
        super().__init__(parts)
        self.repeats = repeats


class Unknown(Compound):
    """Anything at all, made from its parts by an operation that is not modelled. With no parts, it is a number."""

    __slots__ = ("cause", "if_missing")

    def __init__(self, parts: Iterable[Value], cause: Cause, if_missing: int | None = None) -> None:
        super().__init__(parts)
        self.cause = cause
        #: The number that a search such as `find` gives when it finds nothing.
        self.if_missing = if_missing


class List(Compound):
    """An exact list has one part for each item. Any other has one part, which stands for every item."""

    __slots__ = ("exact", "of", "split_by")

    def __init__(
        self, parts: Iterable[Value], exact: bool = False, of: Kind | None = None, split_by: Cause | None = None
    ) -> None:
        super().__init__(parts)
        self.exact = exact
        #: The request's list that it is as long as, or else the operation that cut a text into these pieces.
        self.of, self.split_by = of, split_by


class Map(Compound):
    """A dictionary with constant keys, laid over the request's mappings in `base`."""

    __slots__ = ("base", "entries", "keys")

    def __init__(self, entries: dict[Any, Value], keys: Value, base: Value = ()) -> None:
        super().__init__([*entries.values(), keys, base])
        self.entries, self.keys, self.base = entries, keys, base


@dataclass(eq=False, slots=True)
class Scope:
    """Variables, or the attributes of a `namespace()`."""

    serial: int
    parent: Scope | None
    slots: dict[str, Bound] = field(default_factory=dict)

    def holder(self, name: str) -> Scope:
        """The nearest scope that has this variable, or else the outermost."""
        scope = self
        while name not in scope.slots and scope.parent:
            scope = scope.parent
        return scope


@dataclass(frozen=True, slots=True)
class Macro:
    node: Any
    scope: Scope = field(compare=False)


@dataclass(eq=False, slots=True)
class Loop:
    items: Value
    index: Const | Count
    length: Const | Count


def causes_in(*values: Value) -> Causes:
    found = NOTHING
    for value in values:
        for shape, _, causes in value:
            if causes:
                found |= causes
            if isinstance(shape, Compound) and shape.causes:
                found |= shape.causes
    return found
