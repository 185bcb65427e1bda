"""Evaluates expressions: `value` gives what one may be, and `test` what it decides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, cast

from jinja2 import nodes

from chatproof.scan.flow import access, text_filters  # noqa: F401 (importing the filters registers their models)
from chatproof.scan.flow.calls import Call, apply
from chatproof.scan.flow.comparisons import compare
from chatproof.scan.flow.constants import literal
from chatproof.scan.flow.decisions import Branch, both, caused_by, either, select, truth, with_known_types
from chatproof.scan.flow.ledger import Ledger
from chatproof.scan.flow.list_filters import apply_test, subscript
from chatproof.scan.flow.operators import added, binary
from chatproof.scan.flow.paths import Kind
from chatproof.scan.flow.slices import sliced
from chatproof.scan.flow.state import State
from chatproof.scan.flow.text import concatenated
from chatproof.scan.flow.values import (
    BLANK,
    MISSING,
    NONE,
    NOTHING,
    Bound,
    Case,
    Const,
    List,
    Loop,
    Macro,
    Map,
    Scope,
    Value,
    causes_in,
    constant,
    each,
    join,
    of,
)
from chatproof.template.jinja.syntax import GENERATION

Keywords = dict[str, Value]
#: Filters and tests that Go templates are lowered to are named for the Jinja ones that read the same things.
_GO = "go "


class Expressions(ABC):
    def __init__(self) -> None:
        self.ledger = Ledger()
        self.state = State(self.ledger)
        #: Every outcome of every test, from which the inventory says when a text is written.
        self.outcomes: dict[nodes.Node, list[Branch]] = {}
        #: The literals and the names that were reached.
        self.literals: dict[nodes.Node, Value] = {}
        self.names: set[nodes.Node] = set()
        #: The second `ns.x` of each `ns.x = ns.x + ...`.
        self.appended_to: set[nodes.Node] = set()
        self._testing = False
        self._values: dict[type, Callable[[Any], Value]] = {
            nodes.Const: self._literal,
            nodes.TemplateData: self._literal,
            nodes.Name: self._name,
            nodes.Getattr: lambda node: self.attribute(self.value(node.node), node.attr, node, True),
            nodes.Getitem: self._item,
            nodes.And: self._and_or,
            nodes.Or: self._and_or,
            nodes.CondExpr: self._conditional,
            nodes.Filter: self.filter,
            nodes.Call: self.call,
            nodes.List: lambda node: of(List(map(self.stored, node.items), True)),
            nodes.Tuple: lambda node: of(List(map(self.stored, node.items), True, "view")),
            nodes.Dict: self._dict,
            nodes.Concat: lambda node: concatenated(self.ledger, list(map(self.value, node.nodes)), node),
            nodes.Add: self._add,
            nodes.Neg: self._negative,
            **dict.fromkeys((nodes.Compare, nodes.Test, nodes.Not), lambda node: self.test(node).as_value()),
            **dict.fromkeys((nodes.Sub, nodes.Mul, nodes.Div, nodes.FloorDiv, nodes.Mod, nodes.Pow), self._binary),
        }

    @abstractmethod
    def call(self, node: nodes.Call, caller: Value | None = None) -> Value: ...

    def value(self, node: nodes.Node) -> Value:
        self.ledger.spend(1)
        if handler := self._values.get(type(node)):
            return handler(node)
        self.ledger.gaps[node] = f"a {type(node).__name__.lower()} expression"
        return self.ledger.opaque(node, "reads", join(*map(self.value, node.iter_child_nodes())))

    def stored(self, node: nodes.Node, in_container: bool = True) -> Value:
        """The value of something that is kept for later."""
        return self.kept(self.value(node), node, in_container)

    def kept(self, value: Value, node: nodes.Node, in_container: bool) -> Value:
        if in_container and any(type(shape) in (Scope, Macro, Loop) for shape, _, _ in value):
            self.ledger.gaps[node] = "a namespace, macro or loop that is kept in a list, dictionary or namespace"
        return access.reused(self.ledger, value, node)

    def test(self, node: nodes.Node) -> Branch:
        outer, self._testing = self._testing, True
        if type(node) is nodes.Not:
            outcome = self.test(node.node).negated()
        else:
            yes, no, causes = outcome = self._decide(node)
            if yes is not None and no is not None:
                self.outcomes.setdefault(node, []).append(outcome)
                outcome = Branch(yes | {(node, True)}, no | {(node, False)}, causes)
        self._testing = outer
        return outcome

    def _decide(self, node: Any) -> Branch:
        ledger, kind = self.ledger, type(node)
        if kind is nodes.Compare:
            subject, [first, *others] = self.value(node.expr), node.ops
            if not others:
                return compare(ledger, first.op, subject, self.value(first.expr), node)
            # Engines do not agree on what a chain of comparisons means.
            chain = join(subject, *[self.value(operand.expr) for operand in node.ops])
            if {getattr(case.shape, "kind", type(case.shape)) for case in chain} == {Kind.OPTION, Const}:
                return Branch(NOTHING, NOTHING, causes_in(chain))
            return caused_by(ledger.read(node, first.op, chain))
        if kind is nodes.Test:
            subject, (args, keywords) = self.value(node.node), self.arguments(node)
            return apply_test(ledger, node.name.removeprefix(_GO), subject, [*args, *keywords.values()], node)
        if kind is not nodes.And and kind is not nodes.Or:
            return truth(ledger, self.value(node), node)
        # `a or b` is `not (not a and not b)`.
        left = self.test(node.left) if kind is nodes.And else self.test(node.left).negated()
        if left.yes is not None:
            right = self._in_branch(left, node, lambda: self.test(node.right))
            right = right if kind is nodes.And else right.negated()
            causes = right.causes if left.no is None else left.causes | right.causes
            left = Branch(both(left.yes, right.yes), either(left.no, both(left.yes, right.no)), causes)
        return left if kind is nodes.And else left.negated()

    def _in_branch(self, test: Branch, node: nodes.Node, evaluate: Callable[[], Any]) -> Any:
        """Evaluates something only if `test` is true. It is a branch, since a macro in it may assign or raise."""
        found = []
        self.state.branch(test, node, lambda: found.append(evaluate()), None)
        return found[0] if found else ()

    def _and_or(self, node: nodes.And | nodes.Or) -> Value:
        left, goes_on = self.value(node.left), type(node) is nodes.And
        test = truth(self.ledger, left, node.left)
        test = test if goes_on else test.negated()
        right = self._in_branch(test, node, lambda: self.value(node.right))
        kept = tuple([case for case in left if type(case.shape) is not Const or bool(case.shape.value) != goes_on])
        return select(test, right, kept)

    def _conditional(self, node: nodes.CondExpr) -> Value:
        test, otherwise = self.test(node.test), node.expr2
        first = self._in_branch(test, node, lambda: self.value(node.expr1))
        second = self._in_branch(test.negated(), node, lambda: self.value(otherwise)) if otherwise else MISSING
        return select(test, first, second)

    def _name(self, node: nodes.Name) -> Value:
        self.names.add(node)
        return self.state.lookup(node.name, self._testing)

    def _literal(self, node: Any) -> Value:
        if (value := self.literals.get(node)) is None:
            value = self.literals[node] = literal(node.data if type(node) is nodes.TemplateData else node.value, node)
        return value

    def attribute(self, subject: Value, key: str, node: nodes.Node, by_dot: bool = False) -> Value:
        def one(case: Case) -> Value:
            if type(case.shape) is not Scope:
                return access.attribute(self.ledger, case, key, node, by_dot)
            if key.startswith("_"):
                self.ledger.private[node, key] = False
            if key not in case.shape.slots and key in access.METHODS:
                return self.ledger.opaque(node, "looks up", (case,))
            return self.state.read(case.shape, key, self._testing, node in self.appended_to)

        found = each(subject, one)
        is_choice = type(subject) is Bound and (subject.is_narrowed or len(found) > 1)
        if is_choice and all(type(case.shape) is not Scope for case in subject):
            return with_known_types(self.ledger, found, (cast(Bound, subject).token, access.place_name(key, by_dot)))
        return found

    def _item(self, node: nodes.Getitem) -> Value:
        subject, key = self.value(node.node), node.arg
        if type(key) is nodes.Slice:
            bounds = [self.value(end) if end else NONE for end in (key.start, key.stop, key.step)]
            return each(subject, lambda case: sliced(self.ledger, case, bounds, node))
        index = self.value(key)
        if type(name := constant(index)) is str:
            return self.attribute(subject, name, node)
        return subscript(self.ledger, subject, index, node)

    def arguments(self, node: Any) -> tuple[list[Value], Keywords]:
        args = [self.value(arg) for arg in node.args]
        keywords = {keyword.key: self.value(keyword.value) for keyword in node.kwargs}
        for spread in (node.dyn_args, node.dyn_kwargs):
            if spread is not None:
                self.ledger.gaps[spread] = "arguments that are spread from a list or dictionary"
                args.append(self.ledger.opaque(spread, "spreads", self.value(spread)))
        return args, keywords

    def filter(self, node: nodes.Filter, block: Value = BLANK) -> Value:
        """`block` is the text of the enclosing `filter` or `set` block, which the innermost filter takes."""
        if type(node.node) is nodes.Filter:
            subject = self.filter(node.node, block)
        else:
            subject = self.value(node.node) if node.node else block
        args, keywords = self.arguments(node)
        if node.name == "go index" and len(args) == 1:
            return subscript(self.ledger, subject, args[0], node)
        if node.name == "go slice" and len(args) <= 2:
            return each(subject, lambda case: sliced(self.ledger, case, [*args, NONE, NONE, NONE][:3], node))
        if node.name == "go string":
            return concatenated(self.ledger, [subject], node)
        if node.name == GENERATION:
            return subject
        return apply(Call(self.ledger, node.name.removeprefix(_GO), subject, args, keywords, node))

    def _dict(self, node: nodes.Dict) -> Value:
        keys = [self.value(pair.key) for pair in node.items]
        values = [self.stored(pair.value) for pair in node.items]
        names = list(map(constant, keys))
        if not all(type(name) in (str, int) for name in names):
            # Keys that may turn out equal are compared with one another.
            constants = [key for key, name in zip(keys, names, strict=True) if name is not None]
            return self.ledger.opaque(node, "uses as a key", join(*keys, *values), *constants)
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

    def _negative(self, node: nodes.Neg) -> Value:
        return binary(self.ledger, "-", literal(0, node), self.value(node.node), node)
