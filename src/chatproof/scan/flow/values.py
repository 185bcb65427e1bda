"""Abstract values. A value is a tuple of cases, and each case is one thing that the value may be.

A case has a shape, the facts that must hold when the value is that case, and the causes that decide whether
it is. docs/analysis.md follows one template through these types.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, IntEnum
from functools import lru_cache
from itertools import count
from typing import Any, Literal, NamedTuple

from jinja2.nodes import Node

from chatproof.scan.flow.paths import ROLES, STRINGS, Kind
from chatproof.template.jinja.fold import UNDEFINED


class Reads(Enum):
    """What a cause looks at."""

    WORDING = "wording"
    LENGTH = "length"
    CHARACTERS = "characters"
    KEY = "key"
    MATCH = "match"
    COUNT = "count"
    POSITION = "position"
    CLOCK = "clock"
    CLOCK_EXISTS = "clock exists"
    RANDOM = "random"
    ENGINE = "engine"
    SCOPE = "scope"


class Step(IntEnum):
    """How far one use of positions may reach. No step can count by itself, but several in a row can."""

    NEIGHBOURS = 1
    #: It takes an end of a list that the template made, or every other item of one of the request's.
    PICKS = 2
    #: It takes every other item of a list that the template made.
    ALTERNATES = 3
    ANYWHERE = 4


@dataclass(eq=False, slots=True)
class Cause:
    """One place where a template looks at something other than the request's structure."""

    reads: Reads
    node: Node
    operation: str
    #: The request fields that it looks at, and the constants that it looks for.
    fields: set[Field] = field(default_factory=set)
    words: set[Any] = field(default_factory=set)
    #: It sets one text, or one number, against strings and numbers that the template spells out.
    is_plain: bool = True
    #: The template's own text that was mixed into what it looks at.
    carried: set[Const] = field(default_factory=set)
    #: The very values that it looks at.
    subjects: set[Any] = field(default_factory=set)
    #: What is done with its result, as the comparison is in `text.find(word) > 0`.
    later_operations: set[str] = field(default_factory=set)
    #: A latent cause has decided nothing so far. Changing a text's case is latent until the text is printed.
    latent: bool = True
    #: The calls to raise_exception that it controls, each with all that controls it.
    refusals: dict[Node, Causes] = field(default_factory=dict)
    #: Set if it reads a position.
    step: Step | None = None


#: A fact is a pair. (place, "string") says that the field at that place is *not* a string, and (message, "user")
#: that the message's role is *not* user. So a union of facts is their conjunction, and an intersection is what
#: holds either way. (test node, outcome) and (cause, outcome) only serve to describe findings.
Facts = frozenset[tuple[Any, Any]]
#: Causes, and the Memory of each loop variable that the value came through.
Causes = frozenset[Any]
NOTHING: frozenset[Any] = frozenset()


class Case(NamedTuple):
    shape: Any
    known: Facts = NOTHING
    causes: Causes = NOTHING


Value = tuple[Case, ...]
#: Makes a Case without a call to Python code, for the few lines that make most of them.
_new = tuple.__new__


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
    #: What last changed its text.
    edit: Cause | None = None
    #: It was worked out from an option. If that is unset, the template may have chosen any number or text.
    is_computed: bool = False


class Count(NamedTuple):
    """A position in a list, or its length, plus `offset`. `of` is None unless the list is the request's own."""

    of: Kind | None
    is_length: bool
    offset: int = 0
    skipped: int = 0
    place: Hashable = None
    #: It is a length less a position. Doing that twice, with two lengths, would move the position unseen.
    is_mirrored: bool = False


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

    __slots__ = ("doubts", "repeats")

    def __init__(self, parts: Iterable[Value], repeats: bool = False, doubts: Causes = NOTHING) -> None:
        super().__init__(parts)
        self.repeats = repeats
        #: Latent causes for the parts that engines print differently.
        self.doubts = doubts


class Unknown(Compound):
    """Anything at all, made from its parts by an operation that is not modelled."""

    __slots__ = ("cause",)

    def __init__(self, parts: Iterable[Value], cause: Cause) -> None:
        super().__init__(parts)
        self.cause = cause


class List(Compound):
    """An exact list has one part for each item. Any other has one part, which stands for every item."""

    __slots__ = ("exact", "form", "of", "skipped")

    def __init__(
        self,
        parts: Iterable[Value],
        exact: bool = False,
        form: Literal["list", "view", "entries", "generator"] = "list",
        of: Kind | None = None,
        skipped: int = 0,
    ) -> None:
        super().__init__(parts)
        self.exact, self.of, self.skipped = exact, of, skipped
        #: llama.cpp has only lists, so a test can tell it from Python by any other form.
        self.form = form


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
    #: Where it was made, and in which run of that line.
    node: Node | None = None
    context: tuple[Hashable, ...] = ()
    slots: dict[str, Bound] = field(default_factory=dict)
    #: Names that only some branches have assigned.
    partial: set[str] = field(default_factory=set)
    #: In one pass of a loop, the names that were read before they were surely assigned.
    read_early: set[str] | None = None


@dataclass(eq=False, slots=True)
class Macro:
    node: Any
    scope: Scope


@dataclass(eq=False, slots=True)
class Loop:
    items: Value
    index: Const | Count
    length: Const | Count


class Bound(tuple[Case, ...]):
    """The value of one variable at one time. Equal tokens mean the very same value when the template runs."""

    token: object
    #: It was narrowed from several cases, so what is known of it is filed under its token.
    is_narrowed = False


def bound(cases: Iterable[Case], token: object = None) -> Bound:
    value = Bound(cases)
    value.token = token or object()
    return value


def of(shape: Any, causes: Causes = NOTHING) -> Value:
    return (_new(Case, (shape, NOTHING, causes)),)


COMPUTED_OPTION = of(Field(Kind.OPTION, is_computed=True))
TRUE, FALSE, NONE, MISSING, EMPTY = (of(Const(value)) for value in (True, False, None, UNDEFINED, ""))


def join(*values: Value) -> Value:
    """A value that may be any of these."""
    if len(values) == 1 and len(values[0]) == 1:
        return (values[0][0],)
    merged: dict[Any, Case] = {}
    for value in values:
        for case in value:
            # Text that wording decides is kept apart, so that what is known of its role there is not lost.
            is_apart = case.causes and type(case.shape) in (Field, Text) and looks_at_text(case.causes)
            key = (case.shape,) if is_apart else case.shape
            other = merged.setdefault(key, case)
            if other is not case:
                merged[key] = _new(Case, (case.shape, case.known & other.known, case.causes | other.causes))
    return tuple(merged.values())


@lru_cache(maxsize=256)
def looks_at_text(causes: Causes) -> bool:
    return any(type(cause) is Cause and cause.reads in (Reads.WORDING, Reads.LENGTH, Reads.CLOCK) for cause in causes)


def under(value: Value, known: Facts, causes: Causes) -> Value:
    """`value` with more facts and causes."""
    if not known and not causes:
        return value
    if len(value) == 1:
        [(shape, own, more)] = value
        return (_new(Case, (shape, own | known, more | causes)),)
    return tuple([_new(Case, (shape, own | known, more | causes)) for shape, own, more in value])


def each(value: Value, operation: Callable[[Case], Value]) -> Value:
    """Applies an operation to every case. Each result keeps the facts and causes of its case."""
    if len(value) == 1:
        case = value[0]
        return under(operation(case), case.known, case.causes)
    return join(*[under(operation(case), case.known, case.causes) for case in value])


def causes_in(*values: Value) -> Causes:
    found = NOTHING
    for value in values:
        for shape, _, causes in value:
            if causes:
                found |= causes
            if isinstance(shape, Compound) and shape.causes:
                found |= shape.causes
    return found


def constant(value: Value) -> Any:
    """The one constant that the value is. None if it is anything else, or if a cause decides it."""
    return value[0].shape.value if len(value) == 1 and type(value[0].shape) is Const and not value[0].causes else None


def roles_of(field: Field, known: Facts) -> frozenset[str]:
    message = field.message
    return field.roles if message is None else frozenset([r for r in field.roles if (message, r) not in known])


def anonymous(field: Field, known: Facts) -> Field:
    """Any field like this one. What is known of its role is written into it, since no fact can name it."""
    return Field(field.kind, None, None, roles_of(field, known), *field[4:])


#: Later places have higher numbers.
new_place = count(1).__next__


def owned(value: Value, place: Hashable = None) -> Value:
    """`value` as one particular thing, so that a test on it can teach something."""
    for shape, _, _ in value:
        if (type(shape) is Field or type(shape) is Count) and shape.place is None:
            break
    else:
        return value
    place, cases = place or new_place(), []
    for shape, known, causes in value:
        if type(shape) is Field and shape.place is None:
            shape = Field(
                shape.kind,
                place,
                place if shape.kind in (Kind.MESSAGE, Kind.ROLE) and shape.message is None else shape.message,
                *shape[3:],
            )
        elif type(shape) is Count and shape.place is None:
            shape = shape._replace(place=place)
        cases.append(Case(shape, known, causes))
    return tuple(cases)


def contents(value: Value, known: Facts = NOTHING) -> Iterator[Case]:
    """Every case at any depth, in order, with the facts and causes of the cases around it."""
    pending, seen = [Case(shape, own | known, causes) for shape, own, causes in reversed(value)], set()
    while pending:
        case = pending.pop()
        yield case
        shape, known, causes = case
        if isinstance(shape, Compound) and case not in seen:
            seen.add(case)
            for part in reversed(shape.parts):
                for inner, own, more in reversed(part):
                    pending.append(
                        _new(Case, (inner, own | known if own else known, more | causes if more else causes))
                    )


#: The result of an operation that fails in Python. An operation that has another operand still reads that one.
BLANK = of(Text(()))


def is_string(shape: Any) -> bool:
    kind = type(shape)
    if kind is Field:
        return bool(shape.is_text or shape.kind in STRINGS)
    return (kind is Text and shape is not BLANK[0].shape) or (kind is Const and type(shape.value) is str)


def is_absent(shape: Any) -> bool:
    return shape is BLANK[0].shape or (type(shape) is Const and (shape.value is None or shape.value is UNDEFINED))


def is_constant_integer(shape: Any) -> bool:
    return type(shape) is Const and type(shape.value) is int


def is_given_option(shape: Any) -> bool:
    """One of the caller's options, or a part of one, as the caller gave it."""
    return is_option(shape) and not shape.is_text and not shape.is_computed


def is_option(shape: Any) -> bool:
    return type(shape) is Field and shape.kind is Kind.OPTION
