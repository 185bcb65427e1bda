"""What one run of the analysis has seen so far: shapes, triggers, influences, facts and its budget."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import product
from math import prod
from typing import Any

from jinja2.nodes import Node

from chatproof.scan.flow.fields import ALL_ROLES, Kind
from chatproof.scan.flow.values import (
    DIVERGENT,
    FALSE,
    MISSING,
    NONE,
    NOTHING,
    OPAQUE,
    TRUE,
    Box,
    Cause,
    Field,
    Influence,
    Known,
    Number,
    Shape,
    Trigger,
    Value,
    deps_of,
    flatten,
    join,
    join_all,
    of,
)
from chatproof.template.jinja.fold import UNDEFINED, Exhausting, Fails, NotFolded, fold, size_of

# Steps, not seconds, so that a verdict is the same on every machine.
_BUDGET = 250_000
_MOST_COMBINATIONS = 64
# llama.cpp does these on bytes and ASCII, and prints only strings and integers as Python does.
_ON_BYTES = {"length", "slice[]", "item", "lower", "upper", "trim", "list", ".lower", ".upper", ".strip"}
_PICKS = {"item", ".get", "first", "last", "default"}
_PRINTS = {"~", "string"}
_SELECTS = {"*", "item", "slice[]", ".get", "format", ".format", "%", "default", "replace", ".replace"}


#: The fact that holds the role of a message which the template built itself, from several others.
REBUILT_TURN = ("role", "rebuilt")


class OutOfBudget(Exception):
    pass


class Context:
    def __init__(self) -> None:
        self.steps = 0
        #: Rises whenever a Box grows, so that a loop knows to go round again.
        self.growth = 0
        #: What the enclosing tests have established.
        self.facts: dict[Hashable, Any] = {}
        #: The enclosing tests, as (node, side taken, value).
        self.conditions: list[tuple[Node, bool, Value]] = []
        #: Influences that act without passing through the output, such as raising an error.
        self.side_effects: set[Influence] = set()
        self.raised: list[Node] = []
        #: The outermost macro call in progress. Lists that it builds are kept apart from other calls' lists.
        self.call_site: Node | None = None
        #: The step at which each attribute of a namespace was last read.
        self.reads: dict[tuple[Shape, str], int] = {}
        #: The serial of the oldest namespace that the current macro call has used.
        self.oldest_touched = 0
        self.gaps: dict[Node, str] = {}
        self.exhausting: dict[Node, str] = {}
        #: Attribute names, item keys and format strings, which may reach into Python.
        self.keys: dict[tuple[Node, str], None] = {}
        self.formats: dict[tuple[Node, str], None] = {}
        self._interned: dict[Hashable, Any] = {}

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > _BUDGET:
            raise OutOfBudget

    def known(self, value: Any, node: Node, folded: bool = True) -> Value:
        if value is None or value is UNDEFINED:
            return NONE if value is None else MISSING
        if type(value) is bool:
            return TRUE if value else FALSE
        key = (node, value) if type(value) is str else (node, repr(value), None)
        found: Value | None = self._interned.get(key)
        if found is None:
            found = self._interned[key] = of(Known(value, node, folded))
        return found

    def field(
        self,
        kind: Kind,
        owner: Hashable = None,
        skipped: int = 0,
        edit: Influence | None = None,
        roles: frozenset[str] = ALL_ROLES,
    ) -> Value:
        key = (kind, owner, skipped, edit, roles)
        found: Value | None = self._interned.get(key)
        if found is None:
            found = self._interned[key] = of(Field(*key))
        return found

    def number(self, counted: Kind, offset: int | None = 0, measure: Trigger | None = None) -> Value:
        key = (Number, counted, offset, measure)
        found: Value | None = self._interned.get(key)
        if found is None:
            found = self._interned[key] = of(Number(counted, offset, measure))
        return found

    def box(self, site: Hashable, rest: Value = NOTHING, **options: Any) -> Box:
        box: Box | None = self._interned.get((Box, site, self.call_site))
        if box is None:
            box = self._interned[Box, site, self.call_site] = Box(rest=rest, **options)
        else:
            for key, value in options.get("entries", {}).items():
                box.entries[key] = self.grown(box.entries.get(key, NOTHING), value)
            box.keys = self.grown(box.keys, options.get("keys", NOTHING))
            box.rest = self.grown(box.rest, rest)
        return box

    def grown(self, old: Value, new: Value) -> Value:
        if old.covers(new):
            return old
        self.growth += 1
        self.spend(len(old.shapes) >> 4)
        return join(old, new)

    def roles_of(self, field: Field) -> frozenset[str]:
        roles: frozenset[str] = self.facts.get(("role", field.owner), ALL_ROLES)
        return field.roles.intersection(roles, self.facts.get(REBUILT_TURN, ALL_ROLES))

    def trigger(
        self, cause: Cause, node: Node, operation: str, fields: Iterable[Kind] = (), words: Iterable[Any] = ()
    ) -> Trigger:
        trigger: Trigger | None = self._interned.get((cause, node))
        if trigger is None:
            trigger = self._interned[cause, node] = Trigger(cause, node, operation)
        trigger.fields.update(fields)
        trigger.words.update(map(str, words))
        return trigger

    def influence(self, trigger: Trigger, node: Node, action: str, slot: Hashable = None) -> Influence:
        key = (trigger, node, action, slot)
        influence: Influence | None = self._interned.get(key)
        if influence is None:
            influence = self._interned[key] = Influence(trigger, node, action)
        return influence

    def decided_by(self, *triggers: Trigger) -> frozenset[Influence]:
        return frozenset([self.influence(trigger, trigger.node, "decides") for trigger in triggers])

    def caused_by(
        self,
        deps: Iterable[Influence],
        node: Node,
        action: str,
        when_true: Iterable[Shape] = (),
        when_false: Iterable[Shape] = (),
        slot: Hashable = None,
    ) -> frozenset[Influence]:
        """One influence at `node` for each trigger behind `deps`."""
        nearest: dict[Trigger, int] = {}
        for dep in deps:
            nearest[dep.trigger] = min(dep.distance, nearest.get(dep.trigger, dep.distance))
        caused = []
        for trigger, distance in nearest.items():
            influence = self.influence(trigger, node, action, slot)
            influence.distance = min(distance + 1, influence.distance or distance + 1)
            influence.when_true.update(when_true)
            influence.when_false.update(when_false)
            self.spend(1 + ((len(influence.when_true) + len(influence.when_false)) >> 4))
            caused.append(influence)
        return frozenset(caused)

    def select(self, test: Value, first: Value, second: Value, node: Node, slot: Hashable = None) -> Value:
        """`first if test else second`."""
        joined = join(first, second)
        self.spend((len(joined.shapes) + len(joined.parts) + len(joined.deps)) >> 5)
        if not test.deps or _is_one_value(joined.only()):
            return joined
        left, right = flatten(first)[0], flatten(second)[0]
        caused = self.caused_by(test.deps, node, "selects", left - right, right - left, slot)
        return Value(joined.shapes, joined.parts, joined.deps | caused)

    def fallback(self, value: Value, instead: Value, node: Node, side: bool = False) -> Value:
        """`value`, or `instead` when the test on `value` comes out as `side`."""
        atoms = flatten(instead)[0] if value.deps else set()
        caused = self.caused_by(value.deps, node, "selects", atoms if side else (), () if side else atoms, "or")
        return join(value, instead).depending_on(caused)

    def controlled(self, node: Node, action: str, atoms: Iterable[Shape] = ()) -> frozenset[Influence]:
        """Influences for something that happens only because the enclosing tests allow it."""
        return self.caused_by(deps_of(test for _, _, test in self.conditions), node, action, atoms)

    def fail(self, node: Node) -> None:
        self.raised.append(node)
        self.side_effects |= self.controlled(node, "raises")

    def folded(
        self, name: str, operands: Sequence[Value], node: Node, keywords: dict[str, Value] | None = None
    ) -> Value | None:
        """The operation on every combination of constant operands, or None if that cannot be done."""
        inputs = [*operands, *keywords.values()] if keywords else operands
        for value in inputs:
            if not value.is_constant():
                return None
        if prod([len(value.shapes) for value in inputs]) > _MOST_COMBINATIONS:
            return None
        try:
            results = list(self._results(name, inputs, len(operands), list(keywords or ()), node))
        except NotFolded as reason:
            if isinstance(reason, Exhausting):
                self.exhausting[node] = "builds an enormous value"
            return None
        deps = deps_of(inputs)
        if not results:
            self.side_effects |= self.caused_by(deps, node, "raises")
            return MISSING.depending_on(deps)
        result = join_all(results)
        if deps and name in _SELECTS and len(result.shapes) > 1:
            deps |= self.caused_by(deps, node, "selects", result.shapes)
        return result.depending_on(deps)

    def _results(
        self, name: str, inputs: Sequence[Value], positional: int, keywords: list[str], node: Node
    ) -> Iterator[Value]:
        # An item of a literal is as fixed as the literal.
        is_new = name not in _PICKS or any(getattr(shape, "folded", False) for shape in inputs[0].shapes)
        for constants in product(*[value.constants() for value in inputs]):
            try:
                result = fold(name, constants[:positional], dict(zip(keywords, constants[positional:], strict=True)))
            except Fails:
                if name in ("/", "//", "%", ".index"):
                    self.side_effects |= self.caused_by(deps_of(inputs), node, "raises")
                continue
            self.spend(1 + ((size_of(result) + size_of(constants[0])) >> 7))
            known = self.known(result, node, is_new)
            if _diverges(name, constants):
                known = Value(frozenset((OPAQUE,)), known.shapes | {DIVERGENT})
            yield known


def _is_one_value(shape: Shape | None) -> bool:
    if type(shape) is Field:
        return shape.owner == "messages" and shape.kind is Kind.MESSAGES
    return type(shape) is Known


def _diverges(name: str, constants: tuple[Any, ...]) -> bool:
    if name in _PRINTS:
        return any(item is None or isinstance(item, list | tuple | dict) for item in constants)
    return name in _ON_BYTES and isinstance(constants[0], str) and not constants[0].isascii()
