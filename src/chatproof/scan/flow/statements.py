"""Runs a template's statements on abstract values."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from jinja2 import nodes

from chatproof.scan.flow import access
from chatproof.scan.flow.constants import literal
from chatproof.scan.flow.decisions import ALWAYS, OPTIONAL_LISTS, Outcome, select, truth
from chatproof.scan.flow.functions import Functions
from chatproof.scan.flow.list_filters import subscript
from chatproof.scan.flow.operators import MOST_UNROLLED
from chatproof.scan.flow.paths import STRINGS_OR_PARTS, Kind
from chatproof.scan.flow.rehearsal import statements_to_rehearse
from chatproof.scan.flow.text import with_fields
from chatproof.scan.flow.values import (
    FALSE,
    NOTHING,
    TRUE,
    Builtin,
    Causes,
    Const,
    Count,
    Field,
    List,
    Loop,
    Macro,
    Map,
    Reads,
    Scope,
    Unknown,
    Value,
    causes_in,
    constant,
    join,
    of,
    owned,
    under,
)
from chatproof.template.jinja.syntax import walk

_EXHAUSTING_PASSES = 1_000_000
# What a loop over the conversation is taken to cost, so that four of them nested reach the limit.
_TYPICAL_MESSAGES = 32
# Jumps are kept as variables, so that they merge like any other. No template can spell these names.
_SKIPPING, _STOPPED = "skipping the rest of the pass", "loop stopped"


class Statements(Functions):
    def __init__(self) -> None:
        super().__init__()
        self._passes = 1
        self._to_rehearse = cache(statements_to_rehearse)
        #: The calls to macros that changed a namespace which was made outside them.
        self.changing_calls: dict[nodes.Node, None] = {}
        self._statements: dict[type, Callable[[Any], object]] = {
            nodes.Output: self._output,
            nodes.If: lambda node: self._if([node, *node.elif_], 0, node.else_),
            nodes.For: self._for,
            nodes.Assign: self._set,
            nodes.AssignBlock: lambda node: self._assign(node.target, self._captured(node)),
            nodes.FilterBlock: lambda node: self.state.write(self._captured(node)),
            nodes.Macro: self._define,
            nodes.CallBlock: lambda node: self.state.write(self.call(node.call, of(Macro(node, self.state.scope)))),
            nodes.ExprStmt: lambda node: self.value(node.node),
            nodes.With: self._with,
            nodes.Break: self._jump,
            nodes.Continue: self._jump,
        }

    def block(self, body: Sequence[nodes.Node], start: int = 0) -> None:
        jumps = self.jumps
        skipping = jumps and jumps.slots[_SKIPPING]
        for index in range(start, len(body)):
            node = body[index]
            if self.rehearsed and node not in self.rehearsed:
                continue
            self._statements.get(type(node), self._unmodelled)(node)
            if jumps and (now := jumps.slots[_SKIPPING]) is not skipping:
                if index + 1 < len(body):
                    self._unless(now, node, partial(self.block, body, index + 1))
                return

    def _unless(self, jumped: Value, node: nodes.Node, rest: Callable[[], None]) -> None:
        self.state.branch(truth(self.ledger, jumped, node), node, None, rest)

    def _jump(self, node: nodes.Node) -> None:
        if self.jumps is None:
            self.ledger.gaps[node] = "a break or continue that leaves a block"
            return
        self.state.store(self.jumps, _SKIPPING, TRUE)
        if type(node) is nodes.Break:
            self.state.assign(self.jumps, _STOPPED, TRUE, node)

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
                    choice = Outcome(NOTHING, NOTHING, causes_in(holder))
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
        kept = Outcome(NOTHING, NOTHING, self.ledger.cause(Reads.SCOPE, node, "keeps a variable"))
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

    def _for(self, node: nodes.For) -> None:
        ledger, state = self.ledger, self.state
        iterable = self.value(node.iter)
        if node.recursive:
            ledger.gaps[node] = "a recursive loop"
        if node.test and any(type(part) is nodes.Call and type(part.node) is nodes.Name for part in walk(node.test)):
            ledger.gaps[node] = "a call in a loop's filter, which may run ahead of the body"
        outer = self.jumps, self._passes
        exact, length = _exact_items(iterable), access.length_for_loop(iterable)
        self._passes *= max(
            1, len(exact or ()), _longest_range(node.iter), _TYPICAL_MESSAGES * (length.of is Kind.MESSAGES)
        )
        if self._passes >= _EXHAUSTING_PASSES > outer[1]:
            ledger.exhausting[node] = "loops a million times or more"
        # This scope lasts for the whole loop. It holds the jumps, and what llama.cpp keeps from pass to pass.
        jumps = self.jumps = state.new_scope(state.scope, node)
        for name in (_SKIPPING, _STOPPED):
            state.store(jumps, name, FALSE)
        if exact is not None and not node.test and self._passes < _EXHAUSTING_PASSES:
            every, causes, context = join(*exact), NOTHING, ledger.context
            for index, item in enumerate(exact):
                loop, ledger.context = Loop(every, Const(index), Const(len(exact))), (*context, index)
                self._unless(jumps.slots[_STOPPED], node, partial(self._pass, node, item, of(loop), jumps))
            ledger.context = context
        else:
            causes = self._repeat(node, iterable, length, jumps)
        self.jumps, self._passes = outer
        if node.else_:
            if any(isinstance(part, nodes.Break | nodes.Continue) for part in walk(node)):
                ledger.gaps[node] = "a loop with both a jump and an else branch"
            empty = Outcome(NOTHING, NOTHING, causes | causes_in(jumps.slots[_SKIPPING]))
            state.branch(empty, node, partial(self._in_inner_scope, node.else_, node), None)

    def _repeat(self, node: nodes.For, iterable: Value, length: Count, jumps: Scope) -> Causes:
        """Returns what decides whether the body runs at all."""
        state, deciding = self.state, set[Any]()
        length = length._replace(of=None) if node.test else length
        runs: set[tuple[Any, Any]] = {(node, True)}
        if len(iterable) == 1 and (place := getattr(iterable[0].shape, "place", None)) in OPTIONAL_LISTS:
            runs |= {(place, "none"), (place, "undefined")}

        def admitted(item: Value) -> Outcome:
            if node.test is None:
                return ALWAYS
            self._assign(node.target, item)
            return self.test(node.test)

        def one_pass(items: Value) -> None:
            item, tests = owned(items), []
            state.within(state.new_scope(jumps), lambda: tests.append(admitted(item)))
            deciding.update(tests[0].causes)
            loop = of(Loop(items, length._replace(is_length=False), length), tests[0].causes)
            run = partial(state.branch, tests[0], node, partial(self._pass, node, item, loop, jumps), None)
            self._unless(state.read(jumps, _STOPPED), node, run)

        def rehearse(items: Value) -> None:
            self.rehearsed = self._to_rehearse(node)
            one_pass(items)
            self.rehearsed = None

        is_rehearsed = not self.rehearsed and self._to_rehearse(node)
        for items, causes in access.passes_of(self.ledger, iterable, node):
            deciding.update(causes)
            rehearsal = partial(rehearse, items) if is_rehearsed else None
            state.repeat(frozenset(runs), causes, node, partial(one_pass, items), rehearsal)
        return frozenset(deciding)

    def _pass(self, node: nodes.For, item: Value, loop: Value, jumps: Scope) -> None:
        state = self.state
        scope = state.new_scope(jumps, node)
        scope.read_early = set()

        def body() -> None:
            self._assign(node.target, self.kept(item, node, False))
            state.store(scope, "loop", loop)
            if constant(jumps.slots[_SKIPPING]) is not False:
                state.store(jumps, _SKIPPING, FALSE)
            self.block(node.body)

        state.within(scope, body)
        for name in scope.read_early.intersection(scope.slots):
            # Python starts each pass afresh. llama.cpp does not, so the next pass may see this one's value.
            self._leak(jumps, name, scope.slots[name], node)
            state.reads.add((jumps, name))


def _left_over(field: Field) -> Field:
    """Text that is left over from another message is printed as part of this turn, so its role is not kept."""
    is_text = field.kind in STRINGS_OR_PARTS or field.kind is Kind.PART
    return field._replace(message=None, roles=frozenset({"other"})) if is_text else field


def _exact_items(iterable: Value) -> list[Value] | None:
    if len(iterable) != 1 or iterable[0].causes:
        return None
    shape = iterable[0].shape
    if type(shape) is Const and type(shape.value) is str and len(shape.value) <= MOST_UNROLLED:
        return [of(Const(character, shape.node)) for character in shape.value]
    if type(shape) is Map and not shape.base:
        return [(key,) for key in shape.keys]
    return list(shape.parts) if type(shape) is List and shape.exact else None


def _longest_range(node: nodes.Node) -> int:
    is_range = type(node) is nodes.Call and getattr(node.node, "name", None) == "range"
    ends = [getattr(arg, "value", 0) for arg in getattr(node, "args", ())] if is_range else []
    return max([end for end in ends if type(end) is int], default=0)


def _own_value(node: nodes.Assign) -> nodes.Node | None:
    """The second `x` of `x = x + ...` or `x = x ~ ...`."""
    first: Any = node.node
    while isinstance(first, nodes.Add | nodes.Concat):
        first = first.left if isinstance(first, nodes.Add) else first.nodes[0]
    if type(first) is nodes.Getattr and type(node.target) is nodes.NSRef:
        is_own = (getattr(first.node, "name", None), first.attr) == (node.target.name, node.target.attr)
    else:
        is_own = type(first) is nodes.Name and first.name == getattr(node.target, "name", "")
    return first if is_own and first is not node.node else None
