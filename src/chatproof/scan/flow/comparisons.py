"""Comparisons and `in`. The forms that read only structure are listed, and every other form has a cause."""

import operator

from jinja2.nodes import Node

from chatproof.scan.flow import access, counts
from chatproof.scan.flow.causes import NOTHING, Edit, Reads, causes_of
from chatproof.scan.flow.constants import folded
from chatproof.scan.flow.decisions import (
    ALWAYS,
    EITHER,
    NEVER,
    Branch,
    any_of,
    both,
    caused_by,
    emptiness_causes,
    may_be_text,
    over_cases,
    search,
    truth,
    type_test,
)
from chatproof.scan.flow.ledger import Ledger
from chatproof.scan.flow.paths import ITEM_OF, MEMBERS, NAMES, ROLES, SPEECH, STRINGS, Kind
from chatproof.scan.flow.predicates import is_absent, is_structure
from chatproof.scan.flow.shapes import (
    Bound,
    Case,
    Const,
    Count,
    Field,
    List,
    Map,
    Size,
    Text,
    Unknown,
    Value,
    causes_in,
)
from chatproof.scan.flow.values import constant, contents, of

_MIRRORED = {"lt": "gt", "gt": "lt", "lteq": "gteq", "gteq": "lteq", "eq": "eq"}
_ON_NUMBERS = {"lt": operator.lt, "gt": operator.gt, "lteq": operator.le, "gteq": operator.ge, "eq": operator.eq}


def compare(ledger: Ledger, operation: str, left: Value, right: Value, node: Node) -> Branch:
    if operation in ("ne", "notin"):
        return compare(ledger, "eq" if operation == "ne" else "in", left, right, node).negated()
    ledger.spend(len(left) * len(right))
    if operation == "in":
        return over_cases(left, lambda a: over_cases(right, lambda b: _contains(ledger, a, b, node)))
    outcome = over_cases(left, lambda a: over_cases(right, lambda b: _compare(ledger, operation, a, b, node)))
    if (
        operation == "eq"
        and type(left) is Bound
        and left.is_narrowed
        and (role := constant(right)) in ROLES - {"other"}
    ):
        return outcome._replace(no=both(outcome.no, frozenset([(left.token, role)])))
    return outcome


def _compare(ledger: Ledger, operation: str, first: Case, second: Case, node: Node) -> Branch:
    if _simplicity(first) > _simplicity(second):
        first, second, operation = second, first, _MIRRORED[operation]
    a, b = first.shape, second.shape
    if type(a) is Const:
        return _of_constants(ledger, operation, first, second, node)
    if type(b) is Const and (outcome := _with_constant(ledger, operation, first, b, node)):
        return outcome
    if type(a) is Count and type(b) is Count:
        return caused_by(counts.against_count(ledger, node, a, b))
    if operation == "eq" and _is_empty(b):
        is_empty = truth(ledger, (first,), node).negated()
        return Branch(is_empty.yes, NOTHING, is_empty.causes)
    if is_structure(a) and is_structure(b):
        return EITHER
    if operation == "eq" and _is_as_given(a) and _is_as_given(b):
        return _matching(ledger, first, second, node)
    return _reads(ledger, first, second, node, operation == "eq")


def _simplicity(case: Case) -> int:
    shape = case.shape
    return 3 if type(shape) is Const else 2 if _is_empty(shape) else is_structure(shape)


def _is_empty(shape: object) -> bool:
    if isinstance(shape, List):
        return shape.exact and not shape.parts
    return isinstance(shape, Map) and not shape.entries and not shape.base


def _is_as_given(shape: object) -> bool:
    """A field that was not changed, or a message that the template built around some of the request."""
    if isinstance(shape, Map):
        return any(type(case.shape) is Field for case in contents(of(shape)))
    return isinstance(shape, Field) and not shape.edit and shape.kind is not Kind.CLOCK


def _matching(ledger: Ledger, first: Case, second: Case, node: Node) -> Branch:
    cases = [case for case in ledger.walk((first, second)) if type(case.shape) is Field]
    fields = [ledger.field_of(case) for case in cases if not is_structure(case.shape)]
    return search(ledger.cause(Reads.MATCH, node, fields), causes_in((first, second)))


def _reads(ledger: Ledger, subject: Case, sought: Case, node: Node, is_search: bool) -> Branch:
    if type(subject.shape) is Const or (type(subject.shape) is List and type(sought.shape) is not Const):
        subject, sought = sought, subject
    cause, earlier = ledger.reading(node, (subject,), (sought,)), causes_in((subject, sought))
    return search(cause, earlier) if is_search and cause.node is node else caused_by(causes_of(cause) | earlier)


def _of_constants(ledger: Ledger, operation: str, first: Case, second: Case, node: Node) -> Branch:
    if operation == "eq":
        return ALWAYS if first.shape.value == second.shape.value else NEVER
    result = folded(ledger, operation, (of(first.shape), of(second.shape)), node)
    return truth(ledger, result, node) if result else EITHER


def _with_constant(ledger: Ledger, operation: str, case: Case, other: Const, node: Node) -> Branch | None:
    shape, value = case.shape, other.value
    if is_absent(other):
        name = "none" if value is None else "undefined"
        return type_test(ledger, name, (case,), node) if operation == "eq" else EITHER
    if type(shape) is Count and type(value) is int:
        return caused_by(counts.against_number(ledger, node, operation, shape, value))
    if type(shape) is Size and type(value) is int and value + (operation not in ("lt", "gteq")) <= 1:
        return EITHER
    if type(shape) is Unknown and shape.if_missing is not None and type(value) is int:
        # As in `text.find(word) == -1`, which says only whether the word is there.
        missing, *found = (_ON_NUMBERS[operation](shape.if_missing + step, value) for step in (0, 1, 1 << 30))
        if missing not in found:
            return search(shape.cause).negated() if missing else search(shape.cause)
    if operation != "eq":
        return None
    if type(shape) in (List, Map):
        return NEVER
    if type(value) is bool and type(shape) in (Field, Text):
        return type_test(ledger, str(value).lower(), (case,), node)._replace(yes=NOTHING, no=NOTHING)
    if value == "":
        if type(shape) is Field:
            return caused_by(causes_of(shape.edit)) if shape.edit and shape.edit.edit is Edit.CUTS else EITHER
        return caused_by(emptiness_causes(shape)) if type(shape) is Text else None
    if type(shape) is Field and shape.kind is Kind.ROLE:
        role = value if value in ROLES else "other"
        if role not in shape.roles and not shape.is_text:
            return NEVER
        if shape.message is None:
            return EITHER
        is_not = NOTHING if role == "other" else frozenset([(shape.message, role)])
        # In lower case or trimmed, a role that the API does not define may spell one that it does.
        others = ROLES - {role, "other" if shape.is_text else role}
        return Branch(frozenset([(shape.message, each) for each in others]), is_not)
    return EITHER if is_structure(shape) else None


def _contains(ledger: Ledger, needle: Case, haystack: Case, node: Node) -> Branch:
    shape, sought = haystack.shape, needle.shape
    if type(shape) is List:
        ledger.spend(len(shape.parts))
        found = any_of(compare(ledger, "eq", (needle,), part, node) for part in shape.parts if part)
        return found if shape.exact else Branch(found.yes, NOTHING, found.causes)
    if type(shape) is Map:
        places = [(case,) for case in shape.keys]
        found = any_of(compare(ledger, "eq", (needle,), key, node) for key in places)
        return any_of([found, compare(ledger, "in", (needle,), shape.base, node)]) if shape.base else found
    if type(shape) is Const and type(sought) is Const:
        return _of_constants(ledger, "in", needle, haystack, node)
    if type(shape) is Const and type(shape.value) is not str:
        return EITHER
    if type(shape) is Field and (outcome := _field_contains(ledger, needle, haystack, node)):
        return outcome
    return _reads(ledger, haystack, needle, node, True)


def _field_contains(ledger: Ledger, needle: Case, haystack: Case, node: Node) -> Branch | None:
    field, sought = haystack.shape, needle.shape
    word = sought.value if type(sought) is Const else None
    if field.kind is Kind.CHARACTER and not field.is_text and type(word) is str and len(word) > 1:
        return NEVER
    if field.is_text or field.kind in STRINGS or is_structure(field):
        return None
    if field.kind in ITEM_OF:
        found = compare(ledger, "eq", (needle,), access.items_of(ledger, haystack, node), node)
        return Branch(found.yes, NOTHING, found.causes)
    is_mapping = field.kind is Kind.PART or not may_be_text(ledger, haystack)
    if is_mapping and type(word) is str:
        if word in MEMBERS.get(field.kind, ()):
            return EITHER
        return search(ledger.cause(Reads.KEY, node, [ledger.field_of(haystack)], [word]))
    if type(sought) is Field and sought.kind in NAMES and field.kind not in SPEECH:
        return _matching(ledger, needle, haystack, node)
    return None
