"""Models of the filters and methods that work on lists and mappings, and of Jinja's tests."""

from collections.abc import Callable

from jinja2.nodes import Node
from jinja2.tests import TESTS

from chatproof.scan.flow import access
from chatproof.scan.flow.calls import Call, apply, models
from chatproof.scan.flow.causes import NOTHING, Causes, Reads, causes_of
from chatproof.scan.flow.comparisons import compare
from chatproof.scan.flow.constants import literal
from chatproof.scan.flow.decisions import TYPE_TESTS, Branch, caused_by, select, truth, type_test
from chatproof.scan.flow.ledger import Ledger
from chatproof.scan.flow.operators import binary
from chatproof.scan.flow.paths import Kind
from chatproof.scan.flow.predicates import is_list, is_string, is_structure
from chatproof.scan.flow.shapes import Case, Const, Count, Field, List, Map, Value, causes_in
from chatproof.scan.flow.text import concatenated, text_of
from chatproof.scan.flow.values import (
    EMPTY,
    MISSING,
    NONE,
    constant,
    each,
    generalised,
    join,
    new_place,
    of,
    owned,
    under,
)

_COMPARISONS = {
    name: operation
    for operation, names in {
        "eq": "eq equalto ==", "ne": "ne !=", "in": "in",
        "lt": "lt lessthan <", "gt": "gt greaterthan >", "lteq": "le <=", "gteq": "ge >=",
    }.items()
    for name in names.split()
}  # fmt: skip


def apply_test(ledger: Ledger, name: str, subject: Value, args: list[Value], node: Node) -> Branch:
    if name in TYPE_TESTS and not args:
        return type_test(ledger, name, subject, node)
    if name in _COMPARISONS and len(args) == 1:
        return compare(ledger, _COMPARISONS[name], subject, args[0], node)
    if name == "sameas" and len(args) == 1 and type(constant(args[0])) is bool:
        return type_test(ledger, str(constant(args[0])).lower(), subject, node)
    if (name in ("odd", "even") and not args) or (name == "divisibleby" and list(map(constant, args)) == [2]):
        remainder = binary(ledger, "%", subject, literal(2, node), node)
        return compare(ledger, "eq", remainder, literal(int(name == "odd"), node), node)
    if name not in TESTS:
        ledger.gaps[node] = f"the test {name!r}"
    return caused_by(ledger.read(node, subject, join(*args)))


def subscript(ledger: Ledger, subject: Value, key: Value, node: Node) -> Value:
    """`subject[key]`."""

    def one(case: Case, index: Case) -> Value:
        if type(index.shape) is Const and type(index.shape.value) is str:
            return access.attribute(ledger, case, index.shape.value, node)
        if type(case.shape) is Map:
            # A dictionary compares the key with each of its own.
            return select(compare(ledger, "in", (index,), (case,), node), access.values_of(ledger, case), MISSING)
        is_one_field = len(subject) == 1 and type(case.shape) is Field
        holder = case.shape.place if is_one_field else getattr(subject, "token", None)
        return access.item(ledger, case, index, holder, node)

    ledger.spend(len(subject) * len(key))
    return each(subject, lambda case: each(key, lambda index: one(case, index)))


def _follow(call: Call, items: Value, path: Value | None) -> Value:
    """The `attribute` argument of a filter, which is a dotted path of names and positions."""
    if path is None:
        return items
    if type(steps := constant(path)) not in (str, int):
        return call.opaque(items)
    for step in str(steps).split("."):
        key = literal(int(step) if step.isdecimal() and len(step) < 9 else step, call.node)
        items = subscript(call.ledger, items, key, call.node)
    return items


def _itemwise(call: Call, case: Case, operation: Callable[[Value], tuple[Value, Causes]]) -> tuple[Value, Causes]:
    """Runs an operation on the subject's items. Returns the new items, and what decides their number and order."""
    items, how_many = access.passes_of(call.ledger, (case,), call.node)
    place = new_place()
    result, causes = operation(owned(items, place))
    return join(tuple([_forgetting(call.ledger, each, place) for each in result])), causes | how_many


def _forgetting(ledger: Ledger, case: Case, place: int) -> Case:
    """One item stood for them all, so nothing that was learnt about it in particular may be kept."""
    shape = case.shape
    if type(shape) is Field:
        shape = generalised(shape, case.known | ledger.known, place)
    elif type(shape) is Count:
        shape = shape._replace(place=None)
    return Case(shape, NOTHING, case.causes)


def _listed(case: Case, items: Value, causes: Causes, keeps_length: bool = True) -> Value:
    kind = access.length_for_loop((case,)).of if keeps_length else None
    return of(List([items], False, kind, getattr(case.shape, "split_by", None)), causes)


@models("default d", "default_value boolean", whole=True)
def _default(call: Call, fallback: Value | None, boolean: Value | None) -> Value:
    ledger, node = call.ledger, call.node

    def one(case: Case) -> Value:
        is_kept = truth(ledger, (case,), node) if boolean else type_test(ledger, "defined", (case,), node)
        return select(is_kept, of(case.shape), fallback or EMPTY)

    return each(call.subject, one)


@models(".get", "key default", whole=True)
def _get(call: Call, key: Value | None, default: Value | None) -> Value:
    def one(case: Case) -> Value:
        if of(case.shape) == MISSING:
            return default or NONE
        may_be_absent = type(case.shape) is not Const and default is not None
        return join(of(case.shape), default or ()) if may_be_absent else of(case.shape)

    return each(subscript(call.ledger, call.subject, key or MISSING, call.node), one)


@models("first last", whole=True)
def _end(call: Call) -> Value:
    return subscript(call.ledger, call.subject, literal(0 if call.name == "first" else -1, call.node), call.node)


@models("list reverse .copy")
def _list(call: Call, case: Case) -> Value:
    shape = case.shape
    if call.name == ".copy":
        return of(shape)
    if call.name == "reverse" and not is_list(shape):
        return call.opaque((case,))
    if type(shape) is List and shape.exact:
        return of(List(shape.parts[:: -1 if call.name == "reverse" else 1], True))
    return _listed(case, *_itemwise(call, case, lambda items: (items, NOTHING)))


@models("join", "d attribute")
def _join(call: Call, case: Case, separator: Value | None, path: Value | None = None) -> Value:
    ledger, shape = call.ledger, case.shape
    if type(shape) is List and shape.exact:
        parts = [part for item in shape.parts for part in (separator or EMPTY, _follow(call, item, path))]
        return concatenated(ledger, parts[1:])
    items, causes = _itemwise(call, case, lambda items: (_follow(call, items, path), NOTHING))
    return under(text_of(ledger, [items, separator or EMPTY], repeats=True), NOTHING, causes)


@models(".join", "items", whole=True)
def _join_method(call: Call, items: Value | None) -> Value:
    return each(items or MISSING, lambda case: _join(call, case, call.subject))


def _named(call: Call, name: Value) -> str:
    if type(text := constant(name)) is not str:
        call.ledger.gaps[call.node] = "a filter or test whose name is computed"
    return str(text)


@models("map", None)
def _map(call: Call, case: Case) -> Value:
    def operation(items: Value) -> tuple[Value, Causes]:
        if call.args:
            inner = Call(call.ledger, _named(call, call.args[0]), items, call.args[1:], call.keywords, call.node)
            return apply(inner), NOTHING
        found = _follow(call, items, call.keywords.get("attribute"))
        if default := call.keywords.get("default"):
            found = select(type_test(call.ledger, "defined", found, call.node), found, default)
        return found, NOTHING

    if type(case.shape) is List and case.shape.exact:
        return of(List([operation(item)[0] for item in case.shape.parts], True))
    return _listed(case, *_itemwise(call, case, operation))


@models("select reject selectattr rejectattr", None)
def _select(call: Call, case: Case) -> Value:
    ledger = call.ledger
    if call.keywords or (call.name.endswith("attr") and not call.args):
        return call.opaque((case,))
    path, args = (call.args[0], call.args[1:]) if call.name.endswith("attr") else (None, call.args)

    def operation(items: Value) -> tuple[Value, Causes]:
        tested = _follow(call, items, path)
        if args:
            test = apply_test(ledger, _named(call, args[0]), tested, args[1:], call.node)
        else:
            test = truth(ledger, tested, call.node)
        known = test.no if call.name.startswith("reject") else test.yes
        return ((), NOTHING) if known is None else (under(items, known, NOTHING), test.causes)

    return _listed(case, *_itemwise(call, case, operation), keeps_length=False)


def _ordering(call: Call, keys: Value) -> Causes:
    """Sorting compares items with one another."""
    fields = [call.ledger.field_of(case) for case in keys if type(case.shape) is Field and not is_structure(case.shape)]
    return causes_in(keys) | (causes_of(call.ledger.cause(Reads.MATCH, call.node, fields)) if fields else NOTHING)


@models("sort", "reverse case_sensitive attribute")
@models("unique min max", "case_sensitive attribute")
def _order(call: Call, case: Case, *options: Value | None) -> Value:
    items, causes = _itemwise(call, case, lambda items: (items, _ordering(call, _follow(call, items, options[-1]))))
    if call.name in ("min", "max"):
        return under(join(owned(items), MISSING), NOTHING, causes)
    return _listed(case, items, causes, call.name == "sort")


@models("items dictsort .items .keys .values", whole=True)
def _pairs(call: Call) -> Value:
    """The order of a mapping's own keys is taken as given, even when `dictsort` sorts them."""
    ledger = call.ledger

    def item(key: Value, value: Value) -> Value:
        return {".keys": key, ".values": value}.get(call.name) or of(List([key, value], True))

    def one(case: Case) -> Value:
        shape = case.shape
        if type(shape) is Map and not shape.base:
            return of(List([item((k,), shape.entries[k.shape.value]) for k in shape.keys], True))
        if type(shape) is Map:
            keys = access.items_of(ledger, case, call.node)
        elif type(shape) is Field and not is_string(shape):
            keys = of(Field(shape.kind if is_structure(shape) else Kind.KEY, None, shape.message, shape.roles))
        else:
            return of(List([], True)) if type(shape) is Const or is_string(shape) else call.opaque((case,))
        return of(List([item(keys, access.values_of(ledger, case))]))

    return each(call.subject, one)


@models("random", whole=True)
def _random(call: Call) -> Value:
    items, causes = access.passes_of(call.ledger, call.subject, call.node)
    return under(items, NOTHING, causes | causes_of(call.ledger.cause(Reads.RANDOM, call.node)))
