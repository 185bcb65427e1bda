"""Variables and output, and how they merge after a branch or a loop."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from itertools import count
from typing import Any

from jinja2.nodes import Node

from chatproof.scan.flow.decisions import Branch, select, with_known_types
from chatproof.scan.flow.ledger import Ledger, OutOfBudget
from chatproof.scan.flow.memory import Memory
from chatproof.scan.flow.paths import ROLES, VARIABLE_ROLES, VARIABLES, Kind
from chatproof.scan.flow.summary import Summaries, signature
from chatproof.scan.flow.text import append, merged, text_of
from chatproof.scan.flow.values import (
    MISSING,
    NOTHING,
    Bound,
    Builtin,
    Case,
    Cause,
    Causes,
    Const,
    Facts,
    Field,
    List,
    Reads,
    Scope,
    Text,
    Value,
    bound,
    each,
    is_string,
    join,
    new_place,
    of,
    owned,
    under,
)

BUILTINS = "range dict namespace lipsum cycler joiner raise_exception strftime_now self varargs kwargs".split()
_MOST_PASSES = 30
_MOST_TOLD_APART = 8

Slot = tuple[Scope, str]
Body = Callable[[], Any]


@lru_cache(maxsize=256)
def _global(name: str) -> Value:
    # Only llama.cpp has `tojson`, and each of its tests, as a function.
    if name in BUILTINS or name == "tojson" or name.startswith("test_is_"):
        return of(Builtin(name))
    kind = VARIABLES.get(name) or (Kind.TOKEN if name.endswith("_token") else Kind.OPTION)
    if name in VARIABLE_ROLES:
        return of(Field(kind, name, roles=frozenset([VARIABLE_ROLES[name]]), is_text=True))
    return of(Field(kind, name, roles=ROLES))


def _blurred(case: Case) -> Value:
    """Memory takes all that a text grows into for one state, so no test may tell its constants apart for free."""
    is_spelled = type(case.shape) is Const and is_string(case.shape) and case.shape.value
    return of(Text([of(case.shape)], repeats=True) if is_spelled else case.shape)


class State:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.summaries = ledger, Summaries(ledger)
        self._serials = count(1)
        self.scope = self.root = Scope(0, None)
        #: What has been written, in order.
        self.output: list[Value] = []
        #: The loops that are running to a fixed point, by when each began. An older scope outlasts their passes.
        self._loops: dict[int, Hashable] = {}
        #: The slots that this pass of the innermost one has read.
        self.reads: set[Slot] = set()
        self._memories: dict[Hashable, Memory] = {}
        #: The earlier value of each slot that the current attempt has changed.
        self._trail: dict[Slot, Bound | None] = {}
        self._oldest_unrecorded = 0
        #: The attempts in progress: when each began, and the causes that it depends on.
        self._controls: list[tuple[int, Causes]] = []
        #: The local names of whatever called the running macro, each with the call.
        self.callers_names: dict[str, Node] = {}

    def new_scope(self, parent: Scope | None, node: Node | None = None) -> Scope:
        return Scope(next(self._serials), parent, node, self.ledger.context)

    def within(self, scope: Scope, body: Body) -> None:
        outer, self.scope = self.scope, scope
        body()
        self.scope = outer

    def local_names(self) -> list[str]:
        names, scope = list[str](), self.scope
        while scope.parent:
            names += scope.slots
            scope = scope.parent
        return names

    def lookup(self, name: str, is_tested: bool = False) -> Value:
        scope: Scope | None = self.scope
        while scope is not None:
            value = scope.slots.get(name)
            if name in self.callers_names and (scope is self.root or name in scope.partial):
                # Some releases of llama.cpp let a macro see its caller's variables.
                self.ledger.gaps[self.callers_names[name]] = f"a macro that may see its caller's `{name}`"
            if scope.read_early is not None and (value is None or name in scope.partial):
                scope.read_early.add(name)
            if value is not None:
                return value if len(value) == 1 else self._narrowed(value, is_tested)
            scope = scope.parent
        return _global(name)

    def read(self, namespace: Scope, name: str, is_tested: bool = False, to_append: bool = False) -> Value:
        if not to_append:
            self.reads.add((namespace, name))
        value = namespace.slots.get(name)
        return MISSING if value is None else value if len(value) == 1 else self._narrowed(value, is_tested)

    def _narrowed(self, value: Bound, is_tested: bool) -> Value:
        """Leaves out the cases that an enclosing test has ruled out.

        For a test to learn that, each case that it sees carries the fact that the variable is none of the others.
        """
        token, known = value.token, self.ledger.known
        possible = [index for index in range(len(value)) if (token, index) not in known]
        if is_tested and 1 < len(possible) <= _MOST_TOLD_APART:
            facts = {index: frozenset([(token, other) for other in possible if other != index]) for index in possible}
            cases = [Case(value[i].shape, value[i].known | facts[i], value[i].causes) for i in possible]
        else:
            cases = [value[index] for index in possible]
        return with_known_types(self.ledger, cases or value, token)

    def current(self, scope: Scope, name: str) -> Value:
        """What a slot holds, without counting as a use of it."""
        if scope.parent is None and scope is not self.root:
            return scope.slots.get(name, MISSING)
        outer: Scope | None = scope
        while outer is not None and name not in outer.slots:
            outer = outer.parent
        return outer.slots[name] if outer else _global(name)

    def store(self, scope: Scope, name: str, value: Value) -> None:
        if scope.serial < self._oldest_unrecorded and (scope, name) not in self._trail:
            self._trail[scope, name] = scope.slots.get(name)
        scope.slots[name] = bound(owned(value))

    def assign(self, scope: Scope, name: str, value: Value, node: Node, grows: bool = False) -> None:
        """Stores a value that the template itself assigns."""
        loops = sum(scope.serial < serial for serial in self._loops)
        if loops or scope.read_early is not None:
            # A pass's own variables are as old as the loop, since llama.cpp keeps them.
            born = (scope.parent if scope.parent and scope.read_early is not None else scope).serial
            control = NOTHING.union(*[causes for serial, causes in self._controls if serial > born])
            self._memory(scope, name, node).note(value, control, (node, self.ledger.context), grows, loops > 1)
        self.store(scope, name, value)

    def _memory(self, scope: Scope, name: str, node: Node) -> Memory:
        """A variable that a later loop reuses gets a new memory there."""
        outermost = next((loop for serial, loop in self._loops.items() if scope.serial < serial), None)
        key = (scope.node, scope.context, name, outermost)
        return self._memories.get(key) or self._memories.setdefault(key, Memory(node))

    def write(self, value: Value) -> None:
        append(self.ledger, self.output, value)

    def capture(self, body: Body, node: Node) -> Value:
        """What `body` writes, as a value."""
        outer, self.output = self.output, []
        try:
            body()
            return text_of(self.ledger, self.output, node)
        finally:
            self.output = outer

    def attempt(self, known: Facts, causes: Causes, body: Body) -> tuple[dict[Slot, Bound], list[Value]]:
        """Runs `body`, then undoes its assignments and returns them, with what it wrote."""
        ledger = self.ledger
        saved = self._trail, self._oldest_unrecorded, self.output, ledger.known, ledger.control
        self._trail, self._oldest_unrecorded, self.output = {}, next(self._serials), []
        ledger.known, ledger.control = ledger.known | known, ledger.control | causes
        self._controls.append((self._oldest_unrecorded, causes))
        try:
            body()
            changes = {}
            for (scope, name), old in self._trail.items():
                changes[scope, name] = scope.slots.pop(name)
                if old is not None:
                    scope.slots[name] = old
            return changes, self.output
        finally:
            self._trail, self._oldest_unrecorded, self.output, ledger.known, ledger.control = saved
            self._controls.pop()

    def branch(
        self, test: Branch, node: Node, then: Body | None, otherwise: Body | None, must_hold: bool = False
    ) -> None:
        """With `must_hold`, `otherwise` ends the rendering, so no variable keeps its old value by that way."""
        if test.yes is None or test.no is None:
            if taken := otherwise if test.yes is None else then:
                taken()
            return
        first, first_output = self.attempt(test.yes, test.causes, then) if then else ({}, [])
        second, second_output = self.attempt(test.no, test.causes, otherwise) if otherwise else ({}, [])
        if first_output or second_output:
            for part in merged(self.ledger, test, first_output, second_output, node):
                self.write(part)
        for slot in {**first, **second}:
            scope, name = slot
            if must_hold and slot in first:
                self.store(scope, name, under(first[slot], test.yes, NOTHING))
                continue
            if (slot not in first or slot not in second) and name not in scope.slots:
                scope.partial.add(name)
            old = self.current(scope, name)
            value = select(test, first.get(slot, old), second.get(slot, old))
            self.ledger.spend(len(value))
            self.store(scope, name, value)

    def repeat(self, known: Facts, causes: Causes, node: Node, body: Body, rehearsal: Body | None) -> None:
        """Runs `body` any number of times, until another pass could show nothing new."""
        summaries: dict[Slot, Value] = {}
        outer_reads = self.reads
        self._loops[next(self._serials)] = (node, self.ledger.context)
        outer_place, self.summaries.first_place = self.summaries.first_place, new_place()
        for _ in range(_MOST_PASSES):
            self.reads = set()
            changes, output = self.attempt(known, causes, rehearsal or body)
            outer_reads.update(self.reads)
            for slot in self.reads.intersection(changes):
                self._memory(*slot, node).note_read()
            if rehearsal:
                self.reads.update(changes)  # The statements that were left out may read them.
            if self._summarise(changes, summaries, known, causes, node):
                if not rehearsal:
                    break
                rehearsal = None
        else:
            raise OutOfBudget
        self.reads, self.summaries.first_place = outer_reads, outer_place
        self._loops.popitem()
        if output:
            self.write(under(text_of(self.ledger, output, node, repeats=True), known, causes))

    def _summarise(
        self, changes: dict[Slot, Bound], summaries: dict[Slot, Value], known: Facts, causes: Causes, node: Node
    ) -> bool:
        """Adds what one pass assigned to the summaries, and says whether they have settled."""
        settled = True
        for slot, new in changes.items():
            old, memory = summaries.get(slot) or self.current(*slot), self._memory(*slot, node)
            # What the body only overwrites, or only appends text or items to, cannot change the next pass.
            is_text = memory.grows and all(is_string(case.shape) for case in old + new)
            is_list = all(type(case.shape) is List for case in old + new)
            is_final = slot not in self.reads and (not memory.grows or is_text or is_list)
            value = text_of(self.ledger, [new], node, repeats=True) if is_final and is_text else new
            if memory.grows:
                value = each(value, _blurred)
            value = join(old, under(value, known, self._remembered(memory)))
            deciding = causes | memory.overwritten_by if is_final else causes
            summary = self.summaries.of(under(value, NOTHING, deciding), node)
            settled &= is_final or (slot in summaries and signature(summary) == signature(old))
            summaries[slot] = summary
        for (scope, name), summary in summaries.items():
            self.store(scope, name, summary)
        return settled

    def _remembered(self, memory: Memory) -> Causes:
        if not memory.counts:
            return frozenset([memory])
        cause = self.ledger.causes.setdefault(memory, Cause(Reads.COUNT, memory.node, "", latent=False))
        cause.operation = "collects" if memory.collects else "remembers"
        return frozenset([memory, cause])
