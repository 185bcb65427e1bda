"""Comparisons and tests: which of them read structure, and which are triggers."""

import re
from collections.abc import Collection, Hashable, Iterable, Iterator
from typing import Any

from jinja2.nodes import Node

from chatproof.model.markers import MARKER_SHAPE
from chatproof.scan.flow.context import REBUILT_TURN, Context
from chatproof.scan.flow.fields import (
    ALL_ROLES,
    ITEM_OF,
    OPEN_MAPPINGS,
    PART_KEYS,
    RECORDS,
    SCHEMA_WORDS,
    SPEECH,
    STRINGS_OR_PARTS,
    STRUCTURE,
    ChosenKey,
    Kind,
)
from chatproof.scan.flow.values import (
    DIVERGENT,
    EITHER,
    FALSE,
    OPAQUE,
    REPEATS,
    TEXT,
    TRUE,
    Box,
    Builtin,
    Cause,
    Facts,
    Field,
    Influence,
    Known,
    Number,
    Shape,
    Trigger,
    Value,
    flatten,
    truth,
)
from chatproof.template.jinja.fold import UNDEFINED

#: Counts and positions up to here tell first from last and a system message from none.
NEAR = 2


_TYPE_TESTS: dict[str, Any] = {
    "defined": lambda v: v is not UNDEFINED,
    "undefined": lambda v: v is UNDEFINED,
    "none": lambda v: v is None,
    "true": lambda v: v is True,
    "false": lambda v: v is False,
    "boolean": lambda v: isinstance(v, bool),
    "string": lambda v: isinstance(v, str),
    "mapping": lambda v: isinstance(v, dict),
    "number": lambda v: isinstance(v, int | float),
    "integer": lambda v: type(v) is int,
    "float": lambda v: isinstance(v, float),
    "iterable": lambda v: hasattr(v, "__iter__"),
    "sequence": lambda v: hasattr(v, "__len__"),
    "callable": lambda v: v is UNDEFINED,
}
COMPARISONS = {
    **dict.fromkeys(("eq", "equalto", "==", "sameas"), "eq"),
    "ne": "ne",
    "!=": "ne",
    "in": "in",
    "le": "lteq",
    "<=": "lteq",
    "ge": "gteq",
    ">=": "gteq",
    **dict.fromkeys(("lt", "lessthan", "<"), "lt"),
    **dict.fromkeys(("gt", "greaterthan", ">"), "gt"),
}
_ABSENT_FORMS = {"defined": "undefined", "undefined": "undefined", "none": "none"}
_PRESENCE = frozenset({"undefined", "none", "given"})
_SCHEMA_KINDS = {Kind.PROPERTIES, Kind.KEY, Kind.TOOL, Kind.DESCRIPTION}


def words_in(atoms: Iterable[Shape]) -> list[Any]:
    """The strings and numbers among `atoms`, from inside constant lists too."""
    found = [atom.value for atom in atoms if type(atom) is Known]
    for item in found:
        if isinstance(item, list | tuple | dict):
            found += [*item, *item.values()] if isinstance(item, dict) else item
    return [item for item in found if type(item) in (str, int, float) and item != ""]


def triggers_on(
    context: Context, atoms: Collection[Shape], node: Node, operation: str, words: Iterable[Any] = ()
) -> list[Trigger]:
    """The triggers that arise when `operation` looks inside `atoms`."""
    words = list(words)
    causes: dict[Cause, set[Kind]] = {}
    found, repeats, roles = [], False, set[str]()
    for atom in atoms:
        if type(atom) is Field and atom.kind not in STRUCTURE:
            causes.setdefault(_cause(atom.kind, words), set()).add(atom.kind)
            if atom.kind in SPEECH:
                roles |= context.roles_of(atom)
            if atom.edit and atom.edit.trigger.operation in ("slices", "measures"):
                atom.edit.trigger.words.update(
                    w for w in words if isinstance(w, str)
                )  # `text[:7] == "<think>"` is one test.
        elif type(atom) is Number and atom.measure:
            atom.measure.words.update(map(str, words))
            found.append(atom.measure)
        elif type(atom) is Number:
            causes.setdefault(Cause.COUNT, set()).add(atom.of)
        elif atom is DIVERGENT or type(atom) is Builtin:
            causes[Cause.ENGINE] = set()
        repeats |= atom is REPEATS
    if Cause.WORDING in causes:
        # Whatever else is in the text, the test is on its wording.
        causes = {cause: kinds for cause, kinds in causes.items() if cause not in (Cause.SCHEMA, Cause.COUNT)}
    elif repeats and not causes:
        causes[Cause.COUNT] = {Kind.ITEMS}
    for cause, kinds in causes.items():
        found.append(trigger := context.trigger(cause, node, operation, kinds, words))
        trigger.roles |= roles
        trigger.subject.update(atom for atom in atoms if type(atom) is Known and atom.value not in words)
    return found


def _cause(kind: Kind, words: list[Any]) -> Cause:
    if kind is Kind.CLOCK:
        return Cause.CLOCK
    if kind is Kind.DATA and words and all(word in ("true", "false", "null") for word in words):
        return Cause.SCHEMA
    if kind in (Kind.SCHEMA, Kind.SCHEMA_TYPE) or (kind is Kind.NAME and words == ["."]):  # Or a namespace.
        return Cause.SCHEMA
    # A test on a tool's names or descriptions is formatting if it looks only for keywords or punctuation.
    return Cause.SCHEMA if kind in _SCHEMA_KINDS and words and is_syntax(words) else Cause.WORDING


def is_syntax(words: Iterable[Any]) -> bool:
    spelled = re.findall(r"[^\W\d]+", MARKER_SHAPE.sub(" ", " ".join(map(str, words))))
    return all(word in SCHEMA_WORDS or word.lower() in SCHEMA_WORDS or "$" + word in SCHEMA_WORDS for word in spelled)


def _outcome(deps: Iterable[Influence], implies: tuple[Facts, Facts] | None = None) -> Value:
    return Value(EITHER.shapes, deps=frozenset(deps), implies=implies)


def negate(value: Value) -> Value:
    outcome = truth(value)
    shapes = (EITHER if outcome is None else FALSE if outcome else TRUE).shapes
    return Value(shapes, deps=value.deps, implies=value.implies and value.implies[::-1])


def as_test(context: Context, value: Value, node: Node) -> Value:
    """`value` used as a condition. Emptiness is structure, so this adds few triggers."""
    triggers, implies = _presence_triggers(context, value, node), value.implies
    for shape in value.shapes:
        if type(shape) is Number and not _is_near(shape, 0, "ne"):
            triggers += triggers_on(context, (shape,), node, "tests")
        elif type(shape) is Field and _may_be_absent(shape) and len(value.shapes) == 1:
            key = ("presence", shape.kind)
            implies = ((key, frozenset({"given"})),), ((key, _PRESENCE - {"given"}),)
    if DIVERGENT in value.parts and OPAQUE in value.shapes:
        triggers.append(context.trigger(Cause.ENGINE, node, "tests"))
    if not triggers and implies is value.implies:
        return value
    return Value(value.shapes, value.parts, value.deps | context.decided_by(*triggers), implies)


def _may_be_absent(field: Field) -> bool:
    # Transformers passes None for these where llama.cpp leaves them undefined.
    return field.kind in (Kind.TOOLS, Kind.DOCUMENTS) and field.owner in ("tools", "documents")


def _presence_triggers(context: Context, value: Value, node: Node) -> list[Trigger]:
    """Presence is structure, except that of an engine's own global or of a key that the caller chose."""
    found = []
    for shape in value.shapes:
        if type(shape) is Builtin:
            cause = Cause.CLOCK_EXISTS if shape.name == "strftime_now" else Cause.ENGINE
            found.append(context.trigger(cause, node, "looks for", words=[shape.name]))
        elif type(shape) is Field and isinstance(shape.owner, ChosenKey):
            found.append(context.trigger(Cause.WORDING, node, "looks for", [Kind.ARGUMENTS], shape.owner))
        elif type(shape) is Field and isinstance(shape.owner, str):
            if shape.kind is Kind.CLOCK:
                found.append(context.trigger(Cause.CLOCK_EXISTS, node, "looks for", words=[shape.owner]))
            elif shape.owner in ("pad_token", "unk_token"):
                found.append(context.trigger(Cause.ENGINE, node, "looks for", words=[shape.owner]))
    return found


def _is_near(number: Number, constant: Any, operation: str) -> bool:
    if number.offset is None:
        return False
    boundary = constant - number.offset
    if number.measure:  # Only emptiness.
        return boundary == 0 or (boundary == 1 and operation in ("gteq", "lt"))
    if number.of not in (Kind.MESSAGES, Kind.ITEMS):  # Parts, calls or tools.
        return bool(abs(boundary) <= NEAR)
    return bool(abs(boundary) <= 1 or (boundary == NEAR and operation in ("gteq", "lt")))


_MIRRORED = {"lt": "gt", "gt": "lt", "lteq": "gteq", "gteq": "lteq"}


def compare(context: Context, operation: str, left: Value, right: Value, node: Node) -> Value:
    if folded := context.folded(operation, (left, right), node):
        return folded
    if operation in ("ne", "notin"):
        return negate(_compare(context, "eq" if operation == "ne" else "in", left, right, node, operation))
    return _compare(context, operation, left, right, node, operation)


def _compare(context: Context, test: str, left: Value, right: Value, node: Node, operation: str) -> Value:
    if test == "in":
        return _contains(context, left, right, node, operation)
    (lefts, left_deps), (rights, right_deps) = flatten(left), flatten(right)
    context.spend((len(lefts) * len(rights)) >> 5)
    triggers = [
        *_against(context, test, lefts, rights, node, operation),
        *_against(context, _MIRRORED.get(test, test), rights, lefts, node, operation),
    ]
    implies = _role_facts(left, right) or _role_facts(right, left) if test == "eq" else None
    return _outcome(left_deps | right_deps | context.decided_by(*triggers), implies)


def _against(
    context: Context, test: str, subjects: set[Shape], others: set[Shape], node: Node, operation: str
) -> Iterator[Trigger]:
    """The triggers from comparing each of `subjects` with the other side."""
    # Literals inside a built string are not what it is compared with.
    words = [] if TEXT in others and TEXT in subjects else words_in(others)
    strings = [word for word in words if isinstance(word, str)]
    other_kinds = {atom.kind for atom in others if type(atom) is Field}
    looked_at: list[Shape] = []
    for atom in subjects:
        if type(atom) is Number and TEXT not in subjects:
            limits = [word for word in words if not isinstance(word, str) and not _is_near(atom, word, test)]
            if limits or any(_far_apart(atom, other) for other in others):
                yield from triggers_on(context, (atom,), node, operation, limits)
        elif type(atom) is not Field:
            if words or atom is DIVERGENT:
                looked_at.append(atom)
        elif atom.kind is Kind.OPTION or atom.kind in STRUCTURE:
            continue
        elif atom.kind is not Kind.CLOCK and TEXT in subjects | others and _same_record(atom, subjects, others):
            yield context.trigger(Cause.MATCH, node, operation, [atom.kind])
        elif strings or (words and atom.kind is not Kind.CHARACTER) or TEXT in others:
            looked_at.append(atom)
        elif other_kinds:
            if atom.kind is Kind.CLOCK or (atom.kind in SPEECH and not _same_record(atom, subjects, others)):
                looked_at.append(atom)
            else:
                yield context.trigger(Cause.MATCH, node, operation, [atom.kind])
    if looked_at:
        yield from triggers_on(context, looked_at, node, operation, words)


def _same_record(field: Field, subjects: set[Shape], others: set[Shape]) -> bool:
    """`message == messages[-1]` asks for a position, and text compared with itself asks about its type."""
    fields = [other for other in others if type(other) is Field]
    if field.kind is Kind.MESSAGE:
        return bool(fields) and all(other.kind is Kind.MESSAGE for other in fields)
    return {other.owner for other in fields} == {atom.owner for atom in subjects if type(atom) is Field}


def _far_apart(number: Number, other: Shape) -> bool:
    if type(other) is not Number:
        return type(other) is Field and bool(number.measure) and other.kind is not Kind.OPTION
    if number.measure or number.offset is None or other.offset is None:
        return True
    return abs(number.offset - other.offset) > NEAR


def _role_facts(role: Value, constant: Value) -> tuple[Facts, Facts] | None:
    fields = [shape for shape in role.shapes if type(shape) is Field and shape.kind is Kind.ROLE]
    if not fields or type(constant.only()) is not Known:
        return None
    named = frozenset(word if word in ALL_ROLES else "other" for word in words_in(constant.shapes))
    key = ("role", fields[0].owner) if len(fields) == 1 else REBUILT_TURN
    return ((key, named),), ((key, ALL_ROLES - (named - {"other"})),)


def _contains(context: Context, needle: Value, haystack: Value, node: Node, operation: str) -> Value:
    needles, deps = flatten(needle)
    deps |= haystack.deps
    if TEXT in needle.shapes and _are_positions(needles) and _are_positions(flatten(haystack)[0], True):
        return _outcome(deps)
    words = words_in(needles)
    triggers: list[Trigger] = []
    searched: set[Shape] = set()
    items: set[Shape] = set()
    for shape in haystack.shapes:
        if type(shape) is Box:
            atoms, inner = flatten(shape.keys if shape.is_mapping else Value(frozenset((shape,))))
            items |= atoms - {REPEATS}
            deps |= inner
        elif type(shape) is Known:
            items.add(shape)
        elif type(shape) is not Field:
            searched |= haystack.parts
        elif shape.kind is Kind.CHARACTER and needle.is_constant() and all(len(str(w)) > 1 for w in words):
            if len(haystack.shapes) == 1:
                return FALSE.depending_on(frozenset(deps))
        elif shape.kind in ITEM_OF:
            items |= context.field(ITEM_OF[shape.kind]).shapes
        elif not needle.is_constant() and shape.kind not in SPEECH:
            items.add(shape)
        elif not _is_key_test(context, shape, words):
            searched.add(shape)
    if items:
        triggers += _against(context, "eq", needles, items, node, operation)
        triggers += _against(context, "eq", items, needles, node, operation)
    if searched:
        triggers += triggers_on(context, searched | (needles - {REPEATS}), node, operation, words)
    return _outcome(deps | context.decided_by(*triggers), _role_facts(needle, haystack))


def _are_positions(atoms: set[Shape], may_be_empty: bool = False) -> bool:
    """A set of positions kept as text, such as ",3,7,"."""
    numbers = [atom for atom in atoms if type(atom) is Number]
    if not (numbers or may_be_empty) or any(number.measure or number.offset not in (0, 1) for number in numbers):
        return False
    spelled = " ".join(map(str, words_in(atoms)))
    return not any(type(atom) is Field for atom in atoms) and not re.search(r"[^\W01]|\d\d", spelled)


def _is_key_test(context: Context, field: Field, words: list[Any]) -> bool:
    if field.kind in RECORDS or field.kind in STRUCTURE or field.kind is Kind.OPTION:
        return True
    if field.kind is Kind.PART or (field.kind in STRINGS_OR_PARTS and not may_be_text(context, field)):
        return PART_KEYS.issuperset(words)
    return (field.kind is Kind.SCHEMA or field.kind in OPEN_MAPPINGS) and is_standard_key(field.kind, words)


def is_standard_key(kind: Kind, keys: Iterable[Any]) -> bool:
    return kind is not Kind.ARGUMENTS and all(
        key in SCHEMA_WORDS or (kind is Kind.DATA and key in PART_KEYS) for key in keys
    )


def may_be_text(context: Context, field: Field) -> bool:
    return bool(field.edit) or True in context.facts.get(("string", field), (True,))


def apply_test(
    context: Context, name: str, value: Value, args: list[Value], node: Node, place: Hashable = None
) -> Value:
    if name in COMPARISONS and args:
        return compare(context, COMPARISONS[name], value, args[0], node)
    if name in _TYPE_TESTS:
        return _type_test(context, name, value, node, place)
    atoms, deps = flatten(value, *args)
    if name in ("odd", "even") or (name == "divisibleby" and words_in(flatten(*args)[0]) == [2]):
        atoms = {atom for atom in atoms if type(atom) is not Number or atom.measure or atom.offset is None}
    elif name in ("filter", "test"):
        atoms.add(DIVERGENT)
    elif name not in ("divisibleby", "lower", "upper", "escaped"):
        context.gaps[node] = f"the test {name!r}"
    words = words_in(flatten(*args)[0])
    return _outcome(deps | context.decided_by(*triggers_on(context, atoms, node, f"is {name}", words)))


def _passes(name: str, shape: Shape) -> bool | None:
    if type(shape) is Known:
        # Engines disagree on whether an undefined value is a sequence.
        unsure = shape.value is UNDEFINED and name not in ("defined", "undefined", "string", "mapping")
        return None if unsure else bool(_TYPE_TESTS[name](shape.value))
    if shape is TEXT or (type(shape) is Field and shape.kind is Kind.CHARACTER):
        return bool(_TYPE_TESTS[name](""))
    if type(shape) is Box:
        return bool(_TYPE_TESTS[name]({} if shape.is_mapping else []))
    return None


def _type_test(context: Context, name: str, value: Value, node: Node, place: Hashable) -> Value:
    results = {shape: _passes(name, shape) for shape in value.shapes}
    outcomes = set(results.values())
    deps = value.deps | context.decided_by(*_presence_triggers(context, value, node))
    if outcomes in ({True}, {False}):
        return (TRUE if True in outcomes else FALSE).depending_on(deps)
    sides: tuple[list[tuple[Hashable, Any]], ...] = ([], [])
    for shape in value.shapes:
        if type(shape) is not Field:
            continue
        if name == "string":
            sides[0].append((("string", shape), frozenset({True})))
        if name in ("string", "mapping"):
            sides[name == "string"].append((("string", shape), frozenset({False})))
        if name in _ABSENT_FORMS and _may_be_absent(shape) and len(value.shapes) == 1:
            absent = frozenset({_ABSENT_FORMS[name]})
            sides[name == "defined"].append((("presence", shape.kind), absent))
            sides[name != "defined"].append((("presence", shape.kind), _PRESENCE - absent))
    if place:
        for side, excluded in zip(sides, (False, True), strict=True):
            side.append((("shapes", place), frozenset(s for s in results if results[s] is not excluded)))
    return _outcome(deps, (tuple(sides[0]), tuple(sides[1])))
