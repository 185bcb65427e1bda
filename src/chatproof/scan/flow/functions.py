"""Calls to methods and to Jinja's built-in functions."""

import re

from jinja2 import nodes

from chatproof.scan.flow import access, counts
from chatproof.scan.flow.calls import Call, apply
from chatproof.scan.flow.causes import NOTHING, Reads
from chatproof.scan.flow.constants import literal
from chatproof.scan.flow.ledger import number
from chatproof.scan.flow.operators import number_range
from chatproof.scan.flow.paths import Kind
from chatproof.scan.flow.shapes import Builtin, Case, Const, Count, Field, List, Loop, Map, Scope, Value, causes_in
from chatproof.scan.flow.state import State
from chatproof.scan.flow.text import text_of
from chatproof.scan.flow.values import EMPTY, NONE, each, join, of, under

Keywords = dict[str, Value]
_DIRECTIVE = re.compile("%-?[%a-zA-Z]")
_MUTATORS = frozenset("append extend insert update setdefault pop popitem remove clear sort reverse".split())


def method(
    state: State, subject: Value, target: nodes.Getattr, args: list[Value], keywords: Keywords, node: nodes.Call
) -> Value:
    ledger, name = state.ledger, target.attr
    if name.startswith("_"):
        ledger.private[target, name] = False
    if name == "cycle" and len(subject) == 1 and type(loop := subject[0].shape) is Loop:
        size = loop.length if type(loop.length) is Count else Count(None, True)
        causes = counts.counted(ledger, node, size, limits=[len(args)]) if len(args) > counts.NEAR else NOTHING
        return under(join(*args), NOTHING, causes | subject[0].causes)
    if name in _MUTATORS:
        return _mutate(state, target, subject, [*args, *keywords.values()])
    return apply(Call(ledger, "." + name, subject, args, keywords, node))


def _mutate(state: State, target: nodes.Getattr, subject: Value, args: list[Value]) -> Value:
    """Only llama.cpp changes a list in place. We follow the variable that is named, but not its aliases."""
    items = join(each(subject, lambda case: access.items_of(state.ledger, case, target)), *args)
    match target.node:
        case nodes.Name(name=name):
            scope = state.scope.holder(name)
        case nodes.Getattr(node=nodes.Name(name=holder), attr=name) if type(state.lookup(holder)[0].shape) is Scope:
            scope = state.lookup(holder)[0].shape
        case _:
            state.ledger.gaps[target] = "a list or dictionary that is changed in place"
            return NONE
    state.store(scope, name, of(List([items])))
    state.reads.add((scope, name))
    return join(NONE, items) if "pop" in target.attr else NONE


def builtin(state: State, callee: Case, args: list[Value], keywords: Keywords, node: nodes.Call) -> Value:
    ledger, inputs = state.ledger, [*args, *keywords.values()]
    name = callee.shape.name if type(callee.shape) is Builtin else None
    if name == "raise_exception":
        ledger.refuse(node)
        return EMPTY
    if name == "strftime_now":
        forms = [form for form, _, _ in join(*inputs) if type(form) is Const]
        words = join(*[of(Const(_DIRECTIVE.sub(" ", str(form.value)), form.node)) for form in forms])
        return text_of(ledger, [of(Field(Kind.CLOCK, is_text=True), causes_in(*inputs)), words], repeats=True)
    if name == "range" and 1 <= len(args) <= 3:
        return number_range(ledger, args, node)
    if name == "namespace":
        namespace = state.new_scope(None)
        for key, value in {**(getattr(args[0][0].shape, "entries", {}) if any(args[:1]) else {}), **keywords}.items():
            state.store(namespace, key, value)
        return of(namespace)
    if name == "dict":
        return each(join(*args) or of(Map({}, ())), lambda case: _extended(case, keywords, node))
    if name == "lipsum":
        return number(ledger.cause(Reads.RANDOM, node), causes_in(*inputs))
    spelled = name or getattr(node.node, "name", None)
    ledger.gaps[node] = f"{spelled}()" if spelled else "a call to a computed value"
    return ledger.opaque(node, join(() if name else (callee,), *inputs))


def _extended(case: Case, keywords: Keywords, node: nodes.Call) -> Value:
    old = case.shape if type(case.shape) is Map else Map({}, (), of(case.shape) if type(case.shape) is Field else ())
    keys = join(old.keys, *[literal(key, node) for key in keywords if key not in old.entries])
    return of(Map({**old.entries, **keywords}, keys, old.base))
