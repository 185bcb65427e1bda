"""Abstract values: what an expression may be, what text it may hold, and what it depends on.

Shapes are interned by the Context, so they compare by identity and sets of them stay cheap.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from jinja2.nodes import Node

from chatproof.scan.flow.fields import ALL_ROLES, Kind
from chatproof.template.jinja.fold import UNDEFINED


class Cause(Enum):
    """What a decision reads."""

    WORDING = "wording"
    LENGTH = "length"
    COUNT = "count"
    CLOCK = "clock"
    RANDOM = "random"
    ENGINE = "engine"
    # The rest are harmless as long as their effect is the expected one; see rules/triggers.py.
    CLOCK_EXISTS = "clock exists"
    SCHEMA = "schema"
    MATCH = "match"
    CHARACTERS = "characters"


@dataclass(eq=False, slots=True)
class Trigger:
    """One place that reads something other than the request's structure."""

    cause: Cause
    node: Node
    operation: str
    fields: set[Kind] = field(default_factory=set)
    words: set[str] = field(default_factory=set)
    #: Whose messages it reads, and the template's own literals that were mixed into the text that it reads.
    roles: set[str] = field(default_factory=set)
    subject: set[Shape] = field(default_factory=set)


@dataclass(eq=False, slots=True)
class Influence:
    """One place where a trigger changes a value: `when_true` and `when_false` hold what only that side has."""

    trigger: Trigger
    node: Node
    action: str
    #: How many other influences lie between the trigger and this one.
    distance: int = 0
    when_true: set[Shape] = field(default_factory=set)
    when_false: set[Shape] = field(default_factory=set)


class Shape:
    __slots__ = ()


@dataclass(eq=False, slots=True)
class Known(Shape):
    value: Any
    node: Node | None = None
    #: Computed, not written in the source. A loop could compute new ones for ever.
    folded: bool = False


@dataclass(eq=False, slots=True)
class Field(Shape):
    """Part of the request. `owner` tells one message from another, so that a test on a role can be used."""

    kind: Kind
    owner: Hashable = None
    #: Items sliced off a list.
    skipped: int = 0
    edit: Influence | None = None
    roles: frozenset[str] = ALL_ROLES


@dataclass(eq=False, slots=True)
class Number(Shape):
    """A count or a position, plus `offset`. None stands for arithmetic that hides the offset."""

    of: Kind
    offset: int | None = 0
    #: Set when this is the length of text, which is wording, not structure.
    measure: Trigger | None = None


@dataclass(eq=False, slots=True)
class Box(Shape):
    """Every list or mapping that one expression builds. It only ever grows."""

    is_mapping: bool = False
    entries: dict[Any, Value] = field(default_factory=dict)
    #: Items at unknown positions and, in a mapping, their keys.
    rest: Value = field(default_factory=lambda: NOTHING)
    keys: Value = field(default_factory=lambda: NOTHING)
    #: The entries are all there is.
    exact: bool = False
    skipped: int = 0
    #: For a constant range too long to list, its length.
    length: int = 0


@dataclass(eq=False, slots=True)
class Scope(Shape):
    """Variables, or the attributes of a `namespace()`."""

    serial: int
    parent: Scope | None = None
    slots: dict[str, Value] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Macro(Shape):
    node: Any
    scope: Scope


@dataclass(eq=False, slots=True)
class Loop(Shape):
    node: Any
    item: Value
    of: Kind
    #: The position and the length, when the loop is unrolled.
    exactly: tuple[int, int] | None = None


@dataclass(eq=False, slots=True)
class Builtin(Shape):
    name: str


#: A string made from the value's parts.
TEXT = Shape()
#: Anything at all, computed from the value's parts.
OPAQUE = Shape()
#: A part that says the text repeats once for each item of a list.
REPEATS = Shape()
#: A part that says engines compute the value differently.
DIVERGENT = Shape()

Facts = tuple[tuple[Hashable, Any], ...]
_EMPTY: frozenset[Any] = frozenset()


@dataclass(eq=False, slots=True)
class Value:
    shapes: frozenset[Shape]
    parts: frozenset[Shape] = _EMPTY
    deps: frozenset[Influence] = _EMPTY
    #: What is known when the value is true, and when it is false.
    implies: tuple[Facts, Facts] | None = None

    def depending_on(self, deps: frozenset[Influence]) -> Value:
        return self if deps <= self.deps else Value(self.shapes, self.parts, self.deps | deps, self.implies)

    def covers(self, other: Value) -> bool:
        return other.shapes <= self.shapes and other.parts <= self.parts and other.deps <= self.deps

    def only(self) -> Any:
        """The one shape that the value has, or None."""
        if len(self.shapes) == 1:
            for shape in self.shapes:
                return shape
        return None

    def is_constant(self) -> bool:
        for shape in self.shapes:
            if type(shape) is not Known:
                return False
        return bool(self.shapes)

    def constants(self) -> list[Any]:
        return [shape.value for shape in self.shapes if type(shape) is Known]


def of(shape: Shape, deps: frozenset[Influence] = _EMPTY) -> Value:
    return Value(frozenset((shape,)), _EMPTY, deps)


NOTHING: Value = Value(_EMPTY)
TRUE, FALSE, NONE, MISSING = (of(Known(value)) for value in (True, False, None, UNDEFINED))
EITHER = Value(TRUE.shapes | FALSE.shapes)
_TEXT = frozenset((TEXT,))


def join(first: Value, second: Value) -> Value:
    if first is second or second is NOTHING:
        return first
    if first is NOTHING:
        return second
    return Value(first.shapes | second.shapes, first.parts | second.parts, first.deps | second.deps)


def join_all(values: Iterable[Value]) -> Value:
    found = list(values)
    if len(found) == 1:
        return found[0]
    return Value(
        _EMPTY.union(*[value.shapes for value in found]),
        _EMPTY.union(*[value.parts for value in found]),
        deps_of(found),
    )


def deps_of(values: Iterable[Value]) -> frozenset[Influence]:
    return _EMPTY.union(*[value.deps for value in values])


def flatten(*values: Value) -> tuple[set[Shape], set[Influence]]:
    """Everything that printing the values could show, from inside containers too, and all it depends on."""
    atoms: set[Shape] = set()
    deps: set[Influence] = set()
    pending = list(values)
    for value in pending:
        atoms |= value.parts
        deps |= value.deps
        for shape in value.shapes:
            if shape in atoms:
                continue
            atoms.add(shape)
            if type(shape) is Box:
                pending += (*shape.entries.values(), shape.rest, shape.keys)
                if not shape.exact:
                    atoms.add(REPEATS)
            elif type(shape) is Scope:
                pending += shape.slots.values()
            elif type(shape) is Loop:
                atoms.add(REPEATS)
    return atoms, deps


def text_of(*values: Value) -> Value:
    atoms, deps = flatten(*values)
    return Value(_TEXT, frozenset(atoms), frozenset(deps))


def truth(value: Value) -> bool | None:
    """Whether the value is always true or always false. None when it may be either."""
    if value is EITHER or not value.is_constant():
        return None
    outcomes = set(map(bool, value.constants()))
    return outcomes.pop() if len(outcomes) == 1 else None
