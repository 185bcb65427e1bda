"""Macro calls: each is analysed with its own arguments, and recursion is run to a fixed point."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from jinja2 import nodes

from chatproof.scan.flow.context import REBUILT_TURN
from chatproof.scan.flow.expressions import Expressions, Keywords
from chatproof.scan.flow.fields import Kind
from chatproof.scan.flow.values import (
    EITHER,
    MISSING,
    NOTHING,
    TEXT,
    Box,
    Field,
    Loop,
    Macro,
    Scope,
    Value,
    deps_of,
    flatten,
    join,
    join_all,
    of,
)
from chatproof.template.jinja.syntax import Parsed, walk

_STEPS_PER_CALL = 25


@dataclass(slots=True)
class _Frame:
    """A call in progress, and what the macro's calls to itself pass in, get back and depend on."""

    arguments: Keywords
    result: Value = NOTHING
    condition: Value = EITHER
    recursive: bool = False
    #: It called a macro further up the stack, whose result is not final yet.
    provisional: bool = False

    def grown(self, old: Value, new: Value) -> Value:
        if old.covers(new):
            return old
        self.condition = replace(self.condition)  # A new object, which tells the loop to go round again.
        return join(old, new)


class Macros(Expressions):
    def __init__(self, parsed: Parsed) -> None:
        super().__init__(parsed)
        self.loop_control: Scope | None = None
        self._frames: dict[nodes.Node, _Frame] = {}
        self._names: dict[nodes.Node, list[str]] = {}
        self._results: dict[Hashable, tuple[Value, list[nodes.Node]]] = {}

    @abstractmethod
    def block(self, body: Sequence[nodes.Node], start: int = 0) -> None: ...

    def define(self, node: nodes.Macro | nodes.CallBlock) -> Value:
        self.has_macros = True
        return of(Macro(node, self.state.scope))

    def call_macro(self, macro: Macro, args: list[Value], keywords: Keywords, node: nodes.Node) -> Value:
        context = self.context
        context.spend(_STEPS_PER_CALL)
        arguments = self._bind(macro, args, keywords, node)
        if macro.node in self._frames:
            return self._recur(macro, arguments)
        outer = context.facts, context.call_site, self.loop_control
        context.facts, context.call_site, self.loop_control = (
            self._facts_about(arguments),
            outer[1] or node,
            None,
        )
        key = self._signature(macro, arguments)
        if key in self._results:
            result, raised = self._results[key]
            for place in raised:
                context.fail(place)
        else:
            start, touched, newest = (
                len(context.raised),
                context.oldest_touched,
                self.state.new_scope(None).serial,
            )
            context.oldest_touched = newest
            frame = self._run(macro, arguments, node)
            result, is_pure = frame.result, context.oldest_touched == newest
            context.oldest_touched = min(touched, context.oldest_touched)
            if key and is_pure and not frame.provisional:
                self._results[key] = result, list(dict.fromkeys(context.raised[start:]))
        context.facts, context.call_site, self.loop_control = outer
        return result

    def _bind(self, macro: Macro, args: list[Value], keywords: Keywords, node: nodes.Node) -> Keywords:
        context = self.context
        names = [parameter.name for parameter in macro.node.args]
        scope = self.state.new_scope(macro.scope)
        arguments = scope.slots = {**dict(zip(names, args, strict=False)), **keywords}
        if extra := args[len(names) :]:
            arguments["varargs"] = of(context.box((node, "varargs"), entries=dict(enumerate(extra)), exact=True))
        if named := {key: value for key, value in keywords.items() if key not in (*names, "caller")}:
            keys = join_all(context.known(key, node, False) for key in named)
            arguments["kwargs"] = of(
                context.box((node, "kwargs"), entries=named, keys=keys, is_mapping=True, exact=True)
            )
        defaults = dict(zip(reversed(names), reversed(macro.node.defaults), strict=False))

        def fill_in() -> None:
            for name in names:
                if name not in arguments:
                    arguments[name] = self.value(defaults[name]) if name in defaults else MISSING

        self.state.within(scope, fill_in)
        return arguments

    def _facts_about(self, arguments: Keywords) -> dict[Hashable, object]:
        keys: list[Hashable] = [REBUILT_TURN]
        for atom in flatten(*arguments.values())[0]:
            if type(atom) is Field:
                keys += ("role", atom.owner), ("string", atom)
        return {key: self.context.facts[key] for key in keys if key in self.context.facts}

    def _signature(self, macro: Macro, arguments: Keywords) -> Hashable:
        """All that the call can see, or None when lists may be changed in place."""
        if self.mutable:
            return None
        seen, macros, growth = list(arguments.values()), [macro], 0
        for each in macros:
            if each.node not in self._names:
                self._names[each.node] = list({n.name for n in walk(each.node) if type(n) is nodes.Name})
            own = {parameter.name for parameter in each.node.args}
            free = [self.state.lookup(name, each.scope) for name in self._names[each.node] if name not in own]
            self.context.spend(len(free) + 2)
            seen += free
            for shape in flatten(*free, *arguments.values())[0]:
                if type(shape) is Macro and shape not in macros:
                    macros.append(shape)
                elif type(shape) is Box or type(shape) is Loop:
                    growth = self.context.growth
        values = tuple([(value.shapes, value.parts, value.deps) for value in seen])
        return macro, tuple(arguments), values, frozenset(self.context.facts.items()), growth

    def _run(self, macro: Macro, arguments: Keywords, node: nodes.Node) -> _Frame:
        state = self.state
        frame = self._frames[macro.node] = _Frame(arguments)

        def body() -> None:
            scope = state.new_scope(macro.scope)
            scope.slots.update(frame.arguments)
            text = state.capture(lambda: state.within(scope, lambda: self.block(macro.node.body)), node)
            if frame.recursive:
                text = frame.grown(frame.result, state.widened(frame.result, text, Kind.ITEMS))
            frame.result = text

        body()
        if frame.recursive:
            self.context.facts = {}  # They held for the first call only.
            state.repeat(lambda: frame.condition, node, body, Kind.ITEMS)
        del self._frames[macro.node]
        return frame

    def _recur(self, macro: Macro, arguments: Keywords) -> Value:
        frame = self._frames[macro.node]
        frames = list(self._frames.values())
        for inner in frames[[each is frame for each in frames].index(True) + 1 :]:
            inner.provisional = True
        frame.recursive = True
        frame.condition = frame.condition.depending_on(deps_of(test for _, _, test in self.context.conditions))
        for name, value in arguments.items():
            old = frame.arguments.get(name, NOTHING)
            # A `call` block is a new closure on each pass, and the newest sees all that the older ones did.
            newer = {shape.node: shape for shape in value.shapes if type(shape) is Macro}
            old = replace(old, shapes=frozenset(newer.get(s.node, s) if type(s) is Macro else s for s in old.shapes))
            frame.arguments[name] = frame.grown(old, self.state.widened(old, value, Kind.ITEMS))
        return join(frame.result, Value(frozenset((TEXT,))))
