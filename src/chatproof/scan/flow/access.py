"""Reaching inside a value: attributes, items, lengths and iteration."""

from collections.abc import Hashable
from typing import Any

from jinja2.filters import FILTERS
from jinja2.nodes import Node
from markupsafe import Markup

from chatproof.scan.flow import counts
from chatproof.scan.flow.constants import folded, literal
from chatproof.scan.flow.decisions import caused_by, has_chosen_key, may_be_text, truth
from chatproof.scan.flow.ledger import Ledger, active
from chatproof.scan.flow.paths import (
    ITEM_OF,
    MAPPINGS,
    MEMBERS,
    NAMES,
    SPEECH,
    STRINGS_OR_PARTS,
    STRUCTURE,
    Kind,
    chosen_member,
)
from chatproof.scan.flow.values import (
    BLANK,
    COMPUTED_OPTION,
    MISSING,
    NOTHING,
    Builtin,
    Case,
    Causes,
    Const,
    Count,
    Field,
    List,
    Loop,
    Macro,
    Map,
    Reads,
    Scope,
    Size,
    Step,
    Text,
    Unknown,
    Value,
    causes_in,
    constant,
    each,
    is_absent,
    is_option,
    is_string,
    join,
    of,
    owned,
    under,
)

#: Looking one of these up may find a method, in Python or in llama.cpp, where we would expect undefined.
METHODS = frozenset(FILTERS).union(*map(dir, (Markup, list, dict, int, float, range, {}.keys(), (_ for _ in ()))))
_DICT_METHODS = frozenset(dir(dict))
#: What a role or an option finds if it spells the name of a method. Like an option, it is the caller's choice.
A_METHOD = of(Field(Kind.OPTION))


def _inside(field: Field, kind: Kind, key: Hashable = None) -> Field:
    place = None if key is None or field.place is None else (field.place, key)
    is_method = kind is Kind.OPTION and (isinstance(key, tuple) or key in METHODS)
    return Field(kind, place, field.message, field.roles, is_computed=field.is_computed or is_method)


def place_name(key: str, by_dot: bool) -> Hashable:
    """In Python `schema.items` is a method, so it is not the same value as `schema['items']`."""
    return (key, "method") if by_dot and key in _DICT_METHODS else key


def is_mapping(field: Field) -> bool:
    return field.kind in MAPPINGS or field.kind is Kind.ARGUMENTS


def attribute(ledger: Ledger, case: Case, key: str, node: Node, by_dot: bool = False) -> Value:
    """`case[key]`, or `case.key`, which prefers a method to an entry."""
    shape = case.shape
    if key.startswith("_"):
        is_data = type(shape) not in (Scope, Macro, Loop, Builtin)
        ledger.private[node, key] = ledger.private.get((node, key), True) and is_data
    if type(shape) is Field and not is_string(shape) and shape.kind not in ITEM_OF:
        kind = MEMBERS.get(shape.kind, {}).get(key)
        name = place_name(key, by_dot)
        if kind or shape.kind is Kind.OPTION:
            return of(_inside(shape, kind or Kind.OPTION, name))
        causes = ledger.cause(Reads.KEY, node, "looks for", [ledger.field_of(case)], [key])
        return of(_inside(shape, chosen_member(shape.kind), name), causes)
    if type(shape) is Map and not (by_dot and key in _DICT_METHODS):
        if key in shape.entries:
            return shape.entries[key]
        if shape.base:
            return each(shape.base, lambda base: attribute(ledger, base, key, node))
        if key not in METHODS or not by_dot:
            return MISSING if key not in _DICT_METHODS else ledger.opaque(node, "looks up", (case,))
    elif type(shape) is Loop:
        return _loop_attribute(ledger, shape, key, node)
    elif key not in METHODS and type(shape) is Field and shape.kind in (Kind.TOKEN, Kind.CLOCK) and not shape.is_text:
        return of(Field(Kind.OPTION))  # A caller may pass a mapping under such a name.
    elif is_absent(shape) or (key not in METHODS and type(shape) in (Const, Field, Text, List, Count, Size)):
        return MISSING
    return ledger.opaque(node, "looks up", (case,), *([literal(key, node)] if type(shape) is Unknown else ()))


def _loop_attribute(ledger: Ledger, loop: Loop, key: str, node: Node) -> Value:
    index, length = loop.index, loop.length
    if key in ("previtem", "nextitem"):
        return under(join(MISSING, owned(loop.items, (loop, key))), NOTHING, counts.at_an_end(ledger, node, length))
    if isinstance(index, Const) and isinstance(length, Const):
        at, size = index.value, length.value
        exact = {"index0": at, "index": at + 1, "revindex0": size - at - 1, "revindex": size - at, "length": size}
        if key in (exact := exact | {"first": at == 0, "last": at == size - 1}):
            return literal(exact[key], node)
    elif key in ("first", "last"):
        return caused_by(counts.at_an_end(ledger, node, length)).as_value()
    elif key == "length":
        return of(length)
    elif key in ("index0", "index", "revindex0", "revindex") and isinstance(index, Count):
        return of(Count(index.of, False, int(key[-1] != "0"), index.skipped, (loop, key[0])))
    ledger.gaps[node] = f"loop.{key}"
    return BLANK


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
        return ledger.opaque(node, "loops over", (case,))
    if shape.kind in ITEM_OF:
        return of(_inside(shape, ITEM_OF[shape.kind]))
    if is_mapping(shape) or shape.kind is Kind.PART:
        return of(_inside(shape, Kind.KEY))
    return of(_inside(shape, Kind.PART if shape.kind in STRINGS_OR_PARTS else shape.kind))


def passes_of(ledger: Ledger, value: Value, node: Node) -> list[tuple[Value, Causes]]:
    """Each sort of item that iterating may give, with what decides how many of them there are."""
    items = each(value, lambda case: items_of(ledger, case, node))
    causes = NOTHING.union(*[case.causes for case in value])
    characters = []
    for case in value:
        shape = case.shape
        if type(shape) is Unknown:
            causes |= active([shape.cause]) | shape.causes
        elif type(shape) is Field and may_be_text(ledger, case) and shape.kind is not Kind.OPTION:
            length = ledger.cause(Reads.CHARACTERS, node, "loops over", [ledger.field_of(case)])
            if shape.kind in STRINGS_OR_PARTS or is_string(shape):
                characters.append((of(_inside(shape, Kind.CHARACTER)), case.causes | length))
            else:
                causes |= length
        elif type(shape) is Text and (fields := _only_fields(ledger, case)):
            length = ledger.cause(Reads.CHARACTERS, node, "loops over", fields) | shape.causes
            characters.append((of(Field(Kind.CHARACTER)), case.causes | length))
        elif is_string(shape) and constant(of(shape)) != "":
            read = ledger.opaque(node, "loops over", (case,))
            characters.append((read, read[0].causes))
    merged = [(join(*[c for c, _ in characters]), NOTHING.union(*[c for _, c in characters]))] if characters else []
    return [(items, causes), *merged] if items else merged


def reused(ledger: Ledger, value: Value, node: Node) -> Value:
    """A value that may be used more than once. Each use takes items out of a generator, so one could count with it."""
    for shape, _, _ in value:
        if type(shape) is List and shape.form == "generator":
            rest = of(List([join(*shape.parts)], False, "generator"))
            value = under(join(value, rest), NOTHING, ledger.cause(Reads.COUNT, node, "uses up"))
    return value


def _only_fields(ledger: Ledger, text: Case) -> list[Field]:
    """The request fields in a text that has nothing else in it but whitespace."""
    cases = [case for case in ledger.walk((text,)) if type(case.shape) is not Text]
    fields = [ledger.field_of(case) for case in cases if type(case.shape) is Field and case.shape.kind in SPEECH]
    blanks = [case for case in cases if type(case.shape) is Const and not str(case.shape.value).strip()]
    return fields if len(fields) + len(blanks) == len(cases) else []


def length_for_loop(value: Value) -> Count:
    lengths = [counts.length_of(s) for s, _, _ in value if type(s) is List or (type(s) is Field and not is_string(s))]
    if any(type(shape) in (Map, Unknown) for shape, _, _ in value):
        lengths.append(Count(None, True))
    kinds = {length.of for length in lengths}
    return Count(kinds.pop() if len(kinds) == 1 else None, True, 0, max([n.skipped for n in lengths], default=0))


def length(ledger: Ledger, case: Case, node: Node) -> Value:
    shape = case.shape
    if type(shape) is List and shape.form != "generator":
        return literal(len(shape.parts), node) if shape.exact else of(counts.length_of(shape))
    if type(shape) is Map and not shape.base:
        return literal(len(shape.entries), node)
    if is_option(shape) and not shape.is_text:
        return COMPUTED_OPTION
    if type(shape) is Field and shape.kind in (Kind.OPTION, Kind.ROLE):
        # Testing it is a test on structure. Printing such numbers could spell any other.
        return of(Field(Kind.CHOICE, edit=ledger.latent(Reads.ENGINE, node, "measures")))
    if type(shape) is Field and not may_be_text(ledger, case):
        is_list = shape.kind in ITEM_OF or shape.kind in STRINGS_OR_PARTS
        return of(counts.length_of(shape) if is_list else Count(None, True))
    if shape is BLANK[0].shape:
        return BLANK
    if type(shape) in (Field, Text):
        # A token or a date that only one engine defines has no length in the other.
        is_given = type(shape) is Field and shape.kind in (Kind.TOKEN, Kind.CLOCK)
        doubts = truth(ledger, (case,), node).causes if is_given else active(getattr(shape, "doubts", ()))
        return of(Size(ledger.reading(node, "measures", (case,), reads=Reads.LENGTH)), causes_in((case,)) | doubts)
    return ledger.number(causes_in((case,)), ledger.reading(node, "measures", (case,), reads=Reads.LENGTH))


def item(ledger: Ledger, case: Case, key: Case, holder: Hashable, node: Node) -> Value:
    """`case[key]` for a key that is not a constant string. `holder` names the list, if anything does."""
    shape, index = case.shape, key.shape
    if is_absent(shape) or (type(index) is Const and is_absent(index) and type(shape) is not Unknown):
        return under(MISSING, NOTHING, active([index.cause]) if type(index) is Size else NOTHING)
    if type(shape) is List and shape.exact and type(index) is Const and type(index.value) is int:
        return shape.parts[index.value] if -len(shape.parts) <= index.value < len(shape.parts) else MISSING
    if is_option(shape):
        is_plain = type(index) is Const or (type(index) is Field and index.kind in STRUCTURE)
        found = counts.computed_option(ledger, node) if shape.is_text else of(_inside(shape, Kind.OPTION))
        return under(found, NOTHING, NOTHING if is_plain else ledger.read(node, "looks up", (key,)))
    if type(shape) is Field and type(index) is Field and not is_string(shape) and shape.kind not in ITEM_OF:
        if index.kind in NAMES and not index.edit:
            causes = ledger.cause(Reads.MATCH, node, "looks up", map(ledger.field_of, (case, key)))
            return under(values_of(ledger, case), NOTHING, causes)
    elif (type(shape) is List and not shape.exact) or (type(shape) is Field and not is_string(shape)):
        counted = counts.as_position(ledger, index, counts.length_of(shape), node, "indexes")
        if counted is not None:
            return under(_item_at(ledger, case, index, holder, node), NOTHING, counted)
    if type(shape) is List or (type(shape) is Field and shape.kind in ITEM_OF and not shape.is_text):
        # Whichever item is chosen comes out whole.
        is_given = is_option(index)
        causes = ledger.step(node, Step.ANYWHERE) if is_given else ledger.read(node, "indexes", (key,))
        found = join(owned(items_of(ledger, case, node)), MISSING, A_METHOD if is_given else ())
        return under(found, NOTHING, causes)
    return folded(ledger, "item", (of(shape), of(index)), node) or cut(ledger, case, ((key,),), "indexes", node)


def _item_at(ledger: Ledger, case: Case, index: Any, holder: Hashable, node: Node) -> Value:
    position = index.value if type(index) is Const else index.place and (index.place, index.offset)
    place = None if position is None or holder is None else (holder, position)
    found = owned(items_of(ledger, case, node), place)
    if any(type(each.shape) is Count for each in found):
        found = under(found, NOTHING, ledger.step(node, Step.ANYWHERE))
    if type(case.shape) is List:
        has_items = case.shape.skipped == counts.PIECES and case.shape.form == "list"
        return found if has_items and position in (0, -1) else join(found, MISSING)
    if (case.shape.kind in STRINGS_OR_PARTS or has_chosen_key(case)) and may_be_text(ledger, case):
        # In a string this is one character, which matters only if it is printed or read.
        edit = ledger.reading(node, "indexes", (case,))
        # Whether there is any but the first or the last also tells its length.
        causes = NOTHING if position in (0, -1) else active([edit])
        return join(found, of(_inside(case.shape, Kind.CHARACTER)._replace(edit=edit), causes))
    if may_be_text(ledger, case):
        return under(found, NOTHING, ledger.read(node, "indexes", (case,)))
    return found


def values_of(ledger: Ledger, case: Case) -> Value:
    """The values in a mapping, whatever their keys."""
    shape = case.shape
    if type(shape) is Map:
        return join(*shape.entries.values(), each(shape.base, lambda base: values_of(ledger, base)))
    text = of(_inside(shape, Kind.CONTENT)) if shape.kind in SPEECH else ()
    return join(text, of(_inside(shape, chosen_member(shape.kind))))


def cut(ledger: Ledger, case: Case, bounds: Any, operation: str, node: Node) -> Value:
    shape, past_the_end = case.shape, MISSING if operation == "indexes" else ()
    if type(shape) is Field and shape.kind is Kind.ROLE and all(type(c.shape) is Const for c in join(*bounds)):
        # Testing part of a role is still a test on the role. Printing parts of roles could spell anything.
        part = of(Field(Kind.CHOICE, is_text=True, edit=ledger.latent(Reads.ENGINE, node, operation)))
        return under(join(part, past_the_end), NOTHING, causes_in(*bounds))
    if type(shape) is not Field or shape.kind in STRUCTURE or shape.kind is Kind.CLOCK:
        [result] = ledger.opaque(node, operation, (case,), *bounds)
        return of(Unknown([(case,)], result.shape.cause), result.causes)
    cause = ledger.reading(node, operation, (case,), join(*bounds))
    found = join(of(shape._replace(place=None, edit=cause)), past_the_end)
    return under(found, NOTHING, active([cause]) | causes_in(*bounds))
