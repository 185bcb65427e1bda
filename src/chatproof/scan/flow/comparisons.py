"""Comparisons and `in`. The forms that read only structure are listed, and every other form has a cause."""

from jinja2.nodes import Node

from chatproof.scan.flow import access, counts
from chatproof.scan.flow.constants import folded
from chatproof.scan.flow.decisions import (
    ALWAYS,
    EITHER,
    ENGINE_TOKENS,
    NEVER,
    Branch,
    any_of,
    both,
    caused_by,
    emptiness_causes,
    may_be_text,
    over_cases,
    truth,
    type_test,
)
from chatproof.scan.flow.ledger import Ledger
from chatproof.scan.flow.paths import ITEM_OF, MEMBERS, NAMES, ROLES, SPEECH, STRINGS, STRUCTURE, Kind
from chatproof.scan.flow.values import (
    BLANK,
    NOTHING,
    Bound,
    Case,
    Const,
    Count,
    Field,
    List,
    Map,
    Reads,
    Size,
    Text,
    Value,
    causes_in,
    constant,
    of,
)
from chatproof.template.jinja.fold import UNDEFINED

_MIRRORED = {"lt": "gt", "gt": "lt", "lteq": "gteq", "gteq": "lteq", "eq": "eq"}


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
    if BLANK[0].shape in (a, b):
        is_plain = _is_structure(ledger, first) and _is_structure(ledger, second)
        return (
            Branch(NOTHING, NOTHING, causes_in((first, second)))
            if is_plain
            else _reads(ledger, operation, first, second, node)
        )
    if type(a) is Const:
        return _of_constants(ledger, operation, first, second, node)
    if type(b) is Const and (outcome := _with_constant(ledger, operation, first, b, node)):
        return outcome
    if type(a) is Count and type(b) is Count:
        return caused_by(counts.against_count(ledger, node, operation, a, b))
    if operation == "eq" and _is_empty(b) and not (type(a) is List and a.form != "list"):
        is_empty = truth(ledger, (first,), node).negated()
        return Branch(is_empty.yes, NOTHING, is_empty.causes)
    if _is_structure(ledger, first) and _is_structure(ledger, second):
        return Branch(NOTHING, NOTHING, causes_in((first, second)))
    if operation == "eq" and _is_identifier(a) and (_is_identifier(b) or (_is_structure_field(b) and not b.edit)):
        return caused_by(ledger.cause(Reads.MATCH, node, operation, map(ledger.field_of, (first, second))))
    return _reads(ledger, operation, first, second, node)


def _simplicity(case: Case) -> int:
    shape = case.shape
    return 3 if type(shape) is Const else 2 if _is_empty(shape) else _is_structure_field(shape)


def _is_empty(shape: object) -> bool:
    if isinstance(shape, List):
        return shape.exact and not shape.parts and shape.form == "list"
    return isinstance(shape, Map) and not shape.entries and not shape.base


def _is_structure_field(shape: object) -> bool:
    return isinstance(shape, Field) and shape.kind in STRUCTURE and shape.place not in ENGINE_TOKENS


def _is_identifier(shape: object) -> bool:
    if not isinstance(shape, Field) or shape.edit:
        return False
    return shape.kind in NAMES or (shape.kind is Kind.MESSAGE and not shape.is_text)


def _is_structure(ledger: Ledger, case: Case) -> bool:
    """A constant, a role or the like, or text that is joined from those."""
    if type(case.shape) is not Text:
        return type(case.shape) is Const or _is_structure_field(case.shape)
    return all(
        (not s.repeats and not s.doubts) if type(s) is Text else type(s) is Const or _is_structure_field(s)
        for s, _, _ in ledger.walk((case,))
    )


def _reads(ledger: Ledger, operation: str, subject: Case, sought: Case, node: Node) -> Branch:
    if type(subject.shape) is Const or (type(subject.shape) is List and type(sought.shape) is not Const):
        subject, sought, operation = sought, subject, "within" if operation == "in" else operation
    return caused_by(ledger.read(node, operation, (subject,), (sought,)))


def _of_constants(ledger: Ledger, operation: str, first: Case, second: Case, node: Node) -> Branch:
    if operation == "eq" and type(first.shape.value) is str is type(second.shape.value):
        return ALWAYS if first.shape.value == second.shape.value else NEVER
    if any(case.shape.value is None or case.shape.value is UNDEFINED for case in (first, second)) and operation != "eq":
        return EITHER  # This fails, so it decides nothing.
    result = folded(ledger, operation, (of(first.shape), of(second.shape)), node)
    return truth(ledger, result, node) if result else _reads(ledger, operation, first, second, node)


def _with_constant(ledger: Ledger, operation: str, case: Case, other: Const, node: Node) -> Branch | None:
    shape, value = case.shape, other.value
    if value is None or value is UNDEFINED:
        name = "none" if value is None else "undefined"
        return type_test(ledger, name, (case,), node) if operation == "eq" else EITHER
    if type(shape) is Count and type(value) is int:
        return caused_by(counts.against_number(ledger, node, operation, shape, value))
    if type(shape) is Size and type(value) is int and value + (operation not in ("lt", "gteq")) <= 1:
        return EITHER
    if operation != "eq":
        return None
    if type(shape) in (List, Map):
        return NEVER
    if type(value) is bool and type(shape) in (Field, Text):
        return type_test(ledger, str(value).lower(), (case,), node)._replace(yes=NOTHING, no=NOTHING)
    if value == "":
        if type(shape) is Field and shape.kind is not Kind.CLOCK:
            return EITHER
        return Branch(NOTHING, NOTHING, emptiness_causes(shape)) if type(shape) is Text else None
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
    return None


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
    if _is_structure(ledger, haystack) and _is_structure(ledger, needle):
        return Branch(NOTHING, NOTHING, causes_in((haystack, needle)))
    if type(shape) is Field and (outcome := _field_contains(ledger, needle, haystack, node)):
        return outcome
    return _reads(ledger, "in", haystack, needle, node)


def _field_contains(ledger: Ledger, needle: Case, haystack: Case, node: Node) -> Branch | None:
    field, sought = haystack.shape, needle.shape
    word = sought.value if type(sought) is Const else None
    if field.kind is Kind.CHARACTER and not field.is_text and type(word) is str and len(word) > 1:
        return NEVER
    if field.is_text or field.kind in STRINGS:
        return None
    if field.kind in ITEM_OF:
        found = compare(ledger, "eq", (needle,), access.items_of(ledger, haystack, node), node)
        return Branch(found.yes, NOTHING, found.causes)
    is_mapping = field.kind is Kind.PART or not may_be_text(ledger, haystack)
    if is_mapping and type(word) is str:
        if word in MEMBERS.get(field.kind, ()):
            return EITHER
        return caused_by(ledger.cause(Reads.KEY, node, "looks for", [ledger.field_of(haystack)], [word]))
    if _is_identifier(sought) and field.kind not in SPEECH:
        return caused_by(ledger.cause(Reads.MATCH, node, "in", map(ledger.field_of, (needle, haystack))))
    return None
