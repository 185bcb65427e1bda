"""Evaluates expressions to abstract values."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from jinja2 import nodes

from chatproof.scan.flow import access
from chatproof.scan.flow.arithmetic import binary, concatenated, number_range
from chatproof.scan.flow.call import Call
from chatproof.scan.flow.context import Context
from chatproof.scan.flow.decisions import NEAR, apply_test, as_test, compare, negate, triggers_on
from chatproof.scan.flow.fields import Kind
from chatproof.scan.flow.filters import MUTATORS, apply
from chatproof.scan.flow.state import State
from chatproof.scan.flow.values import (
    EITHER,
    MISSING,
    NONE,
    NOTHING,
    OPAQUE,
    TEXT,
    Box,
    Builtin,
    Cause,
    Known,
    Loop,
    Macro,
    Scope,
    Value,
    deps_of,
    flatten,
    join_all,
    of,
    truth,
)
from chatproof.template.jinja.fold import LONGEST, size_of
from chatproof.template.jinja.syntax import Parsed

Keywords = dict[str, Value]


def _any_folded(constants: list[Value]) -> bool:
    return any(value.only().folded for value in constants)


class Expressions(ABC):
    def __init__(self, parsed: Parsed) -> None:
        self.parsed = parsed
        self.context = Context()
        self.state = State(self.context)
        self.has_macros = False
        # A list that something may append to is not a constant.
        self.mutable = any(type(node) is nodes.Getattr and node.attr in MUTATORS for node in parsed.all_nodes)
        self._handlers: dict[type, Callable[[Any], Value]] = {
            nodes.Const: lambda node: self.context.known(node.value, node, False),
            nodes.TemplateData: lambda node: self.context.known(node.data, node, False),
            nodes.Name: self._name,
            nodes.Getattr: lambda node: self._attribute(node, self.value(node.node), node.attr),
            nodes.Getitem: self._item,
            nodes.Compare: self._compare,
            nodes.And: self._logic,
            nodes.Or: self._logic,
            nodes.Not: lambda node: negate(self.test(node.node)),
            nodes.CondExpr: self._conditional,
            nodes.Test: self._apply_test,
            nodes.Filter: self.filter,
            nodes.Call: self.call,
            nodes.List: self._list,
            nodes.Tuple: self._list,
            nodes.Dict: self._dict,
            nodes.Concat: lambda node: self._chain("~", node.nodes, node),
            nodes.Add: self._add,
            nodes.Neg: self._sign,
            nodes.Pos: self._sign,
            **dict.fromkeys((nodes.Sub, nodes.Mul, nodes.Div, nodes.FloorDiv, nodes.Mod, nodes.Pow), self._binary),
        }

    @abstractmethod
    def call_macro(self, macro: Macro, args: list[Value], keywords: Keywords, node: nodes.Node) -> Value: ...

    def value(self, node: nodes.Node) -> Value:
        self.context.spend(1)
        if handler := self._handlers.get(type(node)):
            return handler(node)
        self.context.gaps[node] = f"a {type(node).__name__.lower()} expression"
        return access.opaque(self.context, "reads", join_all(map(self.value, node.iter_child_nodes())), (), node)

    def test(self, node: nodes.Node) -> Value:
        value = self.value(node)
        return value if value.shapes is EITHER.shapes else as_test(self.context, value, node)

    def _name(self, node: nodes.Name) -> Value:
        return self._narrowed(node, self.state.lookup(node.name, self.state.scope))

    def _attribute(self, node: nodes.Node, subject: Value, key: str) -> Value:
        return self._narrowed(node, access.attribute(self.context, subject, key, node))

    def _narrowed(self, node: nodes.Node, value: Value) -> Value:
        """Leaves out the shapes that an enclosing test on this same place has ruled out."""
        if len(value.shapes) < 2 or not self.context.facts:
            return value
        possible = value.shapes & self.context.facts.get(("shapes", self._place(node)), value.shapes)
        if not possible or len(possible) == len(value.shapes):
            return value
        return Value(possible, value.parts if TEXT in possible or OPAQUE in possible else NOTHING.parts, value.deps)

    def _place(self, node: nodes.Node) -> Hashable:
        """Names a variable, or a fixed path into one, for as long as the variable keeps its value."""
        path = []
        while type(node) is nodes.Getattr or (type(node) is nodes.Getitem and type(node.arg) is nodes.Const):
            path.append(node.attr if type(node) is nodes.Getattr else node.arg.value)  # type: ignore[union-attr]
            node = node.node
        if type(node) is not nodes.Name:
            return None
        root = self.state.lookup(node.name, self.state.scope)
        if path and (self.mutable or any(type(shape) is Scope for shape in root.shapes)):
            only = root.only()
            if self.mutable or type(only) is not Scope:
                return None
            root = only.slots.get(path[-1], MISSING)
        return node.name, root, *path

    def _item(self, node: nodes.Getitem) -> Value:
        subject, key = self.value(node.node), node.arg
        if type(key) is nodes.Const and type(key.value) is str:
            return self._attribute(node, subject, key.value)
        if type(key) is nodes.Slice:
            bounds = [self.value(bound) if bound else NONE for bound in (key.start, key.stop, key.step)]
            return access.sliced(self.context, subject, bounds, node)
        # The same subscript names the same message, so a test on one use holds for the next.
        return access.item(self.context, subject, self.value(key), node, self.parsed.source_of(key))

    def _compare(self, node: nodes.Compare) -> Value:
        left, results = self.value(node.expr), []
        for operand in node.ops:
            right = self.value(operand.expr)
            results.append(compare(self.context, operand.op, left, right, node))
            left = right
        return results[0] if len(results) == 1 else EITHER.depending_on(deps_of(results))

    def _under(self, test: Value, side: bool, node: nodes.Node, evaluate: Callable[[], Value]) -> Value:
        """Evaluates one arm of a choice. It runs as a branch, since a macro in it may assign."""
        found = [NOTHING]

        def run() -> None:
            found[0] = evaluate()

        if self.has_macros:
            self.state.branch(test, node, run if side else lambda: None, None if side else run)
        else:
            self.state.assuming(test, side, node, run)
        return found[0]

    def _logic(self, node: nodes.And | nodes.Or) -> Value:
        goes_on = type(node) is nodes.And
        left = self.test(node.left)
        outcome = truth(left)
        if outcome is not None:
            return self.value(node.right).depending_on(left.deps) if outcome == goes_on else left
        right = self._under(left, goes_on, node, lambda: self.value(node.right))
        tested = right if right.shapes is EITHER.shapes else as_test(self.context, right, node.right)
        kept = left.shapes
        if left.is_constant():
            kept = frozenset(s for s in kept if type(s) is Known and bool(s.value) != goes_on)
        if kept | right.shapes <= EITHER.shapes:
            result = Value(kept | right.shapes, deps=left.deps | right.deps)
        else:
            result = self.context.fallback(Value(kept, left.parts, left.deps), tested, node, goes_on)
        sides = [value.implies or ((), ()) for value in (left, tested)]
        both = sides[0][not goes_on] + sides[1][not goes_on]
        other = dict(sides[1][goes_on])
        either = tuple((key, allowed | other[key]) for key, allowed in sides[0][goes_on] if key in other)
        return Value(result.shapes, result.parts, result.deps, (both, either) if goes_on else (either, both))

    def _conditional(self, node: nodes.CondExpr) -> Value:
        test = self.test(node.test)
        arms = (node.expr1, node.expr2)
        outcome = truth(test)
        if outcome is not None:
            arm = arms[not outcome]
            return self.value(arm) if arm else MISSING
        first = self._under(test, True, node, lambda: self.state.settled(self.value(node.expr1)))
        second = MISSING
        if (otherwise := node.expr2) is not None:
            second = self._under(test, False, node, lambda: self.state.settled(self.value(otherwise)))
        return self.context.select(test, first, second, node)

    def _arguments(self, node: Any) -> tuple[list[Value], Keywords]:
        args = [self.value(arg) for arg in node.args]
        keywords = {keyword.key: self.value(keyword.value) for keyword in node.kwargs}
        for spread in filter(None, (node.dyn_args, node.dyn_kwargs)):
            value = self.value(spread)
            only = value.only()
            if type(only) is Known and isinstance(only.value, list | tuple | dict):
                entries = only.value.items() if isinstance(only.value, dict) else enumerate(only.value)
                spread_out = {key: self.context.known(entry, spread).depending_on(value.deps) for key, entry in entries}
            elif type(only) is Box and only.exact:
                spread_out = {key: entry.depending_on(value.deps) for key, entry in only.entries.items()}
            else:
                self.context.gaps[spread] = "arguments spread from a computed value"
                spread_out = dict.fromkeys(range(4), Value(frozenset((OPAQUE,)), deps=value.deps))
            args += [entry for key, entry in spread_out.items() if not isinstance(key, str)]
            keywords |= {key: entry for key, entry in spread_out.items() if isinstance(key, str)}
        return args, keywords

    def _apply_test(self, node: nodes.Test) -> Value:
        subject = self.value(node.node)
        args, keywords = self._arguments(node)
        place = self._place(node.node) if len(subject.shapes) > 1 else None
        return apply_test(self.context, node.name, subject, [*args, *keywords.values()], node, place)

    def filter(self, node: nodes.Filter, block: Value = NOTHING) -> Value:
        """`block` is the text of the enclosing `filter` or `set` block, where the innermost filter has none."""
        if type(node.node) is nodes.Filter:
            subject = self.filter(node.node, block)
        else:
            subject = self.value(node.node) if node.node else block
        return apply(Call(self.context, node.name, subject, *self._arguments(node), node))

    def call(self, node: nodes.Call, caller: Value | None = None) -> Value:
        context, target = self.context, node.node
        if isinstance(target, nodes.Getattr | nodes.Getitem):
            subject = self.value(target.node)
            key = self.value(target.arg).only() if isinstance(target, nodes.Getitem) else Known(target.attr)
            name = key.value if type(key) is Known and isinstance(key.value, str) else ""
            if name.startswith("_"):
                context.keys[target, name] = None
            if type(loop := subject.only()) is Loop:
                return self._loop_method(loop, name, self._arguments(node)[0], node)
            if name and not any(type(atom) is Macro for atom in flatten(subject)[0]):
                return apply(Call(context, "." + name, subject, *self._arguments(node), node))
        callee = self.value(target)
        args, keywords = self._arguments(node)
        if caller:
            keywords["caller"] = caller
        if (only := callee.only()) and not callee.deps:
            return self._call_one(callee, only, args, keywords, node)
        choice = EITHER.depending_on(callee.deps)
        result = join_all(
            self._under(choice, True, node, partial(self._call_one, callee, shape, args, keywords, node))
            for shape in callee.shapes
        )
        return context.select(choice, result, NOTHING, node)

    def _call_one(self, callee: Value, shape: Any, args: list[Value], keywords: Keywords, node: nodes.Call) -> Value:
        context = self.context
        if type(shape) is Macro:
            return self.call_macro(shape, args, keywords, node)
        name = shape.name if type(shape) is Builtin else None
        if name == "raise_exception" or shape in MISSING.shapes or getattr(shape, "kind", None) is Kind.OPTION:
            context.fail(node)  # Calling what does not exist is another way to raise.
            return context.known("", node)
        if name == "strftime_now":
            atoms, deps = flatten(*args)
            read = triggers_on(context, atoms, node, "formats the date with")
            date = context.field(Kind.CLOCK, node).depending_on(frozenset(deps) | context.decided_by(*read))
            return concatenated(context, date, *args)
        if name == "range":
            return number_range(context, args, node)
        if name in ("namespace", "dict"):
            return self._record(name, args, keywords, node)
        inputs = [*args, *keywords.values()]
        if name == "lipsum":
            random = context.decided_by(context.trigger(Cause.RANDOM, node, "lipsum"))
            return concatenated(context, *inputs).depending_on(random)
        context.gaps[node] = f"{name}()" if name else "a call to a computed value"
        return access.opaque(
            context,
            "calls",
            Value(callee.shapes - {shape} if name else callee.shapes, callee.parts),
            inputs,
            node,
        )

    def _record(self, name: str, args: list[Value], keywords: Keywords, node: nodes.Node) -> Value:
        context = self.context
        entries: Keywords = {}
        rest = keys = NOTHING
        for arg in args:
            only = arg.only()
            if (type(only) is Known and isinstance(only.value, dict)) or (
                type(only) is Box and only.exact and only.is_mapping
            ):
                names = only.value if isinstance(only, Known) else only.entries
                entries |= {key: access.attribute(context, arg, key, node) for key in names if isinstance(key, str)}
            elif name == "dict":
                rest, keys = (
                    access.opaque(context, "copies", arg, (), node),
                    access.keys_of(context, arg, node),
                )
                if getattr(only, "kind", None) is Kind.MESSAGE:
                    rest = access.values_of(context, arg, node)
                    entries |= {key: access.attribute(context, arg, key, node) for key in ("role", "content")}
            else:
                context.gaps[node] = "a namespace built from a computed value"
        entries |= keywords
        if name == "dict":
            keys = join_all([keys, *(context.known(key, node, False) for key in entries)])
            return of(context.box(node, rest, entries=entries, keys=keys, is_mapping=True, exact=not rest.shapes))
        namespace = self.state.new_scope(None)
        namespace.slots.update(entries)
        return of(namespace)

    def _loop_method(self, loop: Loop, name: str, args: list[Value], node: nodes.Node) -> Value:
        context = self.context
        if name != "cycle":
            changed = compare(context, "ne", join_all(args), join_all(args), node)
            return EITHER.depending_on(changed.deps)
        choices = join_all(args)
        deps = self.state.lookup("loop", self.state.scope).deps
        if len(args) > NEAR:
            deps |= context.decided_by(context.trigger(Cause.COUNT, node, "cycles", [loop.of], [len(args)]))
        return context.select(EITHER.depending_on(deps), choices, NOTHING, node)

    def _constants(self, values: list[Value]) -> list[Any] | None:
        shapes = [value.only() for value in values]
        if self.mutable or any(type(shape) is not Known for shape in shapes) or deps_of(values):
            return None
        constants = [shape.value for shape in shapes]
        return constants if size_of(constants) <= LONGEST else None

    def _list(self, node: nodes.List | nodes.Tuple) -> Value:
        items = [self.value(item) for item in node.items]
        if (constants := self._constants(items)) is not None:
            return self.context.known(
                constants if type(node) is nodes.List else tuple(constants), node, _any_folded(items)
            )
        if self.mutable and type(node) is nodes.List:
            return of(self.context.box(node, join_all(items)))
        return of(self.context.box(node, entries=dict(enumerate(items)), exact=True))

    def _dict(self, node: nodes.Dict) -> Value:
        keys = [self.value(pair.key) for pair in node.items]
        values = [self.value(pair.value) for pair in node.items]
        names = [key.only().value for key in keys if type(key.only()) is Known and not key.deps]
        if len(names) < len(keys) or not all(isinstance(name, str | int | None) for name in names):
            return of(self.context.box((node, "open"), join_all(values), keys=join_all(keys), is_mapping=True))
        if (constants := self._constants(values)) is not None:
            return self.context.known(dict(zip(names, constants, strict=True)), node, _any_folded(values))
        entries = dict(zip(names, values, strict=True))
        return of(self.context.box(node, entries=entries, keys=join_all(keys), is_mapping=True, exact=not self.mutable))

    def _add(self, node: nodes.Add) -> Value:
        operands: list[nodes.Expr] = []
        left: nodes.Expr = node
        while type(left) is nodes.Add:
            operands.append(left.right)
            left = left.left
        return self._chain("+", [left, *reversed(operands)], node)

    def _chain(self, operator: str, operands: list[nodes.Expr], node: nodes.Node) -> Value:
        """Neighbouring constants fold first, so that words cut into pieces are seen whole."""
        context = self.context
        values: list[Value] = []
        start = node
        for operand in operands:
            value = self.value(operand)
            folded = context.folded(operator, (values[-1], value), start) if values else None
            if folded and (len(values) == 1 or all(isinstance(c, str) for c in folded.constants())):
                values[-1] = folded
                if type(only := folded.only()) is Known and only.node is start:
                    self.state.joined[only] = start, operand
            else:
                values.append(value)
                start = operand
        if len(values) > 1 and (operator == "~" or any(type(getattr(v.only(), "value", None)) is str for v in values)):
            return concatenated(context, *values)
        result = values[0]
        for value in values[1:]:
            result = binary(context, operator, result, value, node)
        return result

    def _binary(self, node: nodes.BinExpr) -> Value:
        return binary(self.context, node.operator, self.value(node.left), self.value(node.right), node)

    def _sign(self, node: nodes.UnaryExpr) -> Value:
        value = self.value(node.node)
        if type(node.node) is nodes.Const and isinstance(node.node.value, int | float):
            return self.context.known(node.node.value * (-1 if node.operator == "-" else 1), node, False)
        return binary(self.context, node.operator, self.context.known(0, node, False), value, node)
