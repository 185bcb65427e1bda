"""Arithmetic operators on numbers, strings and lists, and `range`."""

import re
from typing import Any

from jinja2.nodes import Node

from chatproof.scan.flow import access, counts
from chatproof.scan.flow.causes import NOTHING
from chatproof.scan.flow.constants import folded, literal
from chatproof.scan.flow.decisions import may_be_text
from chatproof.scan.flow.ledger import Ledger, number
from chatproof.scan.flow.paths import STRINGS_OR_PARTS
from chatproof.scan.flow.predicates import is_absent, is_constant_integer, is_list, is_string
from chatproof.scan.flow.shapes import Case, Const, Count, Field, List, Size, Unknown, Value, causes_in
from chatproof.scan.flow.text import concatenated, text_of
from chatproof.scan.flow.values import constant, each, join, of, under

MOST_UNROLLED = 1024
# A width, a precision, `%c` or an attribute computes with the text that it formats.
_COMPUTING_FORMAT = re.compile(r"%(?!(?:\(\w*\))?[sdvq])|\{(?!\w*(?::[ds])?\})")


def _is_integer(shape: Any) -> bool:
    return type(shape) is Count or is_constant_integer(shape)


def added(ledger: Ledger, values: list[Value], node: Node) -> Value:
    """A chain of `+`. If one operand is surely a string, then they all are, or the template fails."""
    if any(value and all(is_string(case.shape) for case in value) for value in values):
        return concatenated(ledger, values)
    result = values[0]
    for value in values[1:]:
        result = binary(ledger, "+", result, value, node)
    return result


def binary(ledger: Ledger, operator: str, left: Value, right: Value, node: Node) -> Value:
    ledger.spend(len(left) * len(right))
    return each(left, lambda a: each(right, lambda b: _binary(ledger, operator, a, b, node)))


def _binary(ledger: Ledger, operator: str, first: Case, second: Case, node: Node) -> Value:
    a, b = first.shape, second.shape
    if is_absent(a) or is_absent(b):
        return ()
    if operator == "+" and (is_list(a) or is_list(b)):
        return _joined_lists(ledger, first, second, node)
    if operator == "+" and any(is_string(s) or getattr(s, "kind", None) in STRINGS_OR_PARTS for s in (a, b)):
        is_text = type(a) is not Field or may_be_text(ledger, first)
        lists = () if is_string(a) or is_string(b) else _joined_lists(ledger, first, second, node)
        return join(concatenated(ledger, [of(a), of(b)]) if is_text else (), lists)
    if operator == "%" and is_string(a) and type(b) is List:
        return folded(ledger, "format", [of(a), *b.parts], node) or formatted(ledger, first, list(b.parts), node)
    if result := folded(ledger, operator, (of(a), of(b)), node):
        return result
    if _is_integer(a) and _is_integer(b) and Count in (type(a), type(b)):
        return counts.arithmetic(ledger, operator, a, b, node)
    if operator == "%" and is_string(a):
        return formatted(ledger, first, [of(b)], node)
    if operator == "*" and is_string(a):
        # Once for each item, as a loop would write it.
        causes = NOTHING if type(b) is Count and b.offset >= -1 else ledger.read(node, (second,))
        return under(text_of(ledger, [of(a)], repeats=True), NOTHING, causes)
    if all(_is_integer(s) or type(s) is Size or (type(s) is Unknown and not s.parts) for s in (a, b)):
        subject, other = (second, first) if type(a) is Const else (first, second)
        return number(ledger.reading(node, (subject,), (other,)))
    return ledger.opaque(node, (first,), (second,))


def _joined_lists(ledger: Ledger, first: Case, second: Case, node: Node) -> Value:
    a, b = first.shape, second.shape
    if type(a) is List and type(b) is List and a.exact and b.exact and len(a.parts) + len(b.parts) <= MOST_UNROLLED:
        ledger.spend(len(a.parts) + len(b.parts))
        return of(List((*a.parts, *b.parts), True))
    return of(List([join(*[access.items_of(ledger, case, node) for case in (first, second)])]))


def formatted(ledger: Ledger, form: Case, arguments: list[Value], node: Node) -> Value:
    """Plain placeholders only copy their arguments into the text."""
    if type(form.shape) is not Const or _COMPUTING_FORMAT.search(str(form.shape.value)):
        return ledger.opaque(node, join((form,), *arguments))
    return text_of(ledger, [of(form.shape), *arguments], repeats=True)


def number_range(ledger: Ledger, arguments: list[Value], node: Node) -> Value:
    ends = [constant(argument) for argument in arguments]
    if all(type(end) is int for end in ends) and ends[2:] != [0]:
        size = len(range(*ends)[: MOST_UNROLLED + 1])
        if size <= MOST_UNROLLED:
            ledger.spend(size >> 2)
            return of(List([literal(each, node) for each in range(*ends)], True))
    cases, causes = join(*arguments), causes_in(*arguments)
    found = [shape for shape, _, _ in cases if type(shape) is Count]
    numbers = [abs(shape.value) for shape, _, _ in cases if is_constant_integer(shape)]
    if others := tuple([case for case in cases if type(case.shape) not in (Const, Count)]):
        causes |= ledger.read(node, others)
    elif far := [each for each in (*numbers, *(abs(count.offset) for count in found)) if each > counts.NEAR]:
        causes |= counts.counted(ledger, node, *found, limits=far)
    kinds = {count.of for count in found}
    # Its items are positions in the request's list. The range itself is a list that the template made.
    return of(List([of(Count(kinds.pop() if len(kinds) == 1 else None, False))]), causes)
