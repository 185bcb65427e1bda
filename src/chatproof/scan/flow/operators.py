"""Arithmetic operators on numbers, strings and lists, and `range`."""

import re
from typing import Any

from jinja2.nodes import Node

from chatproof.scan.flow import access, counts
from chatproof.scan.flow.constants import folded, literal
from chatproof.scan.flow.counts import NEAR
from chatproof.scan.flow.decisions import is_ruled_out, may_be_text
from chatproof.scan.flow.ledger import Ledger
from chatproof.scan.flow.paths import ITEM_OF, STRINGS_OR_PARTS
from chatproof.scan.flow.text import concatenated, text_of
from chatproof.scan.flow.values import (
    BLANK,
    MISSING,
    NONE,
    NOTHING,
    Case,
    Const,
    Count,
    Field,
    List,
    Size,
    Step,
    Text,
    Unknown,
    Value,
    causes_in,
    constant,
    each,
    is_absent,
    is_constant_integer,
    is_option,
    is_string,
    join,
    of,
    under,
)

MOST_UNROLLED = 1024
# A width, a precision, `%c` or an attribute computes with the text that it formats.
_COMPUTING_FORMAT = re.compile(r"%(?!(?:\(\w*\))?[sdvq])|\{(?!\w*(?::[ds])?\})")


def is_list(shape: Any) -> bool:
    return type(shape) is List or (type(shape) is Field and shape.kind in ITEM_OF and not shape.is_text)


def _is_integer(shape: Any) -> bool:
    return type(shape) is Count or is_constant_integer(shape)


def added(ledger: Ledger, values: list[Value], node: Node) -> Value:
    """A chain of `+`. If one operand is surely a string, then they all are, or the template fails."""
    has_string = any(value and all(is_string(case.shape) for case in value) for value in values)
    if has_string and not any(_is_integer(case.shape) for value in values[:2] for case in value):
        return concatenated(ledger, values, node)
    result = values[0]
    for value in values[1:]:
        result = binary(ledger, "+", result, value, node)
    return result


def binary(ledger: Ledger, operator: str, left: Value, right: Value, node: Node) -> Value:
    ledger.spend(len(left) * len(right))
    return each(left, lambda a: each(right, lambda b: _binary(ledger, operator, a, b, node)))


def _binary(ledger: Ledger, operator: str, first: Case, second: Case, node: Node) -> Value:
    a, b = first.shape, second.shape
    if operator == "+" and is_constant_integer(a) and is_string(b):
        return ledger.opaque(node, operator, (first,), (second,))  # llama.cpp adds first in `1 + 1 ~ text`.
    if operator == "+" and (is_string(a) or is_string(b)):
        return BLANK if is_list(a) or is_list(b) else concatenated(ledger, [of(a), of(b)], node)
    if BLANK[0].shape in (a, b) and not (is_absent(a) and is_absent(b)):
        return ledger.opaque(node, operator, (first,), (second,))
    if operator == "%" and type(a) in (Field, Text, Unknown) and is_absent(b):
        return ledger.opaque(node, "formats", (first,))
    if operator == "-" and List in (type(a), type(b)):
        return ledger.opaque(node, operator, (first,), (second,))  # A mapping's keys or items can be taken for a set.
    if is_absent(a) or (is_absent(b) and not (operator == "%" and is_string(a))):
        return of(b if is_absent(a) else a) if operator == "+" and not (is_absent(a) and is_absent(b)) else BLANK
    if operator == "+" and (is_list(a) or is_list(b)):
        return _joined_lists(ledger, first, second, node)
    if operator == "%" and is_string(a) and type(b) is List:
        return formatted(ledger, first, [(second,)], node)  # Folding would take a tuple for a list.
    if result := folded(ledger, operator, (of(a), of(b)), node):
        return result
    if _is_integer(a) and _is_integer(b) and Count in (type(a), type(b)):
        return counts.arithmetic(ledger, operator, a, b, node)
    if operator == "%" and is_string(a):
        return formatted(ledger, first, [(second,)], node)
    if operator == "*" and is_string(a) and (is_option(b) or (type(b) is Count and b.offset >= -1)):
        # Once for each item, as a loop would write it.
        causes = counts.placed(ledger, node, b) if type(b) is Count else NOTHING
        return under(text_of(ledger, [of(a)], node, repeats=True), NOTHING, causes)
    if all(is_option(shape) or (type(shape) is Const and not is_string(shape)) for shape in (a, b)):
        is_given = is_option(a) or is_option(b)
        return counts.computed_option(ledger, node) if is_given else ledger.opaque(node, operator, of(a), of(b))
    if operator == "+" and type(a) is Field and type(b) is Field:
        if STRINGS_OR_PARTS.isdisjoint((a.kind, b.kind)):
            return ledger.opaque(node, operator, (first,), (second,))  # They may be numbers.
        # Two contents are either two strings or two lists of parts.
        texts = concatenated(ledger, [of(a), of(b)], node) if may_be_text(ledger, first) else ()
        are_texts = any(is_ruled_out(ledger, case, "list") for case in (first, second))
        return texts if texts and are_texts else join(texts, _joined_lists(ledger, first, second, node))
    if all(_is_integer(s) or type(s) is Size or (type(s) is Unknown and not s.parts) for s in (a, b)):
        subject, other = (second, first) if type(a) is Const else (first, second)
        return ledger.number(NOTHING, ledger.reading(node, operator, (subject,), (other,)))
    return ledger.opaque(node, operator, (first,), (second,))


def _joined_lists(ledger: Ledger, first: Case, second: Case, node: Node) -> Value:
    a, b = first.shape, second.shape
    if type(a) is List and type(b) is List and a.exact and b.exact and len(a.parts) + len(b.parts) <= MOST_UNROLLED:
        ledger.spend(len(a.parts) + len(b.parts))
        return of(List((*a.parts, *b.parts), True, a.form))
    items = join(*[access.items_of(ledger, case, node) for case in (first, second)])
    skipped = max(getattr(shape, "skipped", 0) for shape in (a, b))
    causes = causes_in(*[(case,) for case in (first, second) if type(case.shape) is Unknown])
    return of(List([items], skipped=skipped), causes)


def formatted(ledger: Ledger, form: Case, arguments: list[Value], node: Node) -> Value:
    """Plain placeholders only copy their arguments into the text."""
    if type(form.shape) is not Const or _COMPUTING_FORMAT.search(str(form.shape.value)):
        return ledger.opaque(node, "formats", join(*arguments), (form,))
    parts = [of(form.shape)]
    for argument in arguments:
        is_tuple = len(argument) == 1 and type(argument[0].shape) is List and argument[0].shape.exact
        parts += [under(part, *argument[0][1:]) for part in argument[0].shape.parts] if is_tuple else [argument]
    return text_of(ledger, parts, node, repeats=True)


def number_range(ledger: Ledger, arguments: list[Value], node: Node) -> Value:
    ends = [constant(argument) for argument in arguments]
    if all(type(end) is int for end in ends) and ends[2:] != [0]:
        size = len(range(*ends)[: MOST_UNROLLED + 1])
        if size <= MOST_UNROLLED:
            ledger.spend(size >> 2)
            return of(List([literal(number, node) for number in range(*ends)], True, "view"))
    shapes = [case.shape for argument in arguments for case in argument]
    found = [shape for shape in shapes if type(shape) is Count]
    kinds = {count.of for count in found} | ({None} if found and any(map(is_option, shapes)) else set())
    causes = causes_in(*arguments)
    numbers = [shape.value for shape in shapes if is_constant_integer(shape)]
    # Each step that an end is moved inwards is one more item that the list needs before the range has any.
    skipped = max([c.skipped for c in found], default=0) + max([abs(c.offset) for c in found], default=0)
    skipped += max([abs(number) for number in numbers if number != -1], default=0)
    others = tuple(
        [
            c
            for argument in arguments
            for c in argument
            if not _is_integer(c.shape) and of(c.shape) not in (NONE, MISSING)
        ]
    )
    if others and not all(is_option(case.shape) for case in others):
        causes |= ledger.read(node, "loops up to", others)
    elif skipped > NEAR or len(kinds) > 1 or ends[2:] not in ([], [1], [-1]) or (None in kinds and skipped > 1):
        causes |= counts.counted(ledger, node, "loops up to", *found, limits=[n for n in numbers if abs(n) > NEAR])
    elif None in kinds:
        causes |= counts.placed(ledger, node, *found, step=Step.ANYWHERE)
    elif len(found) > 1 or not all(count.is_length for count in found):
        causes |= counts.placed(ledger, node, *found)
    kind, skipped = kinds.pop() if len(kinds) == 1 else None, min(skipped, NEAR)
    # Its items are positions in the request's list. The range itself is a list that the template made.
    return of(List([of(Count(kind, False, 0, skipped))], False, "view", None, skipped), causes)
