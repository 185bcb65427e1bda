"""Runs a template's statements. A loop over constants is unrolled, and any other runs until it settles."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from jinja2 import nodes

from chatproof.scan.flow import access
from chatproof.scan.flow.causes import NOTHING, Causes
from chatproof.scan.flow.constants import literal
from chatproof.scan.flow.decisions import ALWAYS, OPTIONAL_LISTS, caused_by, truth
from chatproof.scan.flow.expressions import Expressions
from chatproof.scan.flow.ledger import Ledger
from chatproof.scan.flow.list_filters import subscript
from chatproof.scan.flow.macros import Macros
from chatproof.scan.flow.paths import Kind
from chatproof.scan.flow.shapes import Const, Count, Field, List, Loop, Macro, Map, Scope, Value
from chatproof.scan.flow.state import State
from chatproof.scan.flow.values import FALSE, MISSING, TRUE, constant, join, of, owned
from chatproof.template.spans import walk

_EXHAUSTING_PASSES = 1_000_000
# What a loop over the conversation is taken to cost, so that four of them nested reach the limit.
_TYPICAL_MESSAGES = 32
# Jumps are kept as variables, so that they merge like any other. No template can spell these names.
_SKIPPING, _STOPPED = "skipping the rest of the pass", "loop stopped"


class Statements:
    def __init__(self) -> None:
        self.state = State(Ledger())
        macros = Macros(self.state, lambda node: self.expressions.value(node), self.block)
        self.expressions: Expressions = Expressions(self.state, macros.call)
        self.printed: dict[nodes.Node, Value] = {}
        self._passes = 1
        self._statements: dict[type, Callable[[Any], object]] = {
            nodes.Output: self._output,
            nodes.If: lambda node: self._if([node, *node.elif_], node.else_),
            nodes.For: self._for,
            nodes.Break: self._jump,
            nodes.Continue: self._jump,
            nodes.Assign: self._set,
            nodes.AssignBlock: lambda node: self._assign(node.target, self._captured(node)),
            nodes.FilterBlock: lambda node: self.state.write(self._captured(node)),
            nodes.Macro: lambda node: self.state.store(self.state.scope, node.name, of(Macro(node, self.state.scope))),
            nodes.CallBlock: self._call_block,
            nodes.ExprStmt: lambda node: self.expressions.value(node.node),
            nodes.With: self._with,
        }

    def block(self, body: Sequence[nodes.Node]) -> None:
        jumps = self.state.jumps
        skipping = jumps and jumps.slots[_SKIPPING]
        for index, node in enumerate(body, 1):
            self._statements.get(type(node), self._unmodelled)(node)
            if jumps and (now := jumps.slots[_SKIPPING]) is not skipping:
                self._unless(now, node, partial(self.block, body[index:]))
                return

    def _unless(self, jumped: Value, node: nodes.Node, rest: Callable[[], None]) -> None:
        self.state.branch(truth(self.state.ledger, jumped, node), None, rest)

    def _unmodelled(self, node: nodes.Node) -> None:
        name = {"Scope": "autoescape", "FromImport": "import"}.get(type(node).__name__, type(node).__name__)
        self.state.ledger.gaps[node] = f"the {name.lower()} statement"
        self.block(getattr(node, "body", ()))

    def _output(self, node: nodes.Output) -> None:
        for child in node.nodes:
            self.printed[child] = self.expressions.value(child)
            self.state.write(self.printed[child])

    def _if(self, arms: list[nodes.If], otherwise: list[nodes.Node]) -> None:
        arm, *others = arms
        rest = partial(self._if, others, otherwise) if others else partial(self.block, otherwise) if otherwise else None
        must_hold = not others and _only_raises(otherwise)
        self.state.branch(self.expressions.test(arm.test), partial(self.block, arm.body), rest, must_hold)

    def _set(self, node: nodes.Assign) -> None:
        own = _own_values(node)
        self.expressions.appended_to.update(own)
        self._assign(node.target, self.expressions.value(node.node), grows=bool(own))

    def _assign(self, target: nodes.Node, value: Value, grows: bool = False) -> None:
        state = self.state
        if type(target) is nodes.Name:
            state.store(state.scope, target.name, value)
        elif type(target) is nodes.NSRef:
            namespaces = [shape for shape, _, _ in state.lookup(target.name) if type(shape) is Scope]
            for namespace in namespaces:
                kept = state.read(namespace, target.attr) if len(namespaces) > 1 else ()
                state.store(namespace, target.attr, join(kept, value))
                state.grown.update([(namespace, target.attr)] if grows else ())
        elif type(target) is nodes.Tuple:
            for index, part in enumerate(target.items):
                self._assign(part, subscript(state.ledger, value, literal(index, target), target))

    def _with(self, node: nodes.With) -> None:
        values = list(map(self.expressions.value, node.values))

        def body() -> None:
            for target, value in zip(node.targets, values, strict=True):
                self._assign(target, value)
            self.block(node.body)

        self.state.within(self.state.new_scope(self.state.scope), body)

    def _captured(self, node: nodes.AssignBlock | nodes.FilterBlock) -> Value:
        text = self.state.capture(self.state.new_scope(self.state.scope), partial(self.block, node.body))
        return self.expressions.filter(node.filter, text) if node.filter else text

    def _call_block(self, node: nodes.CallBlock) -> None:
        state = self.state
        if type(node.call.node) is nodes.ExtensionAttribute:  # The body of `{% generation %}`.
            state.store(state.scope, "caller", MISSING)
            self.block(node.body)
        else:
            state.write(self.expressions.call(node.call, of(Macro(node, state.scope))))

    def _jump(self, node: nodes.Node) -> None:
        if jumps := self.state.jumps:
            for name in (_SKIPPING, _STOPPED) if type(node) is nodes.Break else (_SKIPPING,):
                self.state.store(jumps, name, TRUE)

    def _for(self, node: nodes.For) -> None:
        state, iterable = self.state, self.expressions.value(node.iter)
        if node.recursive:
            state.ledger.gaps[node] = "a recursive loop"
        outer = state.jumps, self._passes
        exact, length = _exact_items(iterable), access.length_for_loop(iterable)
        typical = _TYPICAL_MESSAGES if length.of is Kind.MESSAGES else 1
        self._passes *= max(typical, len(exact or ()), _longest_range(node.iter))
        if self._passes >= _EXHAUSTING_PASSES > outer[1]:
            state.ledger.exhausting[node] = "loops a million times or more"
        jumps = state.jumps = state.new_scope(state.scope)
        for name in (_SKIPPING, _STOPPED):
            state.store(jumps, name, FALSE)
        if exact is not None and not node.test and self._passes < _EXHAUSTING_PASSES:
            every, causes = join(*exact), NOTHING
            for index, item in enumerate(exact):
                loop = of(Loop(every, Const(index), Const(len(exact))))
                self._unless(jumps.slots[_STOPPED], node, partial(self._pass, node, item, loop, jumps))
        else:
            causes = self._repeat(node, iterable, length._replace(of=None) if node.test else length, jumps)
        state.jumps, self._passes = outer
        if node.else_:
            state.branch(caused_by(causes), partial(self.block, node.else_), None)

    def _repeat(self, node: nodes.For, iterable: Value, length: Count, jumps: Scope) -> Causes:
        """Returns what decides whether the body runs at all."""
        state, tests = self.state, [ALWAYS]
        items, causes = access.passes_of(state.ledger, iterable, node)
        if any(_is_message(case.shape) for case in items):
            for cause in causes:
                cause.picks_messages = True
        # These decide all that the loop writes. They do not decide what a test on one item finds.
        items = tuple([case._replace(causes=case.causes - causes) for case in items])
        runs: set[tuple[Any, Any]] = {(node, True)}
        if len(iterable) == 1 and (place := getattr(iterable[0].shape, "place", None)) in OPTIONAL_LISTS:
            runs |= {(place, "none"), (place, "undefined")}

        def admit(item: Value, test: nodes.Node) -> None:
            self._assign(node.target, item)
            tests.append(self.expressions.test(test))

        def one_pass() -> None:
            item = owned(items)
            if node.test:
                state.within(state.new_scope(jumps), partial(admit, item, node.test))
            loop = of(Loop(items, length._replace(is_length=False), length))
            run = partial(state.branch, tests[-1], partial(self._pass, node, item, loop, jumps), None)
            self._unless(state.read(jumps, _STOPPED), node, run)

        if items:
            state.repeat(frozenset(runs), causes, node, one_pass)
        return causes | tests[-1].causes

    def _pass(self, node: nodes.For, item: Value, loop: Value, jumps: Scope) -> None:
        state = self.state

        def body() -> None:
            self._assign(node.target, item)
            state.store(state.scope, "loop", loop)
            if constant(jumps.slots[_SKIPPING]) is not False:
                state.store(jumps, _SKIPPING, FALSE)
            self.block(node.body)

        state.within(state.new_scope(jumps), body)


def _is_message(shape: Any) -> bool:
    if type(shape) is Map:
        return "role" in shape.entries or any(_is_message(base.shape) for base in shape.base)
    return type(shape) is Field and shape.kind is Kind.MESSAGE


def _only_raises(body: list[nodes.Node]) -> bool:
    match body:
        case [nodes.Output(nodes=[nodes.Call(node=nodes.Name(name="raise_exception"))])]:
            return True
    return False


def _own_values(node: nodes.Assign) -> list[nodes.Node]:
    """The second `ns.x` of `ns.x = ns.x + ...` or `ns.x = ... ~ ns.x`."""
    target, joins = node.target, nodes.Add | nodes.Concat
    if not isinstance(target, nodes.NSRef) or not isinstance(node.node, joins):
        return []
    terms = [term for term in walk(node.node, lambda term: not isinstance(term, joins)) if type(term) is nodes.Getattr]
    return [term for term in terms if (getattr(term.node, "name", None), term.attr) == (target.name, target.attr)]


def _exact_items(iterable: Value) -> list[Value] | None:
    if len(iterable) != 1 or iterable[0].causes:
        return None
    shape = iterable[0].shape
    if type(shape) is Map and not shape.base:
        return [(key,) for key in shape.keys]
    return list(shape.parts) if type(shape) is List and shape.exact else None


def _longest_range(node: nodes.Node) -> int:
    is_range = type(node) is nodes.Call and getattr(node.node, "name", None) == "range"
    ends = [getattr(arg, "value", 0) for arg in getattr(node, "args", ())] if is_range else []
    return max([end for end in ends if type(end) is int], default=0)
