"""Reaching inside a value: attributes, items, lengths and iteration."""

from collections.abc import Hashable

from jinja2.nodes import Node

from chatproof.scan.flow import counts
from chatproof.scan.flow.causes import NOTHING, Causes, Edit, Reads, causes_of
from chatproof.scan.flow.constants import folded, literal
from chatproof.scan.flow.decisions import may_be_text, truth
from chatproof.scan.flow.ledger import Ledger, number
from chatproof.scan.flow.paths import ITEM_OF, MAPPINGS, MEMBERS, NAMES, SPEECH, STRINGS_OR_PARTS, Kind, chosen_member
from chatproof.scan.flow.predicates import is_absent, is_constant_integer, is_list, is_string, is_structure
from chatproof.scan.flow.shapes import (
    Builtin,
    Case,
    Const,
    Count,
    Field,
    List,
    Loop,
    Macro,
    Map,
    Scope,
    Size,
    Text,
    Unknown,
    Value,
    causes_in,
)
from chatproof.scan.flow.text import edited
from chatproof.scan.flow.values import FALSE, MISSING, NONE, TRUE, constant, each, join, of, owned, under


def _inside(field: Field, kind: Kind, key: Hashable = None) -> Field:
    return Field(kind, None if key is None or field.place is None else (field.place, key), field.message, field.roles)


def attribute(ledger: Ledger, case: Case, key: str, node: Node) -> Value:
    """`case[key]` or `case.key`."""
    shape = case.shape
    if key.startswith("_"):
        is_data = type(shape) not in (Scope, Macro, Loop, Builtin)
        ledger.private[node, key] = ledger.private.get((node, key), True) and is_data
    if type(shape) is Field and not is_string(shape) and shape.kind not in ITEM_OF:
        if kind := shape.kind if is_structure(shape) else MEMBERS.get(shape.kind, {}).get(key):
            return of(_inside(shape, kind, key))
        cause = ledger.cause(Reads.KEY, node, [ledger.field_of(case)], [key])
        return of(_inside(shape, chosen_member(shape.kind), key), causes_of(cause))
    if type(shape) is Map:
        return shape.entries.get(key) or each(shape.base, lambda base: attribute(ledger, base, key, node)) or MISSING
    if type(shape) is Loop:
        return _loop_attribute(ledger, shape, key, node)
    return of(shape) if type(shape) is Unknown else MISSING


def _loop_attribute(ledger: Ledger, loop: Loop, key: str, node: Node) -> Value:
    index, length = loop.index, loop.length
    if key in ("previtem", "nextitem"):
        return join(MISSING, owned(loop.items, (loop, key)))
    if isinstance(index, Const) and isinstance(length, Const):
        at, size = index.value, length.value
        exact = {"index0": at, "index": at + 1, "revindex0": size - at - 1, "revindex": size - at, "length": size}
        if key in (exact := exact | {"first": at == 0, "last": at == size - 1}):
            return literal(exact[key], node)
    elif key in ("first", "last"):
        return TRUE + FALSE
    elif key == "length":
        return of(length)
    elif key in ("index0", "index", "revindex0", "revindex") and isinstance(index, Count):
        return of(Count(index.of, False, int(key[-1] != "0"), (loop, key[0])))
    return ledger.opaque(node, of(length))


def items_of(ledger: Ledger, case: Case, node: Node) -> Value:
    """What iterating gives, other than the characters of a string."""
    shape = case.shape
    if type(shape) is List:
        return join(*shape.parts)
    if type(shape) is Map:
        return join(shape.keys, each(shape.base, lambda base: items_of(ledger, base, node)))
    if is_absent(shape) or is_string(shape):
        return ()
    if type(shape) is not Field:
        return ledger.opaque(node, (case,))
    if shape.kind in ITEM_OF:
        return of(_inside(shape, ITEM_OF[shape.kind]))
    if shape.kind in MAPPINGS or shape.kind in (Kind.ARGUMENTS, Kind.PART):
        return of(_inside(shape, Kind.KEY))
    return of(_inside(shape, Kind.PART if shape.kind in STRINGS_OR_PARTS else shape.kind))


def passes_of(ledger: Ledger, value: Value, node: Node) -> tuple[Value, Causes]:
    """The items that iterating may give, and what decides how many of them there are."""

    def one(case: Case) -> Value:
        items, shape = items_of(ledger, case, node), case.shape
        if type(shape) is Field and (is_string(shape) or shape.kind in STRINGS_OR_PARTS) and may_be_text(ledger, case):
            return items + of(_inside(shape, Kind.CHOICE if is_structure(shape) else Kind.CHARACTER))
        if type(shape) is Text:  # Each of its parts is taken for one character.
            return join(*[each(part, one) for part in shape.parts])
        return of(Text([of(shape)], repeats=True)) if is_string(shape) and shape.value else items

    causes = NOTHING.union(*[case.causes for case in value])
    return each(value, one), causes | causes_in(tuple([case for case in value if type(case.shape) is Unknown]))


def length_for_loop(value: Value) -> Count:
    shapes = [shape for shape, _, _ in value if not is_absent(shape) and not is_string(shape)]
    kinds = {counts.length_of(shape).of if type(shape) in (List, Field) else None for shape in shapes}
    return Count(kinds.pop() if len(kinds) == 1 else None, True)


def length(ledger: Ledger, case: Case, node: Node) -> Value:
    shape = case.shape
    if type(shape) is List and shape.split_by:
        return number(shape.split_by)
    if type(shape) is List:
        return literal(len(shape.parts), node) if shape.exact else of(counts.length_of(shape))
    if type(shape) is Field and not may_be_text(ledger, case):
        return of(counts.length_of(shape))
    cause = ledger.reading(node, (case,), reads=Reads.LENGTH)
    if type(shape) in (Field, Text):
        return of(Size(cause), truth(ledger, (case,), node).causes)
    return number(cause, causes_in((case,)))


def item(ledger: Ledger, case: Case, key: Case, holder: Hashable, node: Node) -> Value:
    """`case[key]` for a key that is not a constant string. `holder` names the list, if anything does."""
    shape, index = case.shape, key.shape
    if is_absent(shape) or is_absent(index):
        return MISSING
    if type(shape) is List and shape.exact and type(index) is Const and isinstance(index.value, int):
        return shape.parts[index.value] if -len(shape.parts) <= index.value < len(shape.parts) else MISSING
    if type(shape) is List and shape.split_by:
        shape.split_by.edit = Edit.CUTS
        return under(owned(join(*shape.parts)), NOTHING, ledger.read(node, (key,)) if type(index) is Size else NOTHING)
    if type(shape) is not List and (type(shape) is not Field or is_string(shape)):
        return folded(ledger, "item", (of(shape), of(index)), node) or cut(ledger, case, (key,), node)
    if type(shape) is Field and type(index) is Field and shape.kind not in ITEM_OF:
        fields = [ledger.field_of(each) for each in (case, key) if not is_structure(each.shape)]
        causes = causes_of(ledger.cause(Reads.MATCH, node, fields)) if fields else NOTHING
        return under(values_of(ledger, case), NOTHING, causes)
    counted = counts.as_position(ledger, index, counts.length_of(shape), node)
    position = index.value if type(index) is Const else type(index) is Count and index.place and index[2:]
    found = owned(items_of(ledger, case, node), (holder, position) if holder and position not in (None, ()) else None)
    if isinstance(shape, List):
        found = join(found, MISSING)
    elif shape.kind in STRINGS_OR_PARTS and may_be_text(ledger, case):
        found = join(found, of(_inside(shape, Kind.CHARACTER)))
    return under(found, NOTHING, ledger.read(node, (key,)) if counted is None else counted)


def values_of(ledger: Ledger, case: Case) -> Value:
    """The values in a mapping, whatever their keys."""
    shape = case.shape
    if type(shape) is Map:
        return join(*shape.entries.values(), each(shape.base, lambda base: values_of(ledger, base)))
    text = of(_inside(shape, Kind.CONTENT)) if shape.kind in SPEECH else ()
    return join(text, of(_inside(shape, shape.kind if is_structure(shape) else chosen_member(shape.kind))))


def sliced(ledger: Ledger, case: Case, bounds: list[Value], node: Node) -> Value:
    shape = case.shape
    if is_absent(shape):
        return ()
    ends = [constant(bound) for bound in bounds]
    is_fixed = all(type(end) is int or bound == NONE for end, bound in zip(ends, bounds, strict=True)) and ends[2] != 0
    if type(shape) is List and shape.exact and is_fixed:
        return of(List(shape.parts[slice(*ends)], True))
    if is_list(shape) or (type(shape) is Field and not may_be_text(ledger, case)):
        return _sliced_list(ledger, case, bounds, node)
    return folded(ledger, "slice[]", (of(shape), *bounds), node) or cut(ledger, case, join(*bounds), node)


def _sliced_list(ledger: Ledger, case: Case, bounds: list[Value], node: Node) -> Value:
    shape, causes = case.shape, causes_in(*bounds)
    ends = join(*bounds)
    numbers = [end.shape.value for end in ends if is_constant_integer(end.shape)]
    if others := tuple([end for end in ends if type(end.shape) not in (Const, Count)]):
        causes |= ledger.read(node, others)
    offsets = [abs(end.shape.offset) for end in ends if type(end.shape) is Count]
    skipped = getattr(shape, "skipped", 0) + max([*map(abs, numbers), *offsets], default=0)
    if skipped > counts.NEAR and not getattr(shape, "split_by", None):
        causes |= counts.counted(ledger, node, counts.length_of(shape), limits=[skipped])
    if type(shape) is Field:
        return of(shape._replace(place=object(), skipped=min(skipped, counts.NEAR)), causes)
    if shape.split_by and any(bound != NONE for bound in bounds[:2]):
        shape.split_by.edit = Edit.CUTS
    return of(List([join(*shape.parts)], False, shape.of, shape.split_by), causes)


def cut(ledger: Ledger, case: Case, bounds: Value, node: Node) -> Value:
    """A piece of a text. If it is only tested, then the test is the cause, and the cut is not."""
    if type(case.shape) not in (Field, Text):
        return of(Text([of(case.shape)], repeats=True), ledger.read(node, bounds))
    lengths = {abs(end.shape.value) for end in bounds if is_constant_integer(end.shape)}
    for test in sorted(ledger.control, key=lambda cause: cause.node.lineno):
        has_found = (test, True) in ledger.known and not any(field.kind in NAMES for field in test.fields)
        if has_found and any(type(word) is str and len(word) in lengths for word in test.words):
            return edited(ledger, of(case.shape), test, Edit.REPLACES)  # It takes off the word that the test found.
    cause = ledger.reading(node, (case,), bounds)
    causes = causes_in(bounds) | (causes_of(cause) if type(case.shape) is Text else NOTHING)
    return under(edited(ledger, of(case.shape), cause, Edit.CUTS), NOTHING, causes)
