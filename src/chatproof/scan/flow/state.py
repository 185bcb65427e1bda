"""Variables and output, and how they merge after a branch or a loop."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

from jinja2 import nodes

from chatproof.scan.flow.access import items_of, values_of
from chatproof.scan.flow.context import Context, OutOfBudget
from chatproof.scan.flow.decisions import NEAR
from chatproof.scan.flow.fields import Kind, variable_kind
from chatproof.scan.flow.values import (
    MISSING,
    NOTHING,
    REPEATS,
    TEXT,
    Builtin,
    Cause,
    Field,
    Influence,
    Known,
    Number,
    Scope,
    Shape,
    Value,
    flatten,
    of,
    truth,
)

_BUILTINS = {
    name: of(Builtin(name))
    for name in (
        "range",
        "dict",
        "namespace",
        "lipsum",
        "cycler",
        "joiner",
        "raise_exception",
        "strftime_now",
    )
}
_MOST_PASSES = 40
# Flags that are still turning on after this many passes are counting the passes.
_SETTLING_PASSES = 4

Slot = tuple[Scope, str]
Condition = tuple[nodes.Node, bool]


@dataclass(slots=True)
class Output:
    """What a stretch of the template writes."""

    atoms: set[Shape] = field(default_factory=set)
    deps: set[Influence] = field(default_factory=set)
    #: Constants written one after another, which the model reads as one text.
    run: list[Known] = field(default_factory=list)
    #: Nothing but `run` has been written.
    constant: bool = True


class State:
    def __init__(self, context: Context) -> None:
        self.context = context
        self._serials = count(1)
        self.scope = Scope(0)
        self.output = Output()
        self.capturing = 0
        #: Each string that is written, with each set of conditions under which it is.
        self.written: dict[Known, set[tuple[Condition, ...]]] = {}
        #: For a default that a branch overwrites, the side on which it survives.
        self.survives: dict[Known, set[Condition]] = {}
        #: For a text joined from several writes, its first and last node.
        self.joined: dict[Known, tuple[nodes.Node, nodes.Node]] = {}
        self._trail: dict[Slot, Value | None] = {}
        self._oldest_unrecorded = 0

    def new_scope(self, parent: Scope | None) -> Scope:
        return Scope(next(self._serials), parent)

    def lookup(self, name: str, scope: Scope | None) -> Value:
        while scope is not None:
            if (value := scope.slots.get(name)) is not None:
                return value
            scope = scope.parent
        return _BUILTINS.get(name) or self.context.field(variable_kind(name), name)

    def within(self, scope: Scope, body: Callable[[], None]) -> None:
        outer, self.scope = self.scope, scope
        body()
        self.scope = outer

    def _current(self, slot: Slot) -> Value:
        scope, name = slot
        is_namespace = scope.parent is None and scope.serial
        return scope.slots.get(name, MISSING) if is_namespace else self.lookup(name, scope)

    def store(self, scope: Scope, name: str, value: Value) -> None:
        if scope.serial < self._oldest_unrecorded and (scope, name) not in self._trail:
            self._trail[scope, name] = scope.slots.get(name)
        scope.slots[name] = value

    def write(self, value: Value) -> None:
        output, only = self.output, value.only()
        output.deps |= value.deps
        if type(only) is Known and not isinstance(only.value, list | tuple | dict):
            if only.value != "":
                output.run.append(only)
            return
        self.flush()
        output.constant = False
        atoms, deps = flatten(self.settled(value))
        self.context.spend(len(atoms) >> 4)
        output.deps |= deps
        self._note(atoms)

    def settled(self, value: Value) -> Value:
        """Fixes whose turn edited text belongs to, while the tests that say so are in force."""
        if not value.deps:
            return value
        context = self.context

        def settle(shapes: frozenset[Shape]) -> frozenset[Shape]:
            return frozenset(
                context.field(s.kind, s.owner, s.skipped, s.edit, context.roles_of(s)).only()
                if type(s) is Field and s.edit
                else s
                for s in shapes
            )

        return Value(settle(value.shapes), settle(value.parts), value.deps, value.implies)

    def _note(self, atoms: set[Shape]) -> None:
        self.output.atoms |= atoms
        if self.capturing:
            return
        conditions = None
        for atom in atoms:
            if type(atom) is Known and atom.node is not None:
                if conditions is None:
                    conditions = tuple([condition[:2] for condition in self.context.conditions])
                self.written.setdefault(atom, set()).add(conditions)

    def flush(self) -> None:
        if self.output.run:
            self.output.constant = False
            self._note({self._joined_run()})

    def _joined_run(self) -> Known:
        run, self.output.run = self.output.run, []
        placed = [known.node for known in run if known.node is not None]
        if len(run) == 1 or not placed:
            return run[0]
        text = "".join([str(known.value) for known in run[:100_000]])
        self.context.spend(len(text) >> 7)
        known: Known = self.context.known(text, placed[0], False).only()
        self.joined[known] = placed[0], placed[-1]
        return known

    def capture(self, body: Callable[[], None], node: nodes.Node) -> Value:
        """What `body` writes, as a value."""
        outer, self.output = self.output, Output()
        self.capturing += 1
        try:
            body()
            deps = frozenset(self.output.deps)
            if self.output.constant:
                text = self._joined_run() if self.output.run else Known("")
                return self.context.known(str(text.value), text.node or node).depending_on(deps)
            self.flush()
            return Value(frozenset((TEXT,)), frozenset(self.output.atoms), deps)
        finally:
            self.output = outer
            self.capturing -= 1

    def assuming(self, test: Value, side: bool, node: nodes.Node, body: Callable[[], object]) -> None:
        """Runs `body` with what that outcome of `test` establishes."""
        context = self.context
        outer = context.facts
        if test.implies and (learnt := test.implies[not side]):
            context.facts = dict(outer)
            for key, allowed in learnt:
                context.facts[key] = context.facts.get(key, allowed) & allowed
        context.conditions.append((node, side, test))
        body()
        context.conditions.pop()
        context.facts = outer

    def _attempt(
        self, test: Value, side: bool, node: nodes.Node, body: Callable[[], None]
    ) -> tuple[dict[Slot, Value], Output]:
        """Runs `body`, then undoes its assignments and returns them, with what it wrote."""

        def run() -> None:
            body()
            self.flush()
            if test.implies:
                self._note_engine_test(node)

        saved = self._trail, self._oldest_unrecorded, self.output
        self._trail, self._oldest_unrecorded, self.output = {}, next(self._serials), Output()
        try:
            self.assuming(test, side, node, run)
            changes = {}
            for (scope, name), old in self._trail.items():
                changes[scope, name] = scope.slots.pop(name)
                if old is not None:
                    scope.slots[name] = old
            self.context.spend(len(changes))
            return changes, self.output
        finally:
            self._trail, self._oldest_unrecorded, self.output = saved

    def _note_engine_test(self, node: nodes.Node) -> None:
        """Text written only when `tools` is None, or only when it is undefined, is written by one engine."""
        context = self.context
        for kind in (Kind.TOOLS, Kind.DOCUMENTS):
            if context.facts.get(("presence", kind)) in ({"none"}, {"undefined"}) and self.output.atoms:
                trigger = context.trigger(Cause.ENGINE, getattr(node, "test", None) or node, "absent", [kind])
                self.output.deps |= context.caused_by(context.decided_by(trigger), node, "selects", self.output.atoms)

    def _absorb(self, test: Value, first: Output, second: Output, node: nodes.Node) -> None:
        if not (first.atoms or second.atoms or first.deps or second.deps):
            return
        output = self.output
        output.constant = False
        output.atoms |= first.atoms
        output.atoms |= second.atoms
        output.deps |= first.deps
        output.deps |= second.deps
        self.context.spend((len(first.atoms) + len(second.atoms) + len(output.deps)) >> 6)
        if test.deps:
            only_first, only_second = first.atoms - second.atoms, second.atoms - first.atoms
            output.deps |= self.context.caused_by(test.deps, node, "selects", only_first, only_second)

    def branch(
        self, test: Value, node: nodes.Node, then: Callable[[], None], otherwise: Callable[[], None] | None
    ) -> None:
        outcome = truth(test)
        if outcome is not None:
            if taken := then if outcome else otherwise:
                taken()
            return
        self.flush()
        first, first_output = self._attempt(test, True, node, then)
        second, second_output = self._attempt(test, False, node, otherwise) if otherwise else ({}, Output())
        self._absorb(test, first_output, second_output, node)
        for slot in {**first, **second}:
            old = self._current(slot)
            if (slot in first) != (slot in second):
                for shape in old.shapes - (first.get(slot) or second[slot]).shapes:
                    if type(shape) is Known and isinstance(shape.value, str):
                        self.survives.setdefault(shape, set()).add((node, slot in second))
            merged = self.context.select(test, first.get(slot, old), second.get(slot, old), node, slot[1])
            self.store(*slot, merged)

    def repeat(self, test: Callable[[], Value], node: nodes.Node, body: Callable[[], None], over: Kind) -> None:
        """Runs `body` any number of times, until it changes nothing and `test` gives the same object twice."""
        context = self.context
        self.flush()
        for passes in range(1, _MOST_PASSES):
            growth, condition, start = context.growth, test(), context.steps
            changes, output = self._attempt(condition, True, node, body)
            if output.atoms:
                output.atoms.add(REPEATS)
            settled = growth == context.growth and condition is test()
            self._absorb(condition, output, Output(), node)
            for slot, new in changes.items():
                old = self._current(slot)
                merged = self.widened(old, context.select(condition, new, old, node, slot[1]), over)
                if old.covers(merged):
                    continue
                if passes >= _SETTLING_PASSES and any(type(s) is Known for s in merged.shapes - old.shapes):
                    trigger = context.trigger(Cause.COUNT, node, "counts passes", [over], [passes])
                    merged = merged.depending_on(context.decided_by(trigger))
                self.store(*slot, merged)
                # What the body only writes cannot change the next pass.
                settled &= slot[0].parent is None and context.reads.get(slot, -1) < start
            if settled:
                return
        raise OutOfBudget

    def widened(self, old: Value, new: Value, over: Kind) -> Value:
        """Replaces what a loop computes anew on each pass with what it could become."""
        shapes, parts = set(new.shapes), set(new.parts)
        counts_up = 0 in old.constants() and all(type(c) is int and 0 <= c <= 2 * NEAR for c in new.constants())
        for shape in new.shapes - old.shapes:
            if type(shape) is Number and shape.offset:
                shapes.remove(shape)
                offset = 0 if -NEAR <= shape.offset <= 2 * NEAR else None
                shapes |= self.context.number(shape.of, offset, shape.measure).shapes
            elif type(shape) is Known and shape.folded:
                shapes.remove(shape)
                if isinstance(shape.value, int | float):
                    shapes |= self.context.number(over, 0 if abs(shape.value) <= NEAR or counts_up else None).shapes
                elif isinstance(shape.value, str):
                    shapes.add(TEXT)
                    parts.add(shape)
                else:
                    shapes.add(self._boxed(shape))
        if TEXT in shapes:
            parts.add(REPEATS)
        return Value(frozenset(shapes), frozenset(parts), new.deps)

    def _boxed(self, known: Known) -> Shape:
        context, node, constant = self.context, known.node, known.value
        assert node is not None
        is_mapping = isinstance(constant, dict)
        keys = items_of(context, of(known), node)
        values = values_of(context, of(known), node) if is_mapping else keys
        return context.box((node, "widened"), values, keys=keys if is_mapping else NOTHING, is_mapping=is_mapping)
