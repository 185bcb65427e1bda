"""Reaching inside a value: attributes, items, slices, lengths and iteration."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

from jinja2.nodes import Node

from chatproof.scan.flow.context import Context
from chatproof.scan.flow.decisions import NEAR, compare, is_standard_key, may_be_text, triggers_on, words_in
from chatproof.scan.flow.fields import (
    ITEM_OF,
    OPEN_MAPPINGS,
    RECORDS,
    SPEECH,
    STRINGS,
    STRINGS_OR_PARTS,
    STRUCTURE,
    ChosenKey,
    Kind,
    member_kind,
)
from chatproof.scan.flow.values import (
    EITHER,
    MISSING,
    NOTHING,
    OPAQUE,
    REPEATS,
    TEXT,
    Box,
    Cause,
    Field,
    Influence,
    Known,
    Loop,
    Number,
    Scope,
    Shape,
    Trigger,
    Value,
    flatten,
    join,
    join_all,
    of,
)

_OPAQUE = frozenset((OPAQUE,))
#: The operation of a loop that is meant for a list of parts, and would get characters from a string.
EXPECTS_PARTS = "expects parts"


def opaque(context: Context, operation: str, subject: Value, args: Iterable[Value], node: Node) -> Value:
    """The cautious answer for any operation: it reads all its inputs, and may return any part of them."""
    args = list(args)
    atoms, deps = flatten(subject, *args)
    context.spend(len(atoms) >> 4)
    words = words_in(flatten(*(arg for arg in args if arg.is_constant()))[0])
    deps |= context.decided_by(*triggers_on(context, atoms, node, operation, words))
    if any(type(atom) is Scope for atom in atoms):
        context.gaps[node] = "a namespace used as data"
    shown = {atom for atom in atoms if type(atom) is not Known or isinstance(atom.value, str | list | dict | tuple)}
    caused = context.caused_by(deps, node, "computes", shown)
    return Value(_OPAQUE, frozenset(atoms), frozenset(deps) | caused)


def edited(
    context: Context, value: Value, edit: Influence, kind_of: Callable[[Kind], Kind] = lambda kind: kind
) -> Value:
    """`value` with its request text marked as changed, remembering whose turn it is."""

    def mark(shapes: frozenset[Shape]) -> frozenset[Shape]:
        return frozenset(
            context.field(kind_of(s.kind), s.owner, 0, edit, context.roles_of(s)).only()
            if type(s) is Field and s.kind not in STRUCTURE
            else s
            for s in shapes
        )

    result = Value(mark(value.shapes), mark(value.parts), value.deps)
    edit.when_false.update(s for s in result.shapes | result.parts if type(s) is Field and s.edit is edit)
    return result


def edit_text(
    context: Context,
    text: Value,
    triggers: list[Trigger],
    node: Node,
    action: str,
    added: Iterable[Shape] = (),
) -> Value:
    edits = context.caused_by(context.decided_by(*triggers), node, action, added)
    return join_all([edited(context, text, edit) for edit in edits] or [text]).depending_on(edits)


def _narrowed(value: Value, shape: Shape) -> Value:
    return Value(frozenset((shape,)), value.parts if shape is TEXT or shape is OPAQUE else NOTHING.parts)


def attribute(context: Context, value: Value, key: str, node: Node) -> Value:
    if key.startswith("_"):
        context.keys[node, key] = None
    found = [_attribute(context, value, shape, key, node) for shape in value.shapes]
    result = found[0] if len(found) == 1 else join_all(found)
    return result.depending_on(value.deps) if value.deps else result


def _attribute(context: Context, value: Value, shape: Shape, key: str, node: Node) -> Value:
    if type(shape) is Field:
        if hasattr(str, key) and key not in ("title", "format") and shape.kind in SPEECH:
            return opaque(context, key, of(shape), (), node)
        if shape.kind is Kind.CHARACTER:
            for dep in value.deps:
                if dep.trigger.cause is Cause.CHARACTERS:
                    dep.trigger.operation = EXPECTS_PARTS
            return MISSING
        if shape.kind is Kind.ARGUMENTS:
            return context.field(Kind.DATA, ChosenKey(key))
        member = context.field(member_kind(shape.kind, key), shape.owner, roles=shape.roles)
        if shape.kind is Kind.PROPERTIES and not is_standard_key(shape.kind, [key]):
            trigger = context.trigger(Cause.WORDING, node, "looks up", [Kind.KEY], [key])
            return member.depending_on(context.decided_by(trigger))
        return member
    if type(shape) is Scope:
        context.reads[shape, key] = context.steps
        context.oldest_touched = min(context.oldest_touched, shape.serial)
        return shape.slots.get(key, MISSING)
    if type(shape) is Loop:
        return _loop_attribute(context, shape, key, node)
    if type(shape) is Box:
        found = shape.entries.get(key, MISSING)
        if shape.is_mapping and not shape.keys.is_constant():
            found = found.depending_on(compare(context, "eq", shape.keys, context.known(key, node), node).deps)
        return found if shape.exact or not shape.is_mapping else join_all([found, shape.rest, MISSING])
    if type(shape) is Known:
        if folded := context.folded("item", (of(shape), context.known(key, node)), node):
            return folded
    elif shape is not OPAQUE and not hasattr(str, key):
        return MISSING
    part = _narrowed(value, shape)
    return Value(_OPAQUE, part.parts | part.shapes)


def _loop_attribute(context: Context, loop: Loop, key: str, node: Node) -> Value:
    if key in ("previtem", "nextitem"):
        return join(MISSING, owned(context, loop.item, (loop.node, key)))
    if loop.exactly:
        at, length = loop.exactly
        exact = {"index0": at, "index": at + 1, "revindex": length - at, "revindex0": length - at - 1}
        exact |= {"length": length, "first": at == 0, "last": at == length - 1}
        if key in exact:
            return context.known(exact[key], node)
    if key in ("first", "last"):
        return EITHER
    if key in ("index0", "revindex0", "depth0", "length", "index", "revindex", "depth"):
        return context.number(loop.of, 0 if key.endswith("0") or key == "length" else 1)
    return Value(_OPAQUE, frozenset(flatten(loop.item)[0] | {REPEATS}))


def owned(context: Context, items: Value, owner: Hashable) -> Value:
    """`items` as one particular item, so that what is learnt about it is not applied to the others."""
    if not any(type(shape) is Field and shape.kind is Kind.MESSAGE for shape in items.shapes):
        return items
    shapes = frozenset(
        context.field(Kind.MESSAGE, owner).only() if type(s) is Field and s.kind is Kind.MESSAGE else s
        for s in items.shapes
    )
    return Value(shapes, items.parts, items.deps)


def is_text(context: Context, shape: Shape) -> bool:
    if type(shape) is not Field:
        return shape is TEXT
    return shape.kind in STRINGS or (shape.kind in STRINGS_OR_PARTS and may_be_text(context, shape))


def items_of(context: Context, value: Value, node: Node) -> Value:
    """What iterating gives, other than the characters of a string."""
    found = []
    for shape in value.shapes:
        if type(shape) is Field:
            kind = shape.kind
            if kind in RECORDS or kind is Kind.PART:
                found.append(context.field(Kind.KEYWORD))
            elif kind is Kind.PROPERTIES:
                found.append(context.field(Kind.KEY))
            elif kind in STRINGS_OR_PARTS:
                if False in context.facts.get(("string", shape), (False,)) and not shape.edit:
                    found.append(context.field(Kind.PART, shape.owner, roles=shape.roles))
            elif kind not in STRINGS:
                found.append(context.field(ITEM_OF.get(kind, kind), node if kind in ITEM_OF else shape.owner))
        elif type(shape) is Box:
            found += [shape.keys] if shape.is_mapping else [*shape.entries.values(), shape.rest]
        elif type(shape) is Known and hasattr(shape.value, "__iter__"):
            context.spend(len(shape.value))
            found += [context.known(item, shape.node or node, shape.folded) for item in shape.value]
        elif shape is OPAQUE:
            found.append(_narrowed(value, shape))
    result = join_all(found)
    return result.depending_on(value.deps) if result.shapes else NOTHING


def characters_of(context: Context, value: Value, node: Node) -> Value:
    """What iterating gives if `value` is a string. The result depends on the string's length."""
    strings = [shape for shape in value.shapes if is_text(context, shape)]
    if not strings:
        return NOTHING
    atoms = {*strings, *(value.parts if TEXT in strings else ())}
    kinds = {atom.kind for atom in atoms if type(atom) is Field and atom.kind not in STRUCTURE}
    if not kinds or Kind.CLOCK in kinds:
        return opaque(context, "loops over", Value(frozenset((TEXT,)), frozenset(atoms), value.deps), (), node)
    trigger = context.trigger(Cause.CHARACTERS, node, "loops over", kinds)
    return context.field(Kind.CHARACTER).depending_on(value.deps | context.decided_by(trigger))


def counted(value: Value) -> Kind:
    """What the length of `value` counts."""
    kinds = {shape.kind for shape in value.shapes if type(shape) is Field}
    for shape in value.shapes:
        if type(shape) is Box:
            kinds |= {s.kind for s in shape.rest.shapes if type(s) is Field}
            kinds |= {s.of for s in shape.rest.shapes if type(s) is Number}
    for many, one in ITEM_OF.items():
        if many in kinds or (one in kinds and one is not Kind.DATA):
            return many
    is_content = any(type(s) is Field and s.kind in STRINGS_OR_PARTS for s in value.shapes)
    return Kind.PART if is_content or Kind.PART in kinds else Kind.ITEMS


def length_of(context: Context, value: Value, node: Node) -> Value:
    found = []
    for shape in value.shapes:
        if shape is OPAQUE or is_text(context, shape):
            atoms = value.parts if type(shape) is not Field else (shape,)
            kinds = {atom.kind for atom in atoms if type(atom) is Field and atom.kind not in STRUCTURE}
            kinds.update(*(atom.measure.fields for atom in atoms if type(atom) is Number and atom.measure))
            cause = Cause.CLOCK if Kind.CLOCK in kinds else Cause.LENGTH if kinds else Cause.COUNT
            if not kinds & SPEECH and kinds & {Kind.SCHEMA, Kind.SCHEMA_TYPE}:
                cause = Cause.SCHEMA
            words = [w for atom in atoms if type(atom) is Field and atom.edit for w in atom.edit.trigger.words]
            found.append(context.number(Kind.ITEMS, 0, context.trigger(cause, node, "measures", kinds, words)))
        elif type(shape) is Box and shape.exact:
            found.append(context.known(len(shape.entries), node))
        else:
            padding = shape.skipped if type(shape) is Box and abs(shape.skipped) > NEAR else 0
            found.append(context.number(counted(of(shape)), None if padding else 0))
    return join_all(found).depending_on(value.deps)


def _position_triggers(context: Context, container: Value, position: Value, node: Node) -> list[Trigger]:
    """A position far from both ends exists only in a long list, so using it counts the list."""
    found: list[Trigger] = []
    if type(box := container.only()) is Box and Kind.CHARACTER in (getattr(s, "kind", None) for s in box.rest.shapes):
        found.append(context.trigger(Cause.WORDING, node, "indexes", [Kind.CHARACTER]))
    if getattr(container.only(), "kind", None) is Kind.OPTION and position.is_constant():
        return found
    for shape in position.shapes:
        if type(shape) is Known:
            if type(shape.value) is int and abs(shape.value) > NEAR:
                found.append(context.trigger(Cause.COUNT, node, "indexes", [counted(container)], [shape.value]))
        elif type(shape) is not Number or shape.measure or shape.offset is None or abs(shape.offset) > NEAR:
            atoms = flatten(_narrowed(position, shape))[0]
            found += triggers_on(
                context, [a for a in atoms if getattr(a, "kind", None) is not Kind.OPTION], node, "indexes"
            )
    return found


def item(context: Context, value: Value, key: Value, node: Node, owner: Hashable = None) -> Value:
    constant = key.only()
    if type(constant) is Known and type(constant.value) is str:
        return attribute(context, value, constant.value, node).depending_on(key.deps)
    if folded := context.folded("item", (value, key), node):
        return folded
    names = [word for word in key.constants() if isinstance(word, str)]
    found = [attribute(context, value, name, node) for name in names]
    rest = Value(frozenset(s for s in key.shapes if type(s) is not Known or s.value not in names), key.parts)
    if rest.shapes:
        found += [_item(context, _narrowed(value, shape), rest, node, owner or node) for shape in value.shapes]
    result = join_all(found).depending_on(value.deps)
    if key.deps:
        result = result.depending_on(context.caused_by(key.deps, node, "selects", flatten(result)[0]))
    return result


def _item(context: Context, value: Value, key: Value, node: Node, owner: Hashable) -> Value:
    shape = value.only()
    positional = all(type(s) is Number or type(s) is Known for s in key.shapes)
    if type(shape) is Field and (shape.kind in ITEM_OF or (positional and shape.kind not in STRINGS)):
        kind = Kind.PART if shape.kind in STRINGS_OR_PARTS else ITEM_OF.get(shape.kind, shape.kind)
        edit = None
        if kind is Kind.PART and is_text(context, shape):
            # If the content is a string, this is one character of it. That matters only if it is printed.
            edit = context.influence(context.trigger(Cause.WORDING, node, "indexes", [shape.kind]), node, "cuts")
        owner = (shape.owner, shape.skipped, owner) if shape.kind in ITEM_OF else shape.owner
        found = context.field(kind, owner, edit=edit)
    elif type(shape) is Field and shape.kind not in STRINGS:
        spoken = [atom for atom in flatten(key)[0] if type(atom) is not Field or atom.kind in SPEECH]
        deps = context.decided_by(*triggers_on(context, spoken, node, "looks up"))
        return context.field(member_kind(shape.kind, None), shape.owner).depending_on(deps)
    elif type(shape) is Box and not shape.is_mapping and (not shape.exact or key.is_constant()):
        found = join_all(_box_item(shape, index) for index in (key.constants() if key.is_constant() else [None]))
        found = owned(context, found, (shape, owner))
        if shape.exact:
            return found
    elif type(shape) is Known and not hasattr(shape.value, "__getitem__"):
        return MISSING
    elif (type(shape) is Box and shape.is_mapping) or (type(shape) is Known and isinstance(shape.value, dict)):
        choices = join(values_of(context, value, node), MISSING)
        return context.select(compare(context, "in", key, value, node), choices, NOTHING, node)
    else:
        return opaque(context, "indexes", value, [key], node)
    deps = context.decided_by(*_position_triggers(context, value, key, node))
    return found.depending_on(deps | context.caused_by(deps, node, "selects", found.shapes)) if deps else found


def _box_item(box: Box, index: Any) -> Value:
    if type(index) is int and box.exact:
        return box.entries.get(index if index >= 0 else index + len(box.entries), MISSING)
    if type(index) is int and index in box.entries:
        return join(box.entries[index], MISSING) if index > 0 else box.entries[index]
    return join_all([*box.entries.values(), box.rest, MISSING])


def values_of(context: Context, value: Value, node: Node) -> Value:
    found = []
    for shape in value.shapes:
        if type(shape) is Field:
            found.append(context.field(member_kind(shape.kind, None), shape.owner))
            if shape.kind in (Kind.MESSAGE, Kind.PART):
                found.append(context.field(Kind.CONTENT, shape.owner))
        elif type(shape) is Box:
            found += [*shape.entries.values(), shape.rest]
        elif type(shape) is Known and isinstance(shape.value, dict):
            context.spend(len(shape.value))
            found += [context.known(entry, shape.node or node, shape.folded) for entry in shape.value.values()]
        elif shape is OPAQUE:
            found.append(_narrowed(value, shape))
    return join_all(found).depending_on(value.deps)


def keys_of(context: Context, value: Value, node: Node) -> Value:
    found = []
    for shape in value.shapes:
        if type(shape) is not Field:
            found.append(items_of(context, _narrowed(value, shape), node))
        elif shape.kind in OPEN_MAPPINGS or shape.kind in STRINGS_OR_PARTS:
            found.append(context.field(Kind.KEY))
        else:
            found.append(context.field(Kind.OPTION if shape.kind is Kind.OPTION else Kind.KEYWORD))
    return join_all(found).depending_on(value.deps)


def sliced(context: Context, value: Value, bounds: list[Value], node: Node) -> Value:
    if folded := context.folded("slice[]", (value, *bounds), node):
        return folded
    result = join_all(_sliced(context, _narrowed(value, shape), bounds, node) for shape in value.shapes)
    deps = frozenset(flatten(*bounds)[1])
    return result.depending_on(value.deps | context.caused_by(deps, node, "cuts", (), result.shapes))


def _trims_brackets(atoms: set[Shape], bounds: list[Value]) -> bool:
    """`(call | tojson)[:-1]` removes a brace that the serializer wrote, not a word."""
    mappings = {*RECORDS, Kind.PROPERTIES, Kind.SCHEMA, Kind.ARGUMENTS, Kind.DATA}
    return all(
        type(atom) is Field and atom.kind in mappings for atom in atoms if type(atom) in (Field, Number)
    ) and all(
        bound.is_constant() and all(index in allowed for index in bound.constants())
        for bound, allowed in zip(bounds, ((None, 0, 1), (None, -1), (None,)), strict=True)
    )


def _sliced(context: Context, value: Value, bounds: list[Value], node: Node) -> Value:
    shape = value.only()
    if type(shape) is Known:
        bare = [Value(bound.shapes, bound.parts) for bound in bounds]
        folded = context.folded("slice[]", (value, *bare), node)
        return folded or opaque(context, "slices", value, bounds, node)
    if is_text(context, shape) or shape is OPAQUE:
        atoms, deps = flatten(value, *bounds)
        if _trims_brackets(atoms, bounds):
            return value
        # A cut at a place found by searching, or just after a search, is a test on the words searched for.
        deps |= {dep for _, _, test in context.conditions[-1:] for dep in test.deps}
        words = [word for dep in deps if dep.trigger.cause is Cause.WORDING for word in dep.trigger.words]
        return edit_text(context, value, triggers_on(context, atoms, node, "slices", words), node, "cuts")
    if type(shape) is not Field and type(shape) is not Box:
        return opaque(context, "slices", value, bounds, node)
    triggers = [trigger for bound in bounds for trigger in _position_triggers(context, value, bound, node)]
    start, stop = ([c for c in bound.constants() if type(c) is int] for bound in bounds[:2])
    skipped = min(NEAR + 1, shape.skipped + max([0, *start]) + max([0, *(-index for index in stop)]))
    if skipped > NEAR:
        triggers.append(context.trigger(Cause.COUNT, node, "slices", [counted(value)]))
    if type(shape) is Field:
        result = context.field(shape.kind, node if shape.kind in ITEM_OF else shape.owner, skipped, shape.edit)
    else:
        result = of(context.box((node, skipped), items_of(context, value, node), skipped=skipped))
    return result.depending_on(context.caused_by(context.decided_by(*triggers), node, "cuts", (), result.shapes))
