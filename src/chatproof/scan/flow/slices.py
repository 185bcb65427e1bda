"""Slices, which shorten a list or cut a text."""

from collections.abc import Iterable
from typing import Any

from jinja2.nodes import Call, Filter, Name, Node, Slice

from chatproof.scan.flow import counts
from chatproof.scan.flow.access import cut, is_mapping, items_of
from chatproof.scan.flow.constants import folded
from chatproof.scan.flow.counts import NEAR
from chatproof.scan.flow.decisions import may_be_text
from chatproof.scan.flow.ledger import Ledger
from chatproof.scan.flow.paths import STRUCTURE, Kind
from chatproof.scan.flow.text import edited, has_own_letters
from chatproof.scan.flow.values import (
    BLANK,
    MISSING,
    NONE,
    NOTHING,
    Case,
    Cause,
    Const,
    Count,
    Field,
    List,
    Reads,
    Size,
    Text,
    Value,
    anonymous,
    causes_in,
    constant,
    is_absent,
    is_constant_integer,
    is_option,
    join,
    of,
    under,
)


def sliced(ledger: Ledger, case: Case, bounds: list[Value], node: Node) -> Value:
    shape = case.shape
    if is_absent(shape):
        return join(BLANK, MISSING)  # This raises, unless Jinja works it out while it compiles.
    if type(shape) is List and not _can_be_sliced(shape, bounds):
        return join(_sliced_list(ledger, case, bounds, node), MISSING)  # So does this.
    if type(shape) is List and shape.exact and all(len(b) == 1 and type(b[0].shape) is Const for b in bounds):
        start, stop, step = (bound[0].shape.value for bound in bounds)
        if step is None or (step == -1 and start is stop is None):
            return of(List(shape.parts[start:stop:step], True, shape.form), causes_in(*bounds))
    if is_option(shape) and all(type(s) is Const or is_option(s) for bound in bounds for s, _, _ in bound):
        return under(counts.computed_option(ledger, node), NOTHING, causes_in(*bounds))
    if type(shape) is List or (type(shape) is Field and not may_be_text(ledger, case)):
        return _sliced_list(ledger, case, bounds, node)
    if _trims_brackets(shape, bounds):
        return of(shape._replace(place=None, skipped=1))
    if type(shape) in (Field, Text) and (test := _affix_removed(ledger, case, bounds, node)):
        return under(edited(ledger, of(shape), test, node), NOTHING, causes_in(*bounds) | {test})
    return folded(ledger, "slice[]", (of(shape), *bounds), node) or cut(ledger, case, bounds, "slices", node)


def _can_be_sliced(shape: List, bounds: list[Value]) -> bool:
    return shape.form in ("list", "view") and all(
        type(end) is Count or is_constant_integer(end) or of(end) == NONE for bound in bounds for end, _, _ in bound
    )


def _sliced_list(ledger: Ledger, case: Case, bounds: list[Value], node: Node) -> Value:
    shape, size = case.shape, counts.length_of(case.shape)
    causes, skipped = causes_in(*bounds), shape.skipped
    if bounds[2] != NONE and bounds[:2] != [NONE, NONE]:
        causes |= ledger.cause(Reads.ENGINE, node, "slices")  # llama.cpp takes other items when it steps backwards.
    for side, bound in enumerate(bounds):
        taken = 0
        for end in bound:
            if (type(end.shape) is Const and is_absent(end.shape)) or (
                side == 2 and constant(of(end.shape)) in (1, -1)
            ):
                continue
            if side < 2 and is_constant_integer(end.shape) and abs(end.shape.value) <= NEAR:
                taken = max(taken, abs(end.shape.value))
            elif side < 2 and type(end.shape) is Count:
                causes |= counts.as_position(ledger, end.shape, size, node, "slices") or NOTHING
                taken = max(taken, abs(end.shape.offset) + end.shape.skipped - shape.skipped, 1)
            elif type(end.shape) is Const:
                causes |= counts.counted(ledger, node, "slices", size, limits=[end.shape.value])
            else:
                causes |= ledger.read(node, "slices", (end,))
        skipped += taken
    # Copying a list forgets what was taken off it, so only the request's own lists may be shortened.
    if skipped > NEAR or (size.of is None and skipped > 0 and not getattr(shape, "exact", False)):
        skipped, causes = min(skipped, NEAR), causes | counts.counted(ledger, node, "slices", size)
    starts, stops = ([end.shape.value for end in bound if is_constant_integer(end.shape)] for bound in bounds[:2])
    if any(start < 0 for start in starts) or any(stop >= 0 for stop in stops):
        # `messages[:1]` has one item however long the conversation is, so its length is not the list's.
        return of(List([items_of(ledger, case, node)], skipped=max(skipped, counts.UNCOUNTED)), causes)
    if type(shape) is Field:
        return of(shape._replace(place=object(), skipped=skipped), causes)
    if shape.exact and any(type(end.shape) is Count for bound in bounds for end in bound):
        causes |= counts.counted(ledger, node, "slices", size)
    return of(List([join(*shape.parts)], False, shape.form, shape.of, max(skipped, counts.UNCOUNTED)), causes)


def _trims_brackets(shape: Any, bounds: list[Value]) -> bool:
    """`(call | tojson)[:-1]` removes a brace that the serializer wrote, and no text of the request."""
    if type(shape) is not Field or not is_mapping(shape) or shape.kind is Kind.ARGUMENTS or shape.skipped:
        return False
    ends = [[case.shape.value if type(case.shape) is Const and not case.causes else "" for case in b] for b in bounds]
    return ends in ([[None], [-1], [None]], [[1], [None], [None]], [[1], [-1], [None]])


def _affix_removed(ledger: Ledger, text: Case, bounds: list[Value], node: Node) -> Cause | None:
    """The test that found a prefix or a suffix, if this slice only takes that off."""
    start, stop, step = ({getattr(case.shape, "value", "") for case in bound} for bound in bounds)
    # The test either encloses the slice, or chose its bound, as in `text[prefix | length:]`.
    tests = [cause for cause in ledger.control | causes_in(*bounds) if type(cause) is Cause]
    fields = [anonymous(shape, known) for shape, known, _ in ledger.walk((text,)) if type(shape) is Field]
    tests = [c for c in tests if _sources(fields) <= _sources(c.fields) and (c, False) not in ledger.known]
    if has_own_letters(ledger, (text,)):
        # A test on any other text, or for several affixes, does not say where this slice falls. It could cut a word.
        tests = [cause for cause in tests if text.shape in cause.subjects and _names_one_affix(cause, node)]
    for cause in sorted(tests, key=lambda cause: cause.node.lineno) if step == {None} else ():
        lengths = {0, *(len(word) for word in cause.words if type(word) is str)}
        sizes = [end.shape.cause for end in bounds[0] if type(end.shape) is Size and cause in end.causes]
        measures_a_piece = sizes and all(_sources(size.fields) <= _sources(cause.fields) for size in sizes)
        if cause.operation == "split" and stop == {None} and measures_a_piece:
            return cause
        if cause.operation == "startswith" and stop == {None} and start <= lengths:
            return cause
        if cause.operation == "endswith" and start == {None} and stop <= {-length for length in lengths}:
            return cause
    return None


def _names_one_affix(test: Cause, node: Node) -> bool:
    """Whether the test seeks one word, or seeks the variable that the slice measures."""
    match test.node, getattr(node, "arg", None):
        case Call(args=[Name(name=sought)]), Slice(start=Filter(name="length", node=Name(name=measured))):
            return sought == measured
    return len(test.words - {""}) == 1


def _sources(fields: Iterable[Field]) -> set[tuple[Kind, str]]:
    return {(field.kind, role) for field in fields if field.kind not in STRUCTURE for role in field.roles}
