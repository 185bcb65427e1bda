"""Runs a template's statements on abstract values, apart from its loops."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from jinja2 import nodes

from chatproof.scan.flow.constants import literal
from chatproof.scan.flow.decisions import Branch, select
from chatproof.scan.flow.forms import operands, variable_name
from chatproof.scan.flow.functions import Functions
from chatproof.scan.flow.list_filters import subscript
from chatproof.scan.flow.paths import STRINGS_OR_PARTS, Kind
from chatproof.scan.flow.text import with_fields
from chatproof.scan.flow.values import (
    NOTHING,
    Builtin,
    Const,
    Field,
    List,
    Loop,
    Macro,
    Reads,
    Scope,
    Unknown,
    Value,
    causes_in,
    join,
    of,
    under,
)
from chatproof.template.jinja.syntax import walk


class Statements(Functions):
    def __init__(self) -> None:
        super().__init__()
        #: The calls to macros that changed a namespace which was made outside them.
        self.changing_calls: dict[nodes.Node, None] = {}
        self._statements: dict[type, Callable[[Any], object]] = {
            nodes.Output: self._output,
            nodes.If: lambda node: self._if([node, *node.elif_], 0, node.else_),
            nodes.Assign: self._set,
            nodes.AssignBlock: self._set_block,
            nodes.FilterBlock: lambda node: self.state.write(self._captured(node)),
            nodes.Macro: self._define,
            nodes.CallBlock: lambda node: self.state.write(self.call(node.call, of(Macro(node, self.state.scope)))),
            nodes.ExprStmt: lambda node: self.value(node.node),
            nodes.With: self._with,
        }

    def _unmodelled(self, node: nodes.Node) -> None:
        name = {"Scope": "autoescape", "FromImport": "import"}.get(type(node).__name__, type(node).__name__)
        self.ledger.gaps[node] = f"the {name.lower()} statement"
        self.block(getattr(node, "body", ()))

    def _define(self, node: nodes.Macro) -> None:
        state = self.state
        if state.scope is not state.root:
            self.ledger.gaps[node] = "a macro that is defined inside a loop, a block or another macro"
        state.store(state.scope, node.name, of(Macro(node, state.scope)))

    def _output(self, node: nodes.Output) -> None:
        for child in node.nodes:
            self.state.write(self.value(child))

    def _if(self, arms: list[nodes.If], index: int, otherwise: list[nodes.Node]) -> None:
        arm, rest = arms[index], partial(self.block, otherwise) if otherwise else None
        if index + 1 < len(arms):
            rest = partial(self._if, arms, index + 1, otherwise)
        must_hold = index + 1 == len(arms) and self._only_raises(otherwise)
        self.state.branch(self.test(arm.test), arm, partial(self.block, arm.body), rest, must_hold)

    def _only_raises(self, body: list[nodes.Node]) -> bool:
        match body:
            case [nodes.Output(nodes=[nodes.Call(node=nodes.Name(name=name))])]:
                return self.state.lookup(name) == of(Builtin("raise_exception"))
        return False

    def _set(self, node: nodes.Assign) -> None:
        if start := _own_value(node):
            self.appended_to.add(start)
        self._assign(node.target, self.stored(node.node, False), grows=start is not None)

    def _set_block(self, node: nodes.AssignBlock) -> None:
        value = self.kept(self._captured(node), node, False)
        holders = [self.state.lookup(part.name) for part in walk(node.target) if type(part) is nodes.NSRef]
        if any(type(case.shape) is not Scope for case in join(*holders)):
            self.ledger.gaps[node] = "a block that is assigned to something other than a namespace"
        self._assign(node.target, value)

    def _assign(self, target: nodes.Node, value: Value, grows: bool = False) -> None:
        ledger, state = self.ledger, self.state
        if type(target) is nodes.Name:
            state.assign(state.scope, target.name, value, target, grows)
        elif type(target) is nodes.NSRef:
            holder, value = state.lookup(target.name), self.kept(value, target, True)
            if target.attr.startswith("_"):
                ledger.private[target, target.attr] = False
            for shape, _, _ in holder:
                if type(shape) is Scope:
                    calls = set(ledger.context) - set(shape.context)
                    self.changing_calls.update((call, None) for call in calls if isinstance(call, nodes.Call))
                if type(shape) is Scope and len(holder) == 1:
                    state.assign(shape, target.attr, value, target, grows)
                elif type(shape) is Scope:
                    choice = Branch(NOTHING, NOTHING, causes_in(holder))
                    state.assign(shape, target.attr, select(choice, value, state.read(shape, target.attr)), target)
                elif type(shape) is not Const and getattr(shape, "kind", None) is not Kind.OPTION:
                    ledger.gaps[target] = "an assignment to something other than a namespace"
                elif len(holder) == 1:
                    ledger.refuse(target)
        elif type(target) is nodes.Tuple:
            if any(type(case.shape) not in (List, Unknown) for case in value):
                ledger.gaps[target] = "unpacking something other than a list"
            for index, part in enumerate(target.items):
                self._assign(part, subscript(ledger, value, literal(index, target), target))

    def _in_inner_scope(self, body: Sequence[nodes.Node], node: nodes.Node) -> None:
        """Python forgets what a block assigns, and llama.cpp keeps it, so afterwards it may be either."""
        state = self.state
        inner = state.new_scope(state.scope, node)
        state.within(inner, partial(self.block, body))
        for name, value in inner.slots.items():
            self._leak(state.scope, name, value, node)

    def _leak(self, scope: Scope, name: str, value: Value, node: nodes.Node) -> None:
        kept = Branch(NOTHING, NOTHING, self.ledger.cause(Reads.SCOPE, node, "keeps a variable"))
        state, old = self.state, self.state.current(scope, name)
        if name not in scope.slots:
            scope.partial.add(name)
        lasting = tuple([case for case in value if type(case.shape) not in (Scope, Macro, Loop)])
        lasting = with_fields(self.ledger, lasting, _left_over)
        state.store(scope, name, join(old, under(lasting, NOTHING, kept.causes)))

    def _with(self, node: nodes.With) -> None:
        values = [self.stored(value, False) for value in node.values]

        def body() -> None:
            for target, value in zip(node.targets, values, strict=True):
                self._assign(target, value)
            self.block(node.body)

        self.state.within(self.state.new_scope(self.state.scope, node), body)

    def _captured(self, node: nodes.AssignBlock | nodes.FilterBlock) -> Value:
        outer, self.jumps, self.rehearsed = (self.jumps, self.rehearsed), None, None
        text = self.state.capture(partial(self._in_inner_scope, node.body, node), node)
        self.jumps, self.rehearsed = outer
        if node.filter and any(type(part) is nodes.Name for part in walk(node.filter)):
            self.ledger.gaps[node] = "a variable in a block's filter, which may be one that the block sets"
        return self.filter(node.filter, text) if node.filter else text


def _left_over(field: Field) -> Field:
    """Text that is left over from another message is printed as part of this turn, so its role is not kept."""
    is_text = field.kind in STRINGS_OR_PARTS or field.kind is Kind.PART
    return field._replace(message=None, roles=frozenset({"other"})) if is_text else field


def _own_value(node: nodes.Assign) -> nodes.Node | None:
    """The second `x` of `x = x + ...` or `x = ... ~ x`."""
    if not isinstance(node.node, nodes.Add | nodes.Concat):
        return None
    name = variable_name(node.target)
    return next((operand for operand in operands([node.node]) if name and variable_name(operand) == name), None)
