"""Calls to methods and to Jinja's built-in functions."""

import re
from functools import partial

from jinja2 import nodes

from chatproof.scan.flow import access, counts
from chatproof.scan.flow.calls import Call, apply
from chatproof.scan.flow.constants import literal
from chatproof.scan.flow.decisions import Branch
from chatproof.scan.flow.expressions import Keywords
from chatproof.scan.flow.macros import Macros
from chatproof.scan.flow.operators import number_range
from chatproof.scan.flow.paths import MAPPINGS, MEMBERS, Kind
from chatproof.scan.flow.text import text_of
from chatproof.scan.flow.values import (
    BLANK,
    EMPTY,
    NONE,
    NOTHING,
    Builtin,
    Case,
    Const,
    Count,
    Field,
    List,
    Loop,
    Macro,
    Map,
    Reads,
    Scope,
    Step,
    Value,
    causes_in,
    constant,
    each,
    is_absent,
    is_option,
    join,
    of,
    under,
)

# Any other letter after `%` may be printed as it stands, and a width can make the result too long on some days only.
_DIRECTIVE = re.compile("%-?[%aAbBcdDeFHIjmMpSTUwWxXyYzZ]")
_MUTATORS = frozenset("append extend insert update setdefault pop popitem remove clear sort reverse".split())


def _is_plain_date_format(shape: object) -> bool:
    return isinstance(shape, Const) and "%" not in _DIRECTIVE.sub("", str(shape.value))


def _raising_where_unset(callee: Value) -> Value:
    """A macro that only some branches define does not exist after the others, and calling it there raises."""
    names = {shape.node.name for shape, _, _ in callee if type(shape) is Macro and type(shape.node) is nodes.Macro}
    raises = Builtin("raise_exception")
    return tuple([c._replace(shape=raises) if is_option(c.shape) and c.shape.place in names else c for c in callee])


class Functions(Macros):
    def call(self, node: nodes.Call, caller: Value | None = None) -> Value:
        target = node.node
        if isinstance(target, nodes.Getattr | nodes.Getitem):
            return self._method(target, node)
        callee = _raising_where_unset(self.value(target))
        args, keywords = self.arguments(node)
        if "caller" in keywords:
            self.ledger.gaps[node] = "a caller that is passed by name"
        if caller:
            keywords["caller"] = caller
        if len(callee) == 1 and not callee[0].causes:
            return self._function(callee[0], args, keywords, node)
        choice = Branch(NOTHING, NOTHING, causes_in(callee))
        return each(
            callee, lambda case: self._in_branch(choice, node, partial(self._function, case, args, keywords, node))
        )

    def _method(self, target: nodes.Getattr | nodes.Getitem, node: nodes.Call) -> Value:
        ledger, subject = self.ledger, self.value(target.node)
        name = target.attr if isinstance(target, nodes.Getattr) else constant(self.value(target.arg))
        args, keywords = self.arguments(node)
        if type(name) is not str:
            ledger.gaps[node] = "a call to a computed value"
            return ledger.opaque(node, "calls", subject, *args, *keywords.values())
        if any(type(shape) is Scope or name in getattr(shape, "entries", ()) for shape, _, _ in subject):
            ledger.gaps[node] = "a call to something that is kept in a dictionary or namespace"
        if name.startswith("_"):
            ledger.private[target, name] = False
        if len(subject) == 1 and type(loop := subject[0].shape) is Loop and name == "cycle" and not keywords:
            size = loop.length if type(loop.length) is Count else Count(None, True)
            causes = counts.counted(ledger, node, "cycles", size, limits=[len(args)]) if len(args) > 2 else NOTHING
            causes = causes or ledger.step(node, Step.PICKS if size.of else Step.ALTERNATES)
            return under(join(*args), NOTHING, causes | subject[0].causes)
        if name in _MUTATORS:
            return self._mutate(target.node, subject, [*args, *keywords.values()], node)
        return apply(Call(ledger, "." + name, subject, args, keywords, node))

    def _mutate(self, holder: nodes.Node, subject: Value, args: list[Value], node: nodes.Call) -> Value:
        """Only llama.cpp changes a list in place. We follow the variable that is named, but not its aliases."""
        self.ledger.gaps[node] = "a list or dictionary that is changed in place"
        items = join(each(subject, lambda case: access.items_of(self.ledger, case, node)), *args)
        scope, name = self.state.scope, getattr(holder, "name", None)
        if type(holder) is nodes.Getattr and type(namespace := self.value(holder.node)[0].shape) is Scope:
            scope, name = namespace, holder.attr
        while name not in scope.slots and scope.parent:
            scope = scope.parent
        if name:
            self.state.assign(scope, name, of(List([items])), node, grows=True)
            self.state.reads.add((scope, name))
        return join(NONE, items) if "pop" in getattr(node.node, "attr", "pop") else NONE

    def _function(self, callee: Case, args: list[Value], keywords: Keywords, node: nodes.Call) -> Value:
        ledger, shape = self.ledger, callee.shape
        if type(shape) is Macro:
            return self.call_macro(shape, args, keywords, node)
        name, inputs = shape.name if type(shape) is Builtin else None, [*args, *keywords.values()]
        if name == "raise_exception":
            ledger.refuse(node)
            return EMPTY
        if name == "strftime_now" and len(inputs) == 1 and all(_is_plain_date_format(c.shape) for c in inputs[0]):
            words = each(inputs[0], lambda c: of(Const(_DIRECTIVE.sub(" ", str(c.shape.value)), c.shape.node)))
            return text_of(ledger, [of(Field(Kind.CLOCK, is_text=True), causes_in(*inputs)), words], node, repeats=True)
        if name == "strftime_now":
            return ledger.opaque(node, "formats the date", of(Field(Kind.CLOCK)), *inputs)
        if name == "range" and 1 <= len(args) <= 3 and not keywords:
            return number_range(ledger, args, node)
        if name in ("namespace", "dict") and len(args) <= 1:
            return self._record(name, args[0] if args else of(Map({}, ())), keywords, node)
        if name == "lipsum":
            [chance] = ledger.cause(Reads.RANDOM, node, "lipsum")
            return ledger.number(causes_in(*inputs), chance)
        # Engines add functions of their own, so a name that we do not know may well be one.
        spelled = name or getattr(node.node, "name", None)
        ledger.gaps[node] = f"{spelled}()" if spelled else "a call to a computed value"
        return ledger.opaque(node, "calls", () if name else (callee,), *inputs)

    def _record(self, name: str, source: Value, keywords: Keywords, node: nodes.Call) -> Value:
        keywords = {key: self.kept(value, node, True) for key, value in keywords.items()}
        if name == "namespace":
            if len(source) != 1 or type(source[0].shape) is not Map or source[0].shape.base or source[0].causes:
                self.ledger.gaps[node] = "a namespace that is built from a computed value"
                return BLANK
            namespace = self.state.new_scope(None, node)
            for key, value in {**source[0].shape.entries, **keywords}.items():
                self.state.store(namespace, key, value)
            return of(namespace)

        def extended(case: Case) -> Value:
            old = case.shape if type(case.shape) is Map else Map({}, (), of(case.shape))
            if is_absent(case.shape):
                old = Map({}, ())
            elif type(case.shape) is not Map and getattr(case.shape, "kind", None) not in (*MAPPINGS, Kind.PART):
                return self.ledger.opaque(node, "dict", (case,), *keywords.values())
            keys = join(old.keys, *[literal(key, node) for key in keywords if key not in old.entries])
            # Whether one of the keys was there already shows in the size and the order.
            bases = [base for base in old.base if type(base.shape) is Field]
            chosen = [key for base in bases for key in keywords if key not in MEMBERS.get(base.shape.kind, ())]
            fields = map(self.ledger.field_of, bases)
            causes = self.ledger.cause(Reads.KEY, node, "looks for", fields, chosen) if chosen else NOTHING
            return of(Map({**old.entries, **keywords}, under(keys, NOTHING, causes), old.base))

        return each(source, extended)
