"""Operators on numbers, strings and lists."""

import re
from collections.abc import Iterator

from jinja2.nodes import Node

from chatproof.scan.flow.access import items_of, opaque
from chatproof.scan.flow.context import Context
from chatproof.scan.flow.decisions import NEAR, triggers_on
from chatproof.scan.flow.fields import ITEM_OF, Kind
from chatproof.scan.flow.values import (
    OPAQUE,
    REPEATS,
    TEXT,
    Box,
    Cause,
    Field,
    Known,
    Number,
    Shape,
    Value,
    flatten,
    join_all,
    of,
    text_of,
)
from chatproof.template.jinja.fold import LONGEST

_COMPUTING_FORMAT = re.compile(r"%(?!(?:\(\w*\))?[sd%])|\{\w*[:.\[]")


def _is_list(shape: Shape) -> bool:
    if type(shape) is Known:
        return isinstance(shape.value, list | tuple)
    return type(shape) is Box or (type(shape) is Field and shape.kind in ITEM_OF)


def _is_number(shape: Shape) -> bool:
    return type(shape) is Number or (type(shape) is Known and isinstance(shape.value, int | float))


def _is_string(shape: Shape) -> bool:
    return shape is TEXT or (type(shape) is Known and isinstance(shape.value, str))


def binary(context: Context, operator: str, left: Value, right: Value, node: Node) -> Value:
    if folded := context.folded(operator, (left, right), node):
        return folded
    if operator == "~" or (operator == "+" and any(all(map(_is_string, v.shapes)) for v in (left, right))):
        return concatenated(context, left, right)
    if operator == "%" and all(map(_is_string, left.shapes)):
        return formatted(context, left, [right], node)
    if operator == "*" and all(map(_is_string, left.shapes)) and all(map(_is_plain_count, right.shapes)):
        # Once for each item, as a loop would write it.
        text = concatenated(context, left, Value(frozenset(), frozenset((REPEATS,))))
        return text.depending_on(context.caused_by(right.deps, node, "selects", text.parts))
    shapes = left.shapes | right.shapes
    if any(_is_number(shape) for shape in shapes):
        if all(_is_number(s) or _is_absent_or_option(s) for s in shapes):
            return join_all(_numbers(context, operator, left, right, node)).depending_on(left.deps | right.deps)
        if operator != "+" or OPAQUE in shapes or not any(map(_is_string, shapes)):
            return opaque(context, operator, left, [right], node)
    if operator != "+":
        return opaque(context, operator, left, [right], node)
    results = []
    if any(map(_is_list, shapes)):
        items = join_all(items_of(context, side, node) for side in (left, right))
        padding = max([len(c) for side in (left, right) for c in side.constants() if isinstance(c, list)] or [0])
        skipped = max([getattr(shape, "skipped", 0) for shape in shapes] + [(NEAR + 1) * (padding > NEAR)])
        results.append(of(context.box((node, skipped), items, skipped=skipped), left.deps | right.deps))
    if not any(all(map(_is_list, side.shapes)) for side in (left, right)):
        results.append(concatenated(context, left, right))
        if OPAQUE in shapes:
            results.append(Value(frozenset((OPAQUE,))))
    return join_all(results)


def _is_plain_count(shape: Shape) -> bool:
    if type(shape) is Number:
        return not shape.measure and shape.offset is not None and shape.offset >= -1
    if type(shape) is Known:
        return isinstance(shape.value, int) and shape.value < LONGEST
    return getattr(shape, "kind", None) is Kind.OPTION


def _is_absent_or_option(shape: Shape) -> bool:
    return (type(shape) is Known and not shape.value and shape.value != "" and not _is_list(shape)) or (
        type(shape) is Field and shape.kind is Kind.OPTION
    )


def concatenated(context: Context, *values: Value) -> Value:
    text = text_of(*values)
    context.spend((len(text.parts) + len(text.deps)) >> 4)
    return text


def formatted(context: Context, form: Value, args: list[Value], node: Node) -> Value:
    """Plain placeholders only copy text. A width, a precision or `%c` computes with it."""
    forms = [c for c in form.constants() if isinstance(c, str)]
    if form.is_constant() and not any(map(_COMPUTING_FORMAT.search, forms)):
        return concatenated(context, form, *args)
    return opaque(context, "formats", form, args, node)


def _numbers(context: Context, operator: str, left: Value, right: Value, node: Node) -> Iterator[Value]:
    context.spend(len(left.shapes) * len(right.shapes))
    for a in left.shapes:
        for b in right.shapes:
            numbers = [shape for shape in (a, b) if type(shape) is Number]
            if not numbers:
                yield context.folded(operator, (of(a), of(b)), node) or context.number(Kind.ITEMS)
                continue
            first = numbers[0]
            measure = first.measure or numbers[-1].measure
            offsets = [getattr(s, "offset", getattr(s, "value", 0)) for s in (a, b)]
            whole = all(isinstance(offset, int) for offset in offsets)
            if operator == "%" and type(b) is Known and b.value == 2 and whole and not measure:
                yield join_all([context.known(0, node, False), context.known(1, node, False)])  # Alternation.
            elif operator in ("+", "-") and whole and (operator == "+" or a is first or abs(offsets[0]) <= 1):
                offset = offsets[0] + offsets[1] if operator == "+" else offsets[0] - offsets[1]
                yield context.number(first.of, offset if abs(offset) < 1 << 20 else None, measure)
            else:
                yield context.number(first.of, None, measure)


def number_range(context: Context, args: list[Value], node: Node) -> Value:
    if folded := context.folded("range()", args, node):
        return folded
    atoms, deps = flatten(*args)
    counts = [atom for atom in atoms if type(atom) is Number]
    kind = counts[0].of if counts else Kind.ITEMS
    constants = [c for arg in args for c in arg.constants() if type(c) is int and abs(c) > NEAR]
    odd = [
        atom
        for atom in atoms
        if type(atom) is not Number or atom.measure or atom.offset is None or abs(atom.offset) > NEAR
    ]
    triggers = triggers_on(context, odd, node, "loops up to")
    if counts and constants:
        triggers.append(context.trigger(Cause.COUNT, node, "loops from", [kind], constants))
    box = context.box(node, context.number(kind), length=max(constants, default=0))
    return of(box, frozenset(deps) | context.decided_by(*triggers))
