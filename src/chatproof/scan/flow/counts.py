"""Positions and lengths. Those near either end of a request's own list are structure, and any other is a count."""

from typing import Any, cast

from jinja2.nodes import Node

from chatproof.scan.flow.ledger import Ledger
from chatproof.scan.flow.paths import ITEM_OF, STRINGS_OR_PARTS, Kind
from chatproof.scan.flow.values import (
    COMPUTED_OPTION,
    NOTHING,
    Causes,
    Const,
    Count,
    Field,
    List,
    Reads,
    Step,
    Value,
    is_constant_integer,
    join,
    of,
    under,
)

#: A template may tell none, one and more apart, which lets it find the first two and the last two items.
NEAR = 2
#: The `skipped` of a list whose length already has a cause, such as the pieces of a split text.
UNCOUNTED = -1000
#: The same, for a list that surely has an item.
PIECES = UNCOUNTED - 1


def length_of(shape: Field | List) -> Count:
    if isinstance(shape, List):
        return Count(shape.of, True, 0, shape.skipped)
    if shape.kind in STRINGS_OR_PARTS or shape.kind is Kind.OPTION:
        return Count(Kind.PART, True, 0, shape.skipped)
    # Anything else may be a mapping, and whoever wrote the request chose how many keys it has.
    return Count(shape.kind if shape.kind in ITEM_OF else None, True, 0, shape.skipped)


def counted(ledger: Ledger, node: Node, operation: str, *counts: Count, limits: Any = ()) -> Causes:
    fields = [Field(count.of) for count in counts if count.of]
    return ledger.cause(Reads.COUNT, node, operation, fields, limits)


def placed(ledger: Ledger, node: Node, *counts: Count, step: Step = Step.NEIGHBOURS) -> Causes:
    """For a test that cannot count far by itself, but could do so together with others like it."""
    if all(count.skipped < 0 for count in counts):
        return NOTHING
    if any(count.skipped >= NEAR for count in counts):
        step = Step.ANYWHERE
    [cause] = causes = ledger.step(node, step, [Field(count.of) for count in counts if count.of])
    if cause in ledger.control and len(counts) > 1:
        cause.step = Step.ANYWHERE  # It builds on an earlier run of the same test.
    return causes


def computed_option(ledger: Ledger, node: Node) -> Value:
    """The result of arithmetic or of a slice, which could stand for any position."""
    return under(COMPUTED_OPTION, NOTHING, ledger.step(node, Step.ANYWHERE))


def at_an_end(ledger: Ledger, node: Node, length: Const | Count) -> Causes:
    """For asking if an item is the first or the last of its list."""
    is_plain = isinstance(length, Const) or (length.of is not None and length.skipped < NEAR)
    return NOTHING if is_plain else placed(ledger, node, cast(Count, length))


def is_near(count: Count, items: int) -> bool:
    """Whether asking if the list has this many items is structure. Of a derived list, only emptiness is."""
    most = 1 if count.of is None else NEAR if count.of is Kind.MESSAGES else NEAR + 1
    # A short list's length less a position in a longer one runs below zero.
    return count.skipped < 0 or (-NEAR <= items <= most and items + count.skipped <= NEAR + 1)


def against_number(ledger: Ledger, node: Node, operation: str, count: Count, limit: int) -> Causes:
    """The causes of comparing a count with a constant."""
    items = limit - count.offset + (operation not in ("lt", "gteq"))
    if not is_near(count, items):
        return counted(ledger, node, operation, count, limits=[limit])
    return NOTHING if count.is_length or (count.of and items <= 1) else placed(ledger, node, count)


def against_count(ledger: Ledger, node: Node, operation: str, first: Count, second: Count) -> Causes:
    """The causes of comparing two counts. It is a step if it asks only whether they are neighbours in one list."""
    if max(first.skipped, second.skipped) < 0:
        return NOTHING
    gap = abs(first.offset - second.offset)
    if first.of is None or first.of is not second.of or gap > (NEAR if first.is_length != second.is_length else 1):
        return counted(ledger, node, operation, first, second)
    leaves_a_gap = gap and operation != "eq" and not (first.is_length or second.is_length)
    return placed(ledger, node, first, second, step=Step.ANYWHERE if leaves_a_gap else Step.NEIGHBOURS)


def as_position(ledger: Ledger, shape: Any, length: Count, node: Node, operation: str) -> Causes | None:
    """The causes of using a number as a position in a list. None if it is not a number that we follow."""
    if is_constant_integer(shape):
        near = is_near(length, shape.value + 1 if shape.value >= 0 else -shape.value)
        if not near:
            return counted(ledger, node, operation, length, limits=[shape.value])
        return NOTHING if length.of else placed(ledger, node, length, step=Step.PICKS)
    if type(shape) is not Count:
        return None
    is_own = shape.of is length.of or (shape.of is None and not shape.is_length)
    near = is_own and -1 - shape.is_length <= shape.offset <= 1
    if near or length.skipped < 0:
        # A counter that the template keeps could stand at any number.
        return placed(ledger, node, length, step=Step.NEIGHBOURS if shape.of else Step.ANYWHERE)
    return counted(ledger, node, operation, shape, length)


def arithmetic(ledger: Ledger, operator: str, left: Any, right: Any, node: Node) -> Value:
    """An operator on a Count and either another Count or an integer."""
    count = left if type(left) is Count else right
    if type(left) is Count and type(right) is Count:
        if operator == "-" and left.of and left.of is right.of and left.is_length and not right.is_length:
            # The position from the other end.
            offset, skipped = left.offset - right.offset + 1, max(left.skipped, right.skipped)
            count = Count(left.of, False, offset, skipped, is_mirrored=True)
            if abs(offset) <= NEAR and not right.is_mirrored:
                return of(count)
    elif type(step := (right if left is count else left).value) is int:
        if operator == "+" or (operator == "-" and left is count):
            offset = count.offset + (step if operator == "+" else -step)
            if abs(offset) <= NEAR + 1:
                return of(count._replace(offset=offset))
        elif operator == "%" and left is count and step == 2 and count.offset >= 0:
            # Alternation.
            causes = ledger.step(node, Step.PICKS if count.of else Step.ALTERNATES)
            return join(of(Const(0, node), causes), of(Const(1, node), causes))
    limits = [side.value for side in (left, right) if type(side) is Const]
    [cause] = counted(ledger, node, operator, count, limits=limits)
    return ledger.number(NOTHING, cause)
