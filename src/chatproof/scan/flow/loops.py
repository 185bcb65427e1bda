"""Runs `for` loops and their jumps. A loop over constants is unrolled, and any other runs until it settles."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from jinja2 import nodes

from chatproof.scan.flow import access
from chatproof.scan.flow.decisions import ALWAYS, OPTIONAL_LISTS, Branch, truth
from chatproof.scan.flow.operators import MOST_UNROLLED
from chatproof.scan.flow.paths import Kind
from chatproof.scan.flow.rehearsal import statements_to_rehearse
from chatproof.scan.flow.statements import Statements
from chatproof.scan.flow.values import (
    FALSE,
    NOTHING,
    TRUE,
    Causes,
    Const,
    Count,
    List,
    Loop,
    Macro,
    Map,
    Scope,
    Step,
    Value,
    causes_in,
    constant,
    contents,
    join,
    of,
    owned,
)
from chatproof.template.jinja.syntax import walk

_EXHAUSTING_PASSES = 1_000_000
# What a loop over the conversation is taken to cost, so that four of them nested reach the limit.
_TYPICAL_MESSAGES = 32
# Jumps are kept as variables, so that they merge like any other. No template can spell these names.
_SKIPPING, _STOPPED = "skipping the rest of the pass", "loop stopped"


class Loops(Statements):
    def __init__(self) -> None:
        super().__init__()
        self._passes = 1
        self._to_rehearse = cache(statements_to_rehearse)
        self._statements |= {nodes.For: self._for, nodes.Break: self._jump, nodes.Continue: self._jump}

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

    def _for(self, node: nodes.For) -> None:
        ledger, state = self.ledger, self.state
        iterable = self.value(node.iter)
        if node.recursive:
            ledger.gaps[node] = "a recursive loop"
        names = [part.name for part in walk(node.test) if type(part) is nodes.Name] if node.test else []
        if any(type(case.shape) in (Scope, Macro, Loop) for name in names for case in state.current(state.scope, name)):
            ledger.gaps[node] = "a macro or namespace in a loop's filter, which may run ahead of the body"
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
            empty = Branch(NOTHING, NOTHING, causes | causes_in(jumps.slots[_SKIPPING]))
            state.branch(empty, node, partial(self._in_inner_scope, node.else_, node), None)

    def _repeat(self, node: nodes.For, iterable: Value, length: Count, jumps: Scope) -> Causes:
        """Returns what decides whether the body runs at all."""
        state, deciding = self.state, set[Any]()
        length = length._replace(of=None) if node.test else length
        runs: set[tuple[Any, Any]] = {(node, True)}
        if len(iterable) == 1 and (place := getattr(iterable[0].shape, "place", None)) in OPTIONAL_LISTS:
            runs |= {(place, "none"), (place, "undefined")}

        def admitted(item: Value) -> Branch:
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

        # One test in the body could put any number of these positions in order.
        ordering = self.ledger.step(node, Step.ANYWHERE) if _lists_positions(iterable) else NOTHING
        is_rehearsed = not self.rehearsed and self._to_rehearse(node)
        for items, causes in access.passes_of(self.ledger, iterable, node):
            causes |= ordering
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


def _exact_items(iterable: Value) -> list[Value] | None:
    if len(iterable) != 1 or iterable[0].causes:
        return None
    shape = iterable[0].shape
    if type(shape) is Const and type(shape.value) is str and len(shape.value) <= MOST_UNROLLED:
        return [of(Const(character, shape.node)) for character in shape.value]
    if type(shape) is Map and not shape.base:
        return [(key,) for key in shape.keys]
    return list(shape.parts) if type(shape) is List and shape.exact else None


def _lists_positions(iterable: Value) -> bool:
    """Whether the template has put positions in a list, other than by `range`."""
    lists = [c for c in iterable if type(c.shape) is List and (c.shape.exact or c.shape.form != "view")]
    return any(type(shape) is Count and shape.of for shape, _, _ in contents(tuple(lists)))


def _longest_range(node: nodes.Node) -> int:
    is_range = type(node) is nodes.Call and getattr(node.node, "name", None) == "range"
    ends = [getattr(arg, "value", 0) for arg in getattr(node, "args", ())] if is_range else []
    return max([end for end in ends if type(end) is int], default=0)
