"""Models of the filters and methods that work on lists and mappings, and of Jinja's tests."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from jinja2.nodes import Node
from jinja2.tests import TESTS

from chatproof.scan.flow import access, counts
from chatproof.scan.flow.calls import Call, apply, models
from chatproof.scan.flow.comparisons import compare
from chatproof.scan.flow.constants import folded, literal
from chatproof.scan.flow.decisions import TYPE_TESTS, Branch, any_of, caused_by, select, truth, type_test
from chatproof.scan.flow.ledger import Ledger
from chatproof.scan.flow.operators import binary, is_list
from chatproof.scan.flow.paths import NAMES, SPEECH, STRUCTURE, Kind
from chatproof.scan.flow.text import concatenated, text_of
from chatproof.scan.flow.values import (
    EMPTY,
    MISSING,
    NONE,
    NOTHING,
    Case,
    Causes,
    Const,
    Count,
    Field,
    List,
    Map,
    Reads,
    Text,
    Value,
    anonymous,
    causes_in,
    constant,
    each,
    is_absent,
    is_string,
    join,
    of,
    owned,
    under,
)
from chatproof.template.jinja.fold import UNDEFINED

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
    return caused_by(ledger.read(node, f"is {name}", subject, join(*args)))


def subscript(ledger: Ledger, subject: Value, key: Value, node: Node) -> Value:
    """`subject[key]`."""

    def one(case: Case, index: Case) -> Value:
        if type(index.shape) is Const and type(index.shape.value) is str:
            return access.attribute(ledger, case, index.shape.value, node)
        if type(case.shape) is Map:
            return _entry(ledger, case, index, node)
        if type(case.shape) is List and case.shape.form in ("generator", "entries"):
            # Python cannot index these, and llama.cpp can.
            engine = caused_by(ledger.cause(Reads.ENGINE, node, "indexes"))
            return select(engine, access.item(ledger, case, index, None, node), MISSING)
        is_one_field = len(subject) == 1 and type(case.shape) is Field
        holder = case.shape.place if is_one_field else getattr(subject, "token", None)
        return access.item(ledger, case, index, holder, node)

    ledger.spend(len(subject) * len(key))
    return each(subject, lambda case: each(key, lambda index: one(case, index)))


def _entry(ledger: Ledger, dictionary: Case, key: Case, node: Node) -> Value:
    """A dictionary compares the key with each of its own. If none is equal, the key may still name a method."""
    kind = getattr(key.shape, "kind", None)
    if type(key.shape) is not Text and kind not in SPEECH:
        found = compare(ledger, "in", (key,), (dictionary,), node)
        if found.causes or type(key.shape) in (Const, Count) or (kind in STRUCTURE and dictionary.shape.keys):
            otherwise = MISSING if type(key.shape) in (Const, Count) else join(MISSING, access.A_METHOD)
            return select(found, access.values_of(ledger, dictionary), otherwise)
    return ledger.opaque(node, "looks up", (dictionary,), (key,))


def _follow(call: Call, items: Value, path: Value | None) -> Value:
    """The `attribute` argument of a filter, which is a dotted path of names and positions."""
    if path is None:
        return items
    if type(steps := constant(path)) not in (str, int) or re.search(r"^-|,|\d{9}", str(steps)):
        call.ledger.gaps[call.node] = "an attribute that is not a plain path"
        return call.opaque(items)
    for step in str(steps).split("."):
        key = literal(int(step) if step.isdecimal() else step, call.node)
        items = subscript(call.ledger, items, key, call.node)
    return items


def _itemwise(call: Call, case: Case, operation: Callable[[Value], tuple[Value, Causes]]) -> tuple[Value, Causes]:
    """Runs an operation on the subject's items. Returns the new items, and what decides their number and order."""
    ledger, results, causes = call.ledger, [], NOTHING
    for items, how_many in access.passes_of(ledger, (case,), call.node):
        result, more = operation(owned(items))
        if result:
            results.append(tuple([_forgetting(ledger, each) for each in result]))
            causes |= how_many | more
    return join(*results), causes


def _forgetting(ledger: Ledger, case: Case) -> Case:
    """One item stood for them all, so nothing that was learnt about it in particular may be kept."""
    shape = case.shape
    if type(shape) is Field:
        shape = anonymous(shape, case.known | ledger.known)
    elif type(shape) is Count:
        shape = shape._replace(place=None)
    return Case(shape, NOTHING, case.causes)


def _listed(case: Case, items: Value, causes: Causes, form: Any = "list", keeps_length: bool = True) -> Value:
    length = access.length_for_loop((case,))
    return of(
        List([items], False, form, length.of if keeps_length else None, max(length.skipped, counts.UNCOUNTED)), causes
    )


@models("default d", "default_value boolean", whole=True)
def _default(call: Call, fallback: Value | None, boolean: Value | None) -> Value:
    ledger, node = call.ledger, call.node

    def one(case: Case) -> Value:
        value = of(case.shape)
        is_kept = type_test(ledger, "defined", (case,), node)
        if boolean is not None and constant(boolean) is not False:
            is_kept = truth(ledger, (case,), node)
            if constant(boolean) is not True:
                is_kept = Branch(NOTHING, NOTHING, is_kept.causes | truth(ledger, boolean, node).causes)
        elif value == NONE:
            # llama.cpp replaces none as well.
            is_kept = caused_by(ledger.cause(Reads.SCOPE, node, "default"))
        return select(is_kept, value, fallback or EMPTY)

    return each(call.subject, one)


@models(".get", "key default", whole=True)
def _get(call: Call, key: Value | None, default: Value | None) -> Value:
    def one(case: Case) -> Value:
        if of(case.shape) == MISSING:
            entries = [part for each in call.subject if type(each.shape) is Map for part in each.shape.entries.values()]
            is_stored = any(of(stored.shape) == MISSING for stored in join(*entries))
            return join(default or NONE, MISSING if is_stored else ())
        may_be_absent = type(case.shape) is not Const and default is not None
        return join(of(case.shape), default or ()) if may_be_absent else of(case.shape)

    return each(subscript(call.ledger, call.subject, key or MISSING, call.node), one)


@models("first last", whole=True)
def _end(call: Call) -> Value:
    def one(case: Case) -> Value:
        if type(case.shape) is Map or (type(case.shape) is Field and access.is_mapping(case.shape)):
            return call.opaque((case,))
        if type(shape := case.shape) is List and shape.form != "list":
            case = case._replace(shape=List(shape.parts, shape.exact, "view", shape.of, shape.skipped))
        return subscript(call.ledger, (case,), literal(0 if call.name == "first" else -1, call.node), call.node)

    return each(call.subject, one)


@models("list reverse .copy", whole=True)
def _list(call: Call) -> Value:
    def one(case: Case) -> Value:
        shape, form = case.shape, "generator" if call.name == "reverse" else "list"
        if call.name == ".copy":
            return of(shape)
        if call.name == "reverse" and not (is_list(shape) or is_absent(shape)):
            return folded(call.ledger, "reverse", (of(shape),), call.node) or call.opaque((case,))
        if type(shape) is List and shape.exact:
            return of(List(shape.parts[:: -1 if call.name == "reverse" else 1], True, form))  # type: ignore[arg-type]
        return _listed(case, *_itemwise(call, case, lambda items: (items, NOTHING)), form)

    return each(call.subject, one)


@models("join", "d attribute")
def _join(call: Call, case: Case, separator: Value | None, path: Value | None = None) -> Value:
    ledger, shape = call.ledger, case.shape
    # Any other separator may be marked as safe, and would then escape the items.
    if type(shape) is List and shape.exact and all(type(each.shape) is Const for each in separator or ()):
        parts = [part for item in shape.parts for part in (separator or EMPTY, _follow(call, item, path))]
        return concatenated(ledger, parts[1:], call.node)
    items, causes = _itemwise(call, case, lambda items: (_follow(call, items, path), NOTHING))
    return under(text_of(ledger, [items, separator or EMPTY], call.node, repeats=True), NOTHING, causes)


@models(".join", "items", whole=True)
def _join_method(call: Call, items: Value | None) -> Value:
    return each(items or MISSING, lambda case: _join(call, case, call.subject))


def _named(call: Call, name: Value) -> str:
    if type(text := constant(name)) is not str:
        call.ledger.gaps[call.node] = "a filter or test whose name is computed"
    return str(text)


def _for_each_item(call: Call) -> Call:
    """The call's arguments are used again for every item."""
    reused = partial(access.reused, call.ledger, node=call.node)
    keywords = {name: reused(value) for name, value in call.keywords.items()}
    return replace(call, args=list(map(reused, call.args)), keywords=keywords)


@models("map", None)
def _map(call: Call, case: Case) -> Value:
    call = _for_each_item(call)

    def operation(items: Value) -> tuple[Value, Causes]:
        if call.args:
            inner = Call(call.ledger, _named(call, call.args[0]), items, call.args[1:], call.keywords, call.node)
            return access.reused(call.ledger, apply(inner), call.node), NOTHING
        if not call.keywords.keys() <= {"attribute", "default"}:
            return call.opaque(items), NOTHING
        found = _follow(call, items, call.keywords.get("attribute"))
        if default := call.keywords.get("default"):
            # Jinja ignores a default of none, and applies any other at each step of a path.
            if "." in str(constant(call.keywords.get("attribute", ()))) or constant(default) is None:
                return call.opaque(items), NOTHING
            found = select(type_test(call.ledger, "defined", found, call.node), found, default)
        return found, NOTHING

    if type(case.shape) is List and case.shape.exact:
        return of(List([operation(item)[0] for item in case.shape.parts], True, "generator"))
    return _listed(case, *_itemwise(call, case, operation), "generator")


@models("select reject selectattr rejectattr", None)
def _select(call: Call, case: Case) -> Value:
    ledger, call = call.ledger, _for_each_item(call)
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

    return _listed(case, *_itemwise(call, case, operation), "generator", keeps_length=False)


def _ordering(call: Call, keys: Value) -> Causes:
    """Sorting compares items with one another. That is harmless only if they are all names, or all positions."""
    ledger = call.ledger
    keys = tuple([case for case in keys if constant((case,)) not in ("", UNDEFINED)])
    shapes = [case.shape for case in keys]
    if all(type(s) is Field and s.kind in NAMES and not s.edit for s in shapes):
        return ledger.cause(Reads.MATCH, call.node, call.operation, map(ledger.field_of, keys)) | causes_in(keys)
    if {getattr(shape, "kind", type(shape)) for shape in shapes} - {Const} in ({Kind.ROLE}, {Kind.CHOICE}):
        return causes_in(keys)
    if all(type(shape) is Count for shape in shapes):
        return counts.counted(ledger, call.node, call.operation, *shapes) | causes_in(keys)
    words = tuple([case for case in keys if type(case.shape) is Const])
    return ledger.read(call.node, call.operation, keys, words)


@models("sort", "reverse case_sensitive attribute")
@models("unique min max", "case_sensitive attribute")
def _order(call: Call, case: Case, *options: Value | None) -> Value:
    *flags, path = options

    def operation(items: Value) -> tuple[Value, Causes]:
        tests = [truth(call.ledger, flag, call.node) for flag in flags if flag]
        return items, _ordering(call, _follow(call, items, path)) | any_of(tests).causes

    items, causes = _itemwise(call, case, operation)
    if call.name in ("min", "max"):
        return under(join(owned(items), MISSING), NOTHING, causes)
    return _listed(case, items, causes, "list" if call.name == "sort" else "generator", call.name == "sort")


@models("items dictsort .items .keys .values", whole=True)
def _pairs(call: Call) -> Value:
    """The order of a mapping's own keys is taken as given, even when `dictsort` sorts them."""
    ledger = call.ledger
    form: Any = {"items": "generator", "dictsort": "list"}.get(call.name, "entries")

    def item(key: Value, value: Value) -> Value:
        return {".keys": key, ".values": value}.get(call.name) or of(List([key, value], True, "view"))

    def one(case: Case) -> Value:
        shape = case.shape
        if type(shape) is Map and not shape.base and call.name != "dictsort":
            return of(List([item((k,), shape.entries[k.shape.value]) for k in shape.keys], True, form))
        if type(shape) is Map and not shape.base:
            keys = shape.keys
        elif type(shape) is Field and not is_string(shape):
            keys = of(Field(shape.kind if shape.kind in STRUCTURE else Kind.KEY, None, shape.message, shape.roles))
        else:
            return of(List([()], False, form)) if type(shape) is Const or is_string(shape) else call.opaque((case,))
        return of(List([item(keys, access.values_of(ledger, case))], False, form))

    return each(call.subject, one)


@models("random", whole=True)
def _random(call: Call) -> Value:
    chance = Branch(NOTHING, NOTHING, call.ledger.cause(Reads.RANDOM, call.node, "random"))
    passes = access.passes_of(call.ledger, call.subject, call.node)
    return select(chance, join(*[under(items, NOTHING, causes) for items, causes in passes]), MISSING)
