"""Runs a template's statements on abstract values, to a fixed point."""

from collections.abc import Callable, Sequence
from typing import Any

from jinja2 import nodes

from chatproof.scan.flow import access
from chatproof.scan.flow.context import OutOfBudget
from chatproof.scan.flow.fields import Kind
from chatproof.scan.flow.macros import Macros
from chatproof.scan.flow.values import (
    EITHER,
    FALSE,
    MISSING,
    TRUE,
    Box,
    Known,
    Loop,
    Scope,
    Value,
    deps_of,
    join_all,
    of,
    truth,
)
from chatproof.template.jinja.syntax import GENERATION, Parsed

_MOST_UNROLLED = 4096
_EXHAUSTING_ITERATIONS = 1_000_000
# What a loop over the conversation is taken to cost: four of them nested reach the limit.
_TYPICAL_MESSAGES = 32
# Names that no template can spell, for control flow kept as variables so that it merges like any other.
_SKIPPING, _STOPPED = "skipping the rest of the pass", "loop stopped"


class Interpreter(Macros):
    def __init__(self, parsed: Parsed) -> None:
        super().__init__(parsed)
        self._iterations = 1
        self._statements: dict[type, Callable[[Any], object]] = {
            nodes.Output: self._output,
            nodes.If: lambda node: self._if([node, *node.elif_], 0, node.else_),
            nodes.For: self._for,
            nodes.Assign: lambda node: self._assign(node.target, self.value(node.node)),
            nodes.AssignBlock: lambda node: self._assign(node.target, self._filtered_block(node)),
            nodes.FilterBlock: self._filter_block,
            nodes.Macro: lambda node: self.state.store(self.state.scope, node.name, self.define(node)),
            nodes.CallBlock: lambda node: self.state.write(self.call(node.call, self.define(node))),
            nodes.ExprStmt: lambda node: self.value(node.node),
            nodes.With: self._with,
            nodes.Break: self._jump,
            nodes.Continue: self._jump,
        }

    def run(self) -> None:
        try:
            self.block(self.parsed.tree.body)
            self.state.flush()
        except (OutOfBudget, RecursionError):
            self.context.gaps[self.parsed.tree] = "a template too large or too tangled for the analysis's budget"

    def block(self, body: Sequence[nodes.Node], start: int = 0) -> None:
        control = self.loop_control
        skipping = control and control.slots[_SKIPPING]
        for index in range(start, len(body)):
            node = body[index]
            self.context.spend(1)
            self._statements.get(type(node), self._unmodelled)(node)
            if control and (now := control.slots[_SKIPPING]) is not skipping:
                if index + 1 < len(body):
                    self._after_jump(now, node, lambda: self.block(body, index + 1))  # noqa: B023
                return

    def _after_jump(self, jumped: Value, node: nodes.Node, rest: Callable[[], None]) -> None:
        self.state.branch(Value(jumped.shapes, deps=jumped.deps), node, lambda: None, rest)

    def _jump(self, node: nodes.Node) -> None:
        if self.loop_control is None:
            self.context.gaps[node] = "break or continue outside a loop"
            return
        self.state.store(self.loop_control, _SKIPPING, TRUE)
        if type(node) is nodes.Break:
            self.state.store(self.loop_control, _STOPPED, TRUE)

    def _unmodelled(self, node: nodes.Node) -> None:
        name = {"Scope": "autoescape", "FromImport": "import"}.get(type(node).__name__, type(node).__name__)
        self.context.gaps[node] = f"the {name.lower()} statement"
        self.block(getattr(node, "body", ()))

    def _output(self, node: nodes.Output) -> None:
        for child in node.nodes:
            self.state.write(self.value(child))

    def _if(self, arms: list[nodes.If], index: int, otherwise: list[nodes.Node]) -> None:
        arm = arms[index]
        rest: Callable[[], None] | None = None
        if index + 1 < len(arms):
            rest = lambda: self._if(arms, index + 1, otherwise)  # noqa: E731
        elif otherwise:
            rest = lambda: self.block(otherwise)  # noqa: E731
        self.state.branch(self.test(arm.test), arm, lambda: self.block(arm.body), rest)

    def _assign(self, target: nodes.Node, value: Value) -> None:
        context, state = self.context, self.state
        value = state.settled(value)
        # A new object, so that what a test learnt about the old value does not carry over.
        value = Value(value.shapes, value.parts, value.deps, value.implies)
        if type(target) is nodes.Name:
            state.store(state.scope, target.name, value)
        elif type(target) is nodes.NSRef:
            if target.attr.startswith("_"):
                context.keys[target, target.attr] = None
            holder = state.lookup(target.name, state.scope)
            namespaces = [shape for shape in holder.shapes if type(shape) is Scope]
            for namespace in namespaces:
                new = value
                if len(namespaces) > 1:
                    new = context.select(holder, value, namespace.slots.get(target.attr, MISSING), target)
                context.oldest_touched = min(context.oldest_touched, namespace.serial)
                state.store(namespace, target.attr, new)
        elif type(target) is nodes.Tuple:
            for index, part in enumerate(target.items):
                self._assign(part, access.item(context, value, context.known(index, target, False), target))

    def _scoped(self, body: Sequence[nodes.Node]) -> None:
        self.state.within(self.state.new_scope(self.state.scope), lambda: self.block(body))

    def _with(self, node: nodes.With) -> None:
        values = [self.value(value) for value in node.values]

        def body() -> None:
            for target, value in zip(node.targets, values, strict=True):
                self._assign(target, value)
            self.block(node.body)

        self.state.within(self.state.new_scope(self.state.scope), body)

    def _filtered_block(self, node: nodes.AssignBlock | nodes.FilterBlock) -> Value:
        text = self.state.capture(lambda: self._scoped(node.body), node)
        return self.filter(node.filter, text) if node.filter else text

    def _filter_block(self, node: nodes.FilterBlock) -> None:
        if node.filter.name == GENERATION:
            self._scoped(node.body)
        else:
            self.state.write(self._filtered_block(node))

    def _for(self, node: nodes.For) -> None:
        context, state = self.context, self.state
        iterable = self.value(node.iter)
        if node.recursive:
            context.gaps[node] = "a recursive loop"
        only = iterable.only()
        exact: list[Value] | None = None
        if type(only) is Known and hasattr(only.value, "__iter__") and len(only.value) <= _MOST_UNROLLED:
            exact = [context.known(item, only.node or node, only.folded) for item in only.value]
        elif type(only) is Box and only.exact and not only.is_mapping:
            exact = list(only.entries.values())
        over = access.counted(iterable)
        outer = self.loop_control, self._iterations
        self._iterations *= max(1, self._expected_length(iterable, over))
        if self._iterations >= _EXHAUSTING_ITERATIONS:
            if outer[1] < _EXHAUSTING_ITERATIONS:
                context.exhausting[node] = "loops a million times or more"
            exact = None
        control = self.loop_control = state.new_scope(state.scope)
        control.slots.update({_SKIPPING: FALSE, _STOPPED: FALSE})
        unrolled = exact is not None and not node.test and not iterable.deps
        filtered = [iterable]
        if exact is not None and unrolled:
            self._unroll(node, exact, control)
        else:
            items = access.owned(context, access.items_of(context, iterable, node), node)
            for each in (items, access.characters_of(context, iterable, node)):
                if each.shapes:
                    deps = iterable.deps if each is items else each.deps
                    filtered.append(self._iterate(node, each, EITHER.depending_on(deps), over, control))
        self.loop_control, self._iterations = outer
        if node.else_ and not (unrolled and exact and truth(control.slots[_SKIPPING]) is False):
            # Jinja also takes the else branch when every pass jumps.
            empty = EITHER.depending_on(deps_of([*filtered, control.slots[_SKIPPING]]))
            state.branch(empty, node, lambda: None, lambda: self._scoped(node.else_))

    def _expected_length(self, iterable: Value, over: Kind) -> int:
        lengths = [len(constant) for constant in iterable.constants() if hasattr(constant, "__len__")]
        lengths += [shape.length for shape in iterable.shapes if type(shape) is Box]
        return max([*lengths, _TYPICAL_MESSAGES if over is Kind.MESSAGES else 1])

    def _pass(self, node: nodes.For, item: Value, loop: Value, control: Scope) -> None:
        self._assign(node.target, item)
        self.state.store(self.state.scope, "loop", loop)
        self.state.store(control, _SKIPPING, FALSE)
        self.block(node.body)

    def _unroll(self, node: nodes.For, items: list[Value], control: Scope) -> None:
        state, every = self.state, join_all(items)
        for index, item in enumerate(items):
            loop = of(Loop(node, every, Kind.ITEMS, (index, len(items))))

            def one_pass(item: Value = item, loop: Value = loop) -> None:
                self.state.within(state.new_scope(state.scope), lambda: self._pass(node, item, loop, control))

            self._after_jump(control.slots[_STOPPED], node, one_pass)

    def _iterate(self, node: nodes.For, items: Value, runs: Value, over: Kind, control: Scope) -> Value:
        """Returns what decides whether the body runs at all."""
        state = self.state
        loop = Loop(node, items, over)
        admitted = runs

        def one_pass() -> None:
            nonlocal admitted
            test = TRUE
            if node.test:
                self._assign(node.target, items)
                test = self.test(node.test)
                admitted = admitted.depending_on(test.deps)
            state.branch(test, node, lambda: self._pass(node, items, of(loop, admitted.deps), control), None)
            if not node.else_:
                state.store(control, _SKIPPING, FALSE)

        def goes_on() -> Value:
            nonlocal runs
            runs = runs.depending_on(control.slots[_STOPPED].deps)
            return runs

        state.repeat(goes_on, node, lambda: self.state.within(state.new_scope(state.scope), one_pass), over)
        return admitted
