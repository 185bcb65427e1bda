"""Abstract values. A value is a tuple of cases, and each case is one thing that the value may be.

A case has a shape, the facts that must hold when the value is that case, and the causes that decide whether
it is. docs/contributing/analysis.md follows one template through these types.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import count
from typing import Any

from chatproof.scan.flow.causes import NOTHING, Causes, Facts, looks_at_text
from chatproof.scan.flow.paths import Kind
from chatproof.scan.flow.shapes import Bound, Case, Compound, Const, Count, Field, Text, Value
from chatproof.template.jinja.fold import UNDEFINED

#: Makes a Case without a call to Python code, for the few lines that make most of them.
_new = tuple.__new__


def bound(cases: Iterable[Case], token: object = None) -> Bound:
    value = Bound(cases)
    value.token = token or object()
    return value


def of(shape: Any, causes: Causes = NOTHING) -> Value:
    return (_new(Case, (shape, NOTHING, causes)),)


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


def constant(value: Value) -> Any:
    """The one constant that the value is. None if it is anything else, or if a cause decides it."""
    return value[0].shape.value if len(value) == 1 and type(value[0].shape) is Const and not value[0].causes else None


def anonymous(field: Field, known: Facts) -> Field:
    """Any field like this one. What is known of its role is written into it, since no fact can name it."""
    message, roles = field.message, field.roles
    if message is not None:
        roles = frozenset([role for role in roles if (message, role) not in known])
    return Field(field.kind, None, None, roles, *field[4:])


def generalised(field: Field, known: Facts, first_place: int) -> Field:
    """Any field like this one among the items of a list. A message from before `first_place` is the same for all."""
    is_outer = type(field.message) is int and field.message < first_place and field.kind is not Kind.MESSAGE
    return anonymous(field, known)._replace(message=field.message) if is_outer else anonymous(field, known)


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
            is_own_message = shape.kind in (Kind.MESSAGE, Kind.ROLE) and shape.message is None
            shape = Field(shape.kind, place, place if is_own_message else shape.message, *shape[3:])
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
