"""Building text, and merging the texts that two branches write."""

import re
from collections.abc import Iterable
from os.path import commonprefix

from chatproof.scan.flow.causes import NOTHING, Cause, Edit, causes_of
from chatproof.scan.flow.decisions import Branch, is_same, select
from chatproof.scan.flow.ledger import Ledger
from chatproof.scan.flow.paths import STRUCTURE, Kind
from chatproof.scan.flow.shapes import Case, Const, Field, Text, Value
from chatproof.scan.flow.values import EMPTY, each, join, of, under
from chatproof.template.jinja.fold import LONGEST, UNDEFINED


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
        if type(shape) is Text and not causes and not shape.repeats:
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


def concatenated(ledger: Ledger, values: Iterable[Value]) -> Value:
    parts: list[Value] = []
    for value in values:
        append(ledger, parts, value)
    return text_of(ledger, parts)


def text_of(ledger: Ledger, parts: list[Value], repeats: bool = False) -> Value:
    """The string that printing these parts makes."""
    if not parts:
        return EMPTY
    if len(parts) == 1 and not repeats:
        return each(parts[0], _printed)
    ledger.spend(len(parts) >> 2)
    return of(Text(parts, repeats))


def _printed(case: Case) -> Value:
    shape = case.shape
    if type(shape) is Const and type(shape.value) in (str, int, type(UNDEFINED)):
        return of(Const(str(shape.value), shape.node))
    if type(shape) is Field:
        return of(Field(*shape[:5], True, shape.edit))
    return of(shape if type(shape) is Text else Text([of(shape)]))


def edited(ledger: Ledger, value: Value, cause: Cause, edit: Edit) -> Value:
    """`value` as text whose request fields have been changed."""
    cause.edit = cause.edit or edit

    def one(case: Case) -> Value:
        shape = case.shape
        if type(shape) is Text:
            ledger.spend(len(shape.parts))
            return of(Text([each(part, one) for part in shape.parts], shape.repeats))
        if type(shape) is not Field:
            return of(shape)
        # What a test shows of a changed role does not hold of the message.
        kind = Kind.CHOICE if shape.kind is Kind.ROLE else shape.kind
        changed = shape._replace(kind=kind, place=None, is_text=True, edit=None if kind in STRUCTURE else cause)
        return of(changed, causes_of(shape.edit) if shape.edit else NOTHING)

    return each(text_of(ledger, [value]), one)


def merged(ledger: Ledger, test: Branch, first: list[Value], second: list[Value]) -> list[Value]:
    """What is written by a choice between two texts.

    Only what both texts must start with, or must end with, is free of the test's causes.
    """
    before: list[Value] = []
    after: list[Value] = []
    if first and second and (test.causes or ledger.control):
        before, after = _take_common(first, second, 0), _take_common(first, second, -1)[::-1]
    if not first and not second:
        return before + after
    arms = [parts[0] if len(parts) == 1 else text_of(ledger, parts) for parts in (first, second)]
    return [*before, select(test, *arms), *after]


def chosen(ledger: Ledger, test: Branch, first: Value, second: Value) -> Value:
    """A variable after a branch. If one arm only added to its text, the test decides only what was added."""
    if not test.causes or not any(type(case.shape) is Text for case in (*first, *second)):
        return select(test, first, second)
    arms: tuple[list[Value], list[Value]] = [], []
    for parts, value in zip(arms, (first, second), strict=True):
        append(ledger, parts, value)
    parts = merged(ledger, test, *arms)
    return text_of(ledger, parts) if len(parts) > 1 else select(test, first, second)


def _is_same_field(first: Value, second: Value) -> bool:
    shapes = {case.shape for case in (*first, *second)}
    return len(shapes) == 1 and type(field := shapes.pop()) is Field and field.place is not None and not field.edit


def _take_common(first: list[Value], second: list[Value], end: int) -> list[Value]:
    """Removes and returns what the two lists share at one end."""
    common = []
    while first and second and (is_same(first[end], second[end]) or _is_same_field(first[end], second[end])):
        a, b = first.pop(end), second.pop(end)
        common.append(a if _literal(a) else join(a, b))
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
