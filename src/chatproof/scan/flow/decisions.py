"""Truth and type tests. Presence, type and emptiness are structure, with the exceptions that are spelled out here."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from jinja2.nodes import Node

from chatproof.scan.flow import counts
from chatproof.scan.flow.causes import NOTHING, Cause, Causes, Edit, Facts, Reads, causes_of, looks_at_text
from chatproof.scan.flow.ledger import Ledger
from chatproof.scan.flow.paths import ANY_VALUE, ITEM_OF, MAPPINGS, ROLES, STRINGS, Kind, chosen_member
from chatproof.scan.flow.shapes import Bound, Builtin, Case, Const, Count, Field, List, Map, Size, Text, Unknown, Value
from chatproof.scan.flow.values import FALSE, TRUE, bound, constant, join, owned, under
from chatproof.template.jinja.fold import UNDEFINED


class Branch(NamedTuple):
    """What is known if a test is true, and if it is false. None marks an outcome that cannot happen."""

    yes: Facts | None
    no: Facts | None
    causes: Causes = NOTHING

    def negated(self) -> "Branch":
        return Branch(self.no, self.yes, self.causes)

    def as_value(self) -> Value:
        return select(self, TRUE, FALSE)


ALWAYS, NEVER, EITHER = Branch(NOTHING, None), Branch(None, NOTHING), Branch(NOTHING, NOTHING)

#: Transformers passes none for these when they are absent, and llama.cpp leaves them undefined.
OPTIONAL_LISTS = ("tools", "documents")

TYPE_TESTS: dict[str, Callable[[Any], bool]] = {
    "defined": lambda value: value is not UNDEFINED,
    "undefined": lambda value: value is UNDEFINED,
    "none": lambda value: value is None,
    "true": lambda value: value is True,
    "false": lambda value: value is False,
    "boolean": lambda value: type(value) is bool,
    "string": lambda value: type(value) is str,
    "mapping": lambda value: type(value) is dict,
    "number": lambda value: type(value) in (int, float),
    "integer": lambda value: type(value) is int,
    "float": lambda value: type(value) is float,
    "iterable": lambda value: hasattr(value, "__iter__"),
    "sequence": lambda value: hasattr(value, "__iter__"),
}
_REMEMBERED_TYPES = ("string", "mapping", "boolean", "list")
_TYPE_OF = {Text: "string", Map: "mapping", List: "list"}


def caused_by(causes: Causes) -> Branch:
    return Branch(NOTHING, NOTHING, causes)


def search(cause: Cause, earlier: Causes = NOTHING) -> Branch:
    """A test that is true when the cause finds what it looks for."""
    return Branch(frozenset([(cause, True)]), frozenset([(cause, False)]), earlier | causes_of(cause))


def either(first: Facts | None, second: Facts | None) -> Facts | None:
    """What holds if one of two things happened."""
    return second if first is None else first if second is None else first & second


def both(first: Facts | None, second: Facts | None) -> Facts | None:
    return None if first is None or second is None else first | second


def over_cases(value: Value, test: Callable[[Case], Branch]) -> Branch:
    yes = no = None
    causes = NOTHING
    for case in value:
        outcome = test(case)
        if case.known:
            outcome = Branch(both(outcome.yes, case.known), both(outcome.no, case.known), outcome.causes)
        yes, no = either(yes, outcome.yes), either(no, outcome.no)
        if case.causes or outcome.causes:
            causes = causes | case.causes | outcome.causes
    if causes and (yes is None or no is None) and looks_at_text(causes):
        # The shape of what was cut or picked out of a text is only a guess, so it rules out no branch.
        return Branch(yes or NOTHING, no or NOTHING, causes)
    return Branch(yes, no, causes) if value else EITHER


def any_of(outcomes: Iterable[Branch]) -> Branch:
    result = NEVER
    for outcome in outcomes:
        result = Branch(either(result.yes, outcome.yes), both(result.no, outcome.no), result.causes | outcome.causes)
    return result


def is_same(first: Value, second: Value) -> bool:
    """Whether the two are surely equal when the template runs."""
    if first is second or getattr(first, "token", first) is getattr(second, "token", second):
        return True
    if len(first) != 1 or len(second) != 1 or type(a := first[0].shape) is not type(b := second[0].shape):
        return False
    if type(a) is Field:
        return bool(a == b and a.place is not None and not a.edit)
    return type(a) is Const and type(a.value) is type(b.value) and bool(a.value == b.value)


def same_in_each(value: Value, member: Callable[[Case], Value]) -> Value:
    """The member, if a choice does not change it, as with the role of `dict(m, content=x) if test else m`."""
    if len(value) != 2 or not value[0].causes or not is_same(*(found := [member(case) for case in value])):
        return ()
    first, second = value
    choices = {test for test, outcome in first.known if type(outcome) is bool and (test, not outcome) in second.known}
    causes = frozenset([cause for cause in first.causes | second.causes if choices.isdisjoint(cause.tests)])
    return under(join(*found), first.known & second.known, causes)


def select(test: Branch, first: Value, second: Value) -> Value:
    """`first if test else second`. This is where a cause takes hold of a value."""
    if test.yes is None or test.no is None:
        return second if test.yes is None else first
    causes = NOTHING if test.causes and is_same(first, second) else test.causes
    return join(under(first, test.yes, causes), under(second, test.no, causes))


def truth(ledger: Ledger, value: Value, node: Node) -> Branch:
    return over_cases(value, lambda case: _is_true(ledger, case, node))


def _is_true(ledger: Ledger, case: Case, node: Node) -> Branch:
    shape = case.shape
    match shape:
        case Const():
            return ALWAYS if shape.value else NEVER
        case Field():
            if shape.kind in ANY_VALUE and not shape.is_text and not has_chosen_key(case):
                return search(ledger.cause(Reads.WORDING, node, [ledger.field_of(case)]))
            if shape.place in OPTIONAL_LISTS:
                given = frozenset([(shape.place, "none"), (shape.place, "undefined")])
                return Branch(given, frozenset([(shape.place, "given")]))
            return _presence(ledger, shape, node)
        case Text():
            return caused_by(emptiness_causes(shape))
        case List():
            return EITHER if not shape.exact else ALWAYS if shape.parts else NEVER
        case Map():
            return ALWAYS if shape.entries else EITHER
        case Count():
            return caused_by(counts.against_number(ledger, node, "eq", shape, 0))
        case Size():
            return EITHER
        case Unknown() if shape.if_missing == 0:
            return search(shape.cause)
    return _undecided(ledger, shape, node)


def emptiness_causes(text: Text) -> Causes:
    """Whether a text is empty depends on all that is in it, unless it surely holds a literal."""
    if not text.repeats and any(type(word := constant(part)) is str and word.strip() for part in text.parts):
        return NOTHING
    return text.causes


def has_chosen_key(case: Case) -> bool:
    """A value that was found under a key which the caller chose has a cause already."""
    holders = [field for cause in case.causes if cause.reads is Reads.KEY for field in cause.fields]
    return any(chosen_member(holder.kind) is case.shape.kind for holder in holders)


def _presence(ledger: Ledger, field: Field, node: Node) -> Branch:
    """Whether a field is there is structure, unless only some engines supply it, or a cut may have left nothing."""
    if field.kind is Kind.CLOCK:
        return caused_by(causes_of(ledger.cause(Reads.ENGINE, node, [Field(Kind.CLOCK)])))
    return caused_by(causes_of(field.edit)) if field.edit and field.edit.edit is Edit.CUTS else EITHER


def _undecided(ledger: Ledger, shape: Any, node: Node) -> Branch:
    if type(shape) is Unknown:
        return caused_by(causes_of(shape.cause) | shape.causes)
    if shape == Builtin("strftime_now"):
        return _presence(ledger, Field(Kind.CLOCK), node)
    return caused_by(causes_of(ledger.cause(Reads.ENGINE, node, words=shape))) if type(shape) is Builtin else EITHER


def type_test(ledger: Ledger, name: str, value: Value, node: Node) -> Branch:
    outcome = over_cases(value, lambda case: _has_type(ledger, name, case, node))
    if name in _REMEMBERED_TYPES and type(value) is Bound and value.is_narrowed:
        learnt = _type_facts(value.token, name)
        return Branch(both(outcome.yes, learnt.yes), both(outcome.no, learnt.no), outcome.causes)
    return outcome


def _type_facts(place: Any, name: str) -> Branch:
    others = frozenset([(place, other) for other in _REMEMBERED_TYPES if other != name])
    return Branch(others, frozenset([(place, name)]))


def with_known_types(ledger: Ledger, cases: Sequence[Case], token: object) -> Bound:
    """What a test has shown of a variable's type or role holds of whichever field the variable is."""
    cases = owned(tuple(cases), token)
    if ruled_out := [name for name in _REMEMBERED_TYPES if (token, name) in ledger.known]:
        cases = [
            Case(shape, known | {(shape.place, name) for name in ruled_out}, causes)
            if type(shape) is Field and shape.place is not None and not shape.is_text
            else Case(shape, known, causes)
            for shape, known, causes in cases
            if _TYPE_OF.get(type(shape)) not in ruled_out
        ] or cases
    if any(type(shape) is Field and shape.kind is Kind.ROLE and not shape.is_text for shape, _, _ in cases):
        roles = frozenset([role for role in ROLES if (token, role) not in ledger.known])
        cases = [
            case._replace(shape=case.shape._replace(roles=case.shape.roles & roles))
            if getattr(case.shape, "kind", None) is Kind.ROLE and not case.shape.is_text
            else case
            for case in cases
        ]
    value = bound(cases, token)
    value.is_narrowed = True
    return value


def _has_type(ledger: Ledger, name: str, case: Case, node: Node) -> Branch:
    shape = case.shape
    match shape:
        case Field() if not shape.is_text and shape.kind is not Kind.CHARACTER:
            return _field_has_type(ledger, name, case, node)
        case Const():
            example = shape.value
        case Field() | Text():
            example = ""
        case Count() | Size():
            example = 2
        case List():
            example = []
        case Map():
            example = {}
        case _:
            return _undecided(ledger, shape, node)
    return ALWAYS if TYPE_TESTS[name](example) else NEVER


def _field_has_type(ledger: Ledger, name: str, case: Case, node: Node) -> Branch:
    field: Field = case.shape
    place = field.place
    if name in ("true", "false") and field.kind in ANY_VALUE:
        return search(ledger.cause(Reads.WORDING, node, [ledger.field_of(case)]))
    if place in OPTIONAL_LISTS and name in ("defined", "undefined", "none", "iterable", "sequence"):
        absent = "none" if name in ("none", "iterable", "sequence") else "undefined"
        others = frozenset([(place, form) for form in ("given", "none", "undefined") if form != absent])
        outcome = Branch(others, frozenset([(place, absent)]))
        return outcome if name in ("none", "undefined") else outcome.negated()
    if name in _REMEMBERED_TYPES and place is not None:
        return _type_facts(place, name)._replace(causes=_presence(ledger, field, node).causes)
    return _presence(ledger, field, node)


def may_be_text(ledger: Ledger, case: Case) -> bool:
    field: Field = case.shape
    if field.is_text or field.kind in STRINGS:
        return True
    is_ruled_out = (field.place, "string") in case.known or (field.place, "string") in ledger.known
    return field.kind not in ITEM_OF and field.kind not in MAPPINGS and not is_ruled_out
