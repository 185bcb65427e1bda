"""Evaluates expressions: `value` gives what one may be, and `test` what it decides."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

from jinja2 import nodes

from chatproof.scan.flow import access, functions, text_filters  # noqa: F401 (importing the filters registers their models)
from chatproof.scan.flow.calls import GO, Call, apply
from chatproof.scan.flow.comparisons import compare
from chatproof.scan.flow.constants import literal
from chatproof.scan.flow.decisions import (
    ALWAYS,
    Branch,
    any_of,
    both,
    caused_by,
    either,
    same_in_each,
    select,
    truth,
    with_known_types,
)
from chatproof.scan.flow.functions import Keywords
from chatproof.scan.flow.list_filters import apply_test, subscript
from chatproof.scan.flow.operators import added, binary
from chatproof.scan.flow.shapes import Bound, Case, Const, List, Macro, Map, Scope, Value, causes_in
from chatproof.scan.flow.state import State
from chatproof.scan.flow.text import concatenated
from chatproof.scan.flow.values import EMPTY, MISSING, NONE, constant, each, join, of
from chatproof.template.jinja.syntax import GENERATION


class Expressions:
    def __init__(self, state: State, call_macro: Callable[[Macro, list[Value], Keywords, nodes.Call], Value]) -> None:
        self.state, self.ledger, self._call_macro = state, state.ledger, call_macro
        #: What each test teaches, from which the inventory says when a text is written.
        self.outcomes: dict[nodes.Node, Branch] = {}
        #: The literals that were reached.
        self.literals: dict[nodes.Node, Value] = {}
        #: The second `ns.x` of each `ns.x = ns.x + ...`.
        self.appended_to: set[nodes.Node] = set()
        self._testing = False
        self._values: dict[type, Callable[[Any], Value]] = {
            nodes.Const: self._literal,
            nodes.TemplateData: self._literal,
            nodes.Name: lambda node: self.state.lookup(node.name, self._testing),
            nodes.Getattr: lambda node: self.attribute(self.value(node.node), node.attr, node),
            nodes.Getitem: self._item,
            nodes.And: self._and_or,
            nodes.Or: self._and_or,
            nodes.CondExpr: self._conditional,
            nodes.Filter: self.filter,
            nodes.Call: self.call,
            **dict.fromkeys((nodes.List, nodes.Tuple), lambda node: of(List(map(self.value, node.items), True))),
            nodes.Dict: self._dict,
            nodes.Concat: lambda node: concatenated(self.ledger, list(map(self.value, node.nodes))),
            nodes.Add: self._add,
            nodes.Neg: lambda node: binary(self.ledger, "-", literal(0, node), self.value(node.node), node),
            nodes.Pos: lambda node: self.value(node.node),
            **dict.fromkeys((nodes.Compare, nodes.Test, nodes.Not), lambda node: self.test(node).as_value()),
            **dict.fromkeys((nodes.Sub, nodes.Mul, nodes.Div, nodes.FloorDiv, nodes.Mod, nodes.Pow), self._binary),
        }

    def value(self, node: nodes.Node) -> Value:
        self.ledger.spend(1)
        if handler := self._values.get(type(node)):
            return handler(node)
        self.ledger.gaps[node] = f"a {type(node).__name__.lower()} expression"
        return self.ledger.opaque(node, join(*map(self.value, node.iter_child_nodes())))

    def test(self, node: nodes.Node) -> Branch:
        outer, self._testing = self._testing, True
        if type(node) is nodes.Not:
            outcome = self.test(node.node).negated()
        else:
            yes, no, causes = outcome = self._decide(node)
            if yes is not None and no is not None:
                self.outcomes[node] = outcome
                for cause in causes:
                    cause.tests[node] = yes | no
                outcome = Branch(yes | {(node, True)}, no | {(node, False)}, causes)
        self._testing = outer
        return outcome

    def _decide(self, node: Any) -> Branch:
        ledger, kind = self.ledger, type(node)
        if kind is nodes.Compare:
            operands = [self.value(node.expr), *[self.value(operand.expr) for operand in node.ops]]
            # `a < b < c` is false as soon as one of its links is.
            links = [compare(ledger, link.op, operands[at], operands[at + 1], node) for at, link in enumerate(node.ops)]
            return links[0] if len(links) == 1 else any_of(link.negated() for link in links).negated()
        if kind is nodes.Test:
            subject, (args, keywords) = self.value(node.node), self.arguments(node)
            return apply_test(ledger, node.name, subject, [*args, *keywords.values()], node)
        if kind is not nodes.And and kind is not nodes.Or:
            return truth(ledger, self.value(node), node)
        # `a or b` is `not (not a and not b)`.
        left = self.test(node.left) if kind is nodes.And else self.test(node.left).negated()
        if left.yes is not None:
            right = self._in_branch(left, lambda: self.test(node.right))
            right = right if kind is nodes.And else right.negated()
            causes = right.causes if left.no is None else left.causes | right.causes
            left = Branch(both(left.yes, right.yes), either(left.no, both(left.yes, right.no)), causes)
        return left if kind is nodes.And else left.negated()

    def _in_branch(self, test: Branch, evaluate: Callable[[], Any]) -> Any:
        """Evaluates something only if `test` is true. It is a branch, since a macro in it may assign or raise."""
        found = []
        self.state.branch(test, lambda: found.append(evaluate()), None)
        return found[0] if found else ()

    def _and_or(self, node: nodes.And | nodes.Or) -> Value:
        left, goes_on = self.value(node.left), type(node) is nodes.And
        test = truth(self.ledger, left, node.left)
        test = test if goes_on else test.negated()
        right = self._in_branch(test, lambda: self.value(node.right))
        kept = tuple([case for case in left if type(case.shape) is not Const or bool(case.shape.value) != goes_on])
        return select(test, right, kept)

    def _conditional(self, node: nodes.CondExpr) -> Value:
        test, otherwise = self.test(node.test), node.expr2
        first = self._in_branch(test, lambda: self.value(node.expr1))
        second = self._in_branch(test.negated(), lambda: self.value(otherwise)) if otherwise else MISSING
        return select(test, first, second)

    def _literal(self, node: Any) -> Value:
        if (value := self.literals.get(node)) is None:
            value = self.literals[node] = literal(node.data if type(node) is nodes.TemplateData else node.value, node)
        return value

    def attribute(self, subject: Value, key: str, node: nodes.Node) -> Value:
        def one(case: Case) -> Value:
            if type(case.shape) is Scope and not key.startswith("_"):
                return self.state.read(case.shape, key, self._testing, node in self.appended_to)
            return access.attribute(self.ledger, case, key, node)

        found = same_in_each(subject, one) or each(subject, one)
        is_choice = type(subject) is Bound and (subject.is_narrowed or len(found) > 1)
        if is_choice and all(type(case.shape) is not Scope for case in subject):
            return with_known_types(self.ledger, found, (cast(Bound, subject).token, key))
        return found

    def _item(self, node: nodes.Getitem) -> Value:
        subject, key = self.value(node.node), node.arg
        if type(key) is nodes.Slice:
            bounds = [self.value(end) if end else NONE for end in (key.start, key.stop, key.step)]
            return each(subject, lambda case: access.sliced(self.ledger, case, bounds, node))
        index = self.value(key)
        if type(name := constant(index)) is str:
            return self.attribute(subject, name, node)
        return subscript(self.ledger, subject, index, node)

    def arguments(self, node: Any) -> tuple[list[Value], Keywords]:
        args = [self.value(arg) for arg in node.args]
        keywords = {keyword.key: self.value(keyword.value) for keyword in node.kwargs}
        for spread in (node.dyn_args, node.dyn_kwargs):
            if spread is not None:
                args.append(access.passes_of(self.ledger, self.value(spread), spread)[0])
        return args, keywords

    def filter(self, node: nodes.Filter, block: Value = EMPTY) -> Value:
        """`block` is the text of the enclosing `filter` or `set` block, which the innermost filter takes."""
        if type(node.node) is nodes.Filter:
            subject = self.filter(node.node, block)
        else:
            subject = self.value(node.node) if node.node else block
        args, keywords = self.arguments(node)
        if node.name == "go index" and len(args) == 1:
            return subscript(self.ledger, subject, args[0], node)
        if node.name == "go slice" and len(args) <= 2:
            return each(subject, lambda case: access.sliced(self.ledger, case, [*args, NONE, NONE, NONE][:3], node))
        if node.name in ("go eq", "go ne") and len(args) == 1:
            return compare(self.ledger, node.name.removeprefix(GO), subject, args[0], node).as_value()
        if node.name == "go string":
            return concatenated(self.ledger, [subject])
        if node.name == GENERATION:
            return subject
        return apply(Call(self.ledger, node.name.removeprefix(GO), subject, args, keywords, node))

    def call(self, node: nodes.Call, caller: Value | None = None) -> Value:
        target, (args, keywords) = node.node, self.arguments(node)
        if isinstance(target, nodes.Getattr):
            return functions.method(self.state, self.value(target.node), target, args, keywords, node)
        keywords |= {"caller": caller} if caller else {}

        def one(case: Case) -> Value:
            if type(case.shape) is not Macro:
                return functions.builtin(self.state, case, args, keywords, node)
            outer, self._testing = self._testing, False
            result = self._call_macro(case.shape, args, keywords, node)
            self._testing = outer
            return result

        callee = self.value(target)
        # A macro that only some branches define does not exist after the others, and calling it there raises.
        callee = tuple([case for case in callee if type(case.shape) is Macro]) or callee
        choice = ALWAYS if len(callee) == 1 else caused_by(causes_in(callee))
        return each(callee, lambda case: self._in_branch(choice, partial(one, case)))

    def _dict(self, node: nodes.Dict) -> Value:
        keys = [self.value(pair.key) for pair in node.items]
        values = [self.value(pair.value) for pair in node.items]
        names = list(map(constant, keys))
        if None in names:
            return self.ledger.opaque(node, join(*keys, *values))
        unique = dict(zip(names, keys, strict=True))
        return of(Map(dict(zip(names, values, strict=True)), join(*unique.values())))

    def _add(self, node: nodes.Add) -> Value:
        # A chain of `+` is as deep as it is long, so it is flattened without recursion.
        operands: list[nodes.Expr] = []
        left: nodes.Expr = node
        while type(left) is nodes.Add:
            operands.append(left.right)
            left = left.left
        return added(self.ledger, [self.value(operand) for operand in (left, *reversed(operands))], node)

    def _binary(self, node: nodes.BinExpr) -> Value:
        return binary(self.ledger, node.operator, self.value(node.left), self.value(node.right), node)
