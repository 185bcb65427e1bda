"""Building text, and merging the texts that two branches write."""

import re
from collections.abc import Callable, Iterable
from os.path import commonprefix

from jinja2.nodes import Node

from chatproof.scan.flow.decisions import Branch, is_same, select
from chatproof.scan.flow.ledger import Ledger, active
from chatproof.scan.flow.paths import ITEM_OF, MAPPINGS, STRINGS_OR_PARTS, Kind
from chatproof.scan.flow.values import (
    EMPTY,
    NOTHING,
    Builtin,
    Case,
    Cause,
    Causes,
    Const,
    Facts,
    Field,
    List,
    Loop,
    Macro,
    Map,
    Reads,
    Scope,
    Text,
    Unknown,
    Value,
    anonymous,
    each,
    join,
    of,
    under,
)
from chatproof.template.jinja.fold import LONGEST, UNDEFINED

_CONTAINERS = {*ITEM_OF, *MAPPINGS, Kind.ARGUMENTS, Kind.PART}


def _literal(value: Value) -> Const | None:
    if len(value) == 1 and type(shape := value[0].shape) is Const and type(shape.value) is str and not value[0].causes:
        return shape
    return None


def append(ledger: Ledger, parts: list[Value], value: Value) -> None:
    """Prints `value` after `parts`. Neighbouring literals become one, so that words cut in pieces are seen whole."""
    if len(value) == 1:
        shape, known, causes = value[0]
        if type(shape) is Const and not causes and type(shape.value) in (str, int, type(UNDEFINED)):
            return _append_literal(ledger, parts, Const(str(shape.value), shape.node))
        if type(shape) is Text and not causes and not shape.repeats and not shape.doubts:
            ledger.spend(len(shape.parts) >> 2)
            for part in shape.parts:
                append(ledger, parts, part if _literal(part) else under(part, known, NOTHING))
            return None
    return parts.append(value) if value else None


def _append_literal(ledger: Ledger, parts: list[Value], new: Const) -> None:
    if not new.value:
        return
    if parts and (last := _literal(parts[-1])) and last.node and new.node and len(last.value) < LONGEST:
        first_node = last.node[0] if isinstance(last.node, tuple) else last.node
        last_node = new.node[1] if isinstance(new.node, tuple) else new.node
        new = Const(parts.pop()[0].shape.value + new.value, (first_node, last_node))
        ledger.spend(len(new.value) >> 10)
    parts.append(of(new))


def concatenated(ledger: Ledger, values: Iterable[Value], node: Node) -> Value:
    parts: list[Value] = []
    for value in values:
        append(ledger, parts, value)
    return text_of(ledger, parts, node)


def text_of(ledger: Ledger, parts: list[Value], node: Node, repeats: bool = False) -> Value:
    """The string that printing these parts makes."""
    if not parts:
        return EMPTY
    if len(parts) == 1 and not repeats:
        return each(parts[0], lambda case: _printed(ledger, case, node))
    ledger.spend(len(parts) >> 2)
    return of(Text(parts, repeats, _doubts(ledger, parts, node)))


def _printed(ledger: Ledger, case: Case, node: Node) -> Value:
    shape = case.shape
    if type(shape) is Text:
        return of(shape)
    if type(shape) is Const and type(shape.value) in (str, int, type(UNDEFINED)):
        return of(Const(str(shape.value), shape.node))
    if type(shape) is Field and (shape.is_text or shape.kind not in _CONTAINERS):
        return of(Field(*shape[:5], True, *shape[6:]))
    return of(Text([of(shape)], False, _doubts(ledger, [of(shape)], node)))


def _is_container(field: Field, known: Facts) -> bool:
    is_string = (
        field.is_text or field.kind is Kind.PART or ((field.place, "mapping") in known and field.kind in MAPPINGS)
    )
    return field.kind in _CONTAINERS and not is_string


def _doubts(ledger: Ledger, parts: list[Value], node: Node) -> Causes:
    """Engines print none, lists and dictionaries differently, so even whether the text is empty can differ."""
    doubts = NOTHING
    for part in parts:
        for shape, known, _ in part:
            kind = type(shape)
            if kind is Text:
                doubts |= shape.doubts
            elif kind is Unknown:
                doubts |= {shape.cause}
            elif kind in (Scope, Macro, Loop, Builtin):
                ledger.gaps[node] = "a namespace, macro or loop that is printed"
            elif (
                kind in (List, Map)
                or (kind is Const and (shape.value is None or type(shape.value) is float))
                or (kind is Field and _is_container(shape, known | ledger.known))
            ):
                fields = [anonymous(shape, known | ledger.known)] if kind is Field else []
                doubts |= {ledger.latent(Reads.ENGINE, node, "prints", fields)}
    return doubts


def with_fields(ledger: Ledger, value: Value, change: Callable[[Field], Field]) -> Value:
    """`value` with a change to each field that it is, or that is printed in it."""

    def one(case: Case) -> Value:
        shape = case.shape
        if type(shape) is Text and shape.parts:
            ledger.spend(len(shape.parts))
            return of(Text([each(part, one) for part in shape.parts], shape.repeats, shape.doubts))
        return of(change(shape) if type(shape) is Field else shape)

    return each(value, one)


def has_own_letters(ledger: Ledger, value: Value) -> bool:
    """Whether it holds letters that the template can foresee: any but those of what people and tools say."""
    return any(
        (type(shape) is Const and any(map(str.isalpha, str(shape.value))))
        or (type(shape) is Field and shape.kind not in STRINGS_OR_PARTS)
        for shape, _, _ in ledger.walk(value)
    )


def edited(ledger: Ledger, value: Value, edit: Cause, node: Node) -> Value:
    """`value` as text whose request fields have been changed."""
    text = text_of(ledger, [value], node)
    shapes = [case.shape for case in ledger.walk(text)]
    if any(type(shape) in (List, Map) for shape in shapes):
        return of(Unknown([text], edit), active([edit]))
    earlier = frozenset([shape.edit for shape in shapes if type(shape) is Field and shape.edit])

    def change(field: Field) -> Field:
        # What a test shows of a changed role does not hold of the message.
        kind = Kind.CHOICE if field.kind is Kind.ROLE else field.kind
        return field._replace(kind=kind, place=None, is_text=True, edit=edit)

    return under(with_fields(ledger, text, change), NOTHING, earlier)


def merged(ledger: Ledger, test: Branch, first: list[Value], second: list[Value], node: Node) -> list[Value]:
    """What is written by a choice between two texts.

    Only what both texts must start with, or must end with, is free of the test's causes.
    """
    before: list[Value] = []
    after: list[Value] = []
    if first and second and (test.causes or ledger.control):
        before, after = _take_common(test, first, second, 0), _take_common(test, first, second, -1)[::-1]
    if not first and not second:
        return before + after
    return [*before, select(test, _whole(ledger, first, node), _whole(ledger, second, node)), *after]


def _whole(ledger: Ledger, parts: list[Value], node: Node) -> Value:
    return parts[0] if len(parts) == 1 else text_of(ledger, parts, node)


def _is_same_field(first: Value, second: Value) -> bool:
    shapes = {case.shape for case in (*first, *second)}
    return len(shapes) == 1 and type(field := shapes.pop()) is Field and field.place is not None and not field.edit


def _take_common(test: Branch, first: list[Value], second: list[Value], end: int) -> list[Value]:
    """Removes and returns what the two lists share at one end."""
    common = []
    while first and second and (is_same(first[end], second[end]) or _is_same_field(first[end], second[end])):
        a, b = first.pop(end), second.pop(end)
        part = a if _literal(a) and _literal(b) else join(a, b)
        if test.causes and not is_same(a, b):
            # One arm may have trimmed the field, so a test on this text still depends on which arm ran.
            part = of(Text([part], False, test.causes))
        common.append(part)
    if first and second and (x := _literal(first[end])) and (y := _literal(second[end])):
        # Literals are cut only at a line's end or a marker's edge, so that findings quote whole phrases.
        way = -1 if end else 1
        shared = re.match(r"(?s).*[<\n]" if end else r"(?s).*[>\n]", commonprefix([x.value[::way], y.value[::way]]))
        if shared:
            common.append(of(Const(shared[0][::way], x.node)))
            for parts, text in ((first, x), (second, y)):
                rest = text.value[::way][shared.end() :][::way]
                parts.pop(end)
                if rest:
                    parts.insert(len(parts) if end else 0, of(Const(rest, text.node)))
    return common
