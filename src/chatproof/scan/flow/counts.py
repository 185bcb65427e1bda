"""Positions and lengths. Those near either end of a request's own list are structure, and any other is a count."""

from collections.abc import Iterable
from typing import Any

from jinja2.nodes import Node

from chatproof.scan.flow.causes import NOTHING, Causes, Reads, causes_of
from chatproof.scan.flow.ledger import Ledger, number
from chatproof.scan.flow.paths import ITEM_OF, STRINGS_OR_PARTS, Kind
from chatproof.scan.flow.shapes import Const, Count, Field, List, Value
from chatproof.scan.flow.values import of

#: A template may tell none, one and more apart, which lets it find the first two and the last two items.
NEAR = 2


def length_of(shape: Field | List) -> Count:
    if isinstance(shape, List):
        return Count(shape.of, True)
    if shape.kind in STRINGS_OR_PARTS or shape.kind is Kind.OPTION:
        return Count(Kind.PART, True)
    return Count(shape.kind if shape.kind in ITEM_OF else None, True)


def counted(ledger: Ledger, node: Node, *counts: Count, limits: Iterable[int] = ()) -> Causes:
    return causes_of(ledger.cause(Reads.COUNT, node, [Field(count.of) for count in counts if count.of], limits))


def _is_near(count: Count, items: int) -> bool:
    """Whether asking if the list has this many items is structure. Of a derived list, only emptiness is."""
    return -NEAR <= items <= (1 if count.of is None else NEAR if count.of is Kind.MESSAGES else NEAR + 1)


def against_number(ledger: Ledger, node: Node, operation: str, count: Count, limit: int) -> Causes:
    """The causes of comparing a count with a constant."""
    items = limit - count.offset + (operation not in ("lt", "gteq"))
    return NOTHING if _is_near(count, items) else counted(ledger, node, count, limits=[limit])


def against_count(ledger: Ledger, node: Node, first: Count, second: Count) -> Causes:
    """The causes of comparing two counts. Asking whether they are neighbours in one list is structure."""
    gap = abs(first.offset - second.offset)
    if first.of and first.of is second.of and gap <= NEAR:
        return NOTHING
    return counted(ledger, node, first, second, limits=[gap] if gap > NEAR else [])


def as_position(ledger: Ledger, shape: Any, length: Count, node: Node) -> Causes | None:
    """The causes of using a number as a position in a list. None if it is not a number that we follow."""
    if type(shape) is Const and type(shape.value) is int:
        is_near = _is_near(length, shape.value + 1 if shape.value >= 0 else -shape.value)
        return NOTHING if is_near else counted(ledger, node, length, limits=[shape.value])
    if type(shape) is Count:
        return NOTHING if abs(shape.offset) <= NEAR else counted(ledger, node, length, limits=[abs(shape.offset)])
    return None


def arithmetic(ledger: Ledger, operator: str, left: Any, right: Any, node: Node) -> Value:
    """An operator on a Count and either another Count or an integer."""
    count, other = (left, right) if type(left) is Count else (right, left)
    if type(other) is Count:
        if operator == "-" and left.of and left.of is right.of and left.is_length and not right.is_length:
            return of(Count(left.of, False, left.offset - right.offset + 1))  # The position from the other end.
    elif operator == "+" or (operator == "-" and left is count):
        offset = count.offset + (other.value if operator == "+" else -other.value)
        if abs(offset) <= NEAR + 1:
            return of(count._replace(offset=offset))
    elif operator == "%" and left is count and other.value == 2:
        return of(Const(0)) + of(Const(1))  # Turns alternate.
    [cause] = counted(ledger, node, count, limits=[other.value] if type(other) is Const else [])
    return number(cause)
