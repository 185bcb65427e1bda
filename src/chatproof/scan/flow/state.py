"""Variables and output, and how they merge after a branch or a loop."""

from collections.abc import Callable
from functools import lru_cache
from itertools import count
from typing import Any

from jinja2.nodes import Node

from chatproof.scan.flow.causes import NOTHING, Causes, Facts
from chatproof.scan.flow.decisions import Branch, with_known_types
from chatproof.scan.flow.ledger import Ledger, OutOfBudget
from chatproof.scan.flow.paths import ROLES, VARIABLE_ROLES, VARIABLES, Kind
from chatproof.scan.flow.predicates import is_string
from chatproof.scan.flow.shapes import Bound, Builtin, Case, Field, List, Scope, Value
from chatproof.scan.flow.summary import Summaries, signature
from chatproof.scan.flow.text import append, chosen, merged, text_of
from chatproof.scan.flow.values import MISSING, bound, join, new_place, of, owned, under

BUILTINS = "range dict namespace lipsum cycler joiner raise_exception strftime_now self varargs kwargs".split()
_MOST_PASSES = 30
_MOST_TOLD_APART = 8

Slot = tuple[Scope, str]
Body = Callable[[], Any]


@lru_cache(maxsize=256)
def _global(name: str) -> Value:
    if name in BUILTINS or name == "tojson":  # Only llama.cpp has `tojson` as a function.
        return of(Builtin(name))
    kind = VARIABLES.get(name) or (Kind.TOKEN if name.endswith("_token") else Kind.OPTION)
    if name in VARIABLE_ROLES:
        return of(Field(kind, name, roles=frozenset([VARIABLE_ROLES[name]]), is_text=True))
    return of(Field(kind, name, roles=ROLES))


class State:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.summaries = ledger, Summaries(ledger)
        self._serials = count(1)
        self.scope = self.root = Scope(0, None)
        #: What has been written, in order.
        self.output: list[Value] = []
        #: Where `break` and `continue` are recorded. None outside a loop, and wherever output is being captured.
        self.jumps: Scope | None = None
        #: The namespaces' attributes that this pass of the innermost loop has read, other than to append to them.
        self.reads: set[Slot] = set()
        #: Those that the template has appended to.
        self.grown: set[Slot] = set()
        #: The earlier value of each slot that the current attempt has changed.
        self._trail: dict[Slot, Bound | None] = {}
        self._oldest_unrecorded = 0

    def new_scope(self, parent: Scope | None) -> Scope:
        return Scope(next(self._serials), parent)

    def within(self, scope: Scope, body: Body) -> None:
        outer, self.scope = self.scope, scope
        body()
        self.scope = outer

    def lookup(self, name: str, is_tested: bool = False) -> Value:
        value = self.scope.holder(name).slots.get(name)
        return _global(name) if value is None else value if len(value) == 1 else self._narrowed(value, is_tested)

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
        holder = scope.holder(name)
        return holder.slots.get(name, _global(name) if holder is self.root else MISSING)

    def store(self, scope: Scope, name: str, value: Value) -> None:
        if scope.serial < self._oldest_unrecorded and (scope, name) not in self._trail:
            self._trail[scope, name] = scope.slots.get(name)
        scope.slots[name] = bound(owned(value))

    def write(self, value: Value) -> None:
        append(self.ledger, self.output, value)

    def capture(self, scope: Scope, body: Body) -> Value:
        """What `body` writes in this scope, as a value."""
        outer, self.output, self.jumps = (self.output, self.jumps), [], None
        self.within(scope, body)
        text = text_of(self.ledger, self.output)
        self.output, self.jumps = outer
        return text

    def attempt(self, known: Facts, causes: Causes, body: Body) -> tuple[dict[Slot, Bound], list[Value]]:
        """Runs `body`, then undoes its assignments and returns them, with what it wrote."""
        ledger = self.ledger
        saved = self._trail, self._oldest_unrecorded, self.output, ledger.known, ledger.control
        self._trail, self._oldest_unrecorded, self.output = {}, next(self._serials), []
        ledger.known, ledger.control = ledger.known | known, ledger.control | causes
        body()
        changes, output = {}, self.output
        for (scope, name), old in self._trail.items():
            changes[scope, name] = scope.slots.pop(name)
            if old is not None:
                scope.slots[name] = old
        self._trail, self._oldest_unrecorded, self.output, ledger.known, ledger.control = saved
        return changes, output

    def branch(self, test: Branch, then: Body | None, otherwise: Body | None, must_hold: bool = False) -> None:
        """With `must_hold`, `otherwise` ends the rendering, so no variable keeps its old value by that way."""
        if test.yes is None or test.no is None:
            if taken := otherwise if test.yes is None else then:
                taken()
            return
        first, first_output = self.attempt(test.yes, test.causes, then) if then else ({}, [])
        second, second_output = self.attempt(test.no, test.causes, otherwise) if otherwise else ({}, [])
        if first_output or second_output:
            for part in merged(self.ledger, test, first_output, second_output):
                self.write(part)
        for slot in {**first, **second}:
            scope, name = slot
            if must_hold and slot in first:
                self.store(scope, name, under(first[slot], test.yes, NOTHING))
                continue
            old = self.current(scope, name)
            value = chosen(self.ledger, test, first.get(slot, old), second.get(slot, old))
            self.ledger.spend(len(value))
            self.store(scope, name, value)

    def repeat(self, known: Facts, causes: Causes, node: Node, body: Body) -> None:
        """Runs `body` any number of times, until another pass could show nothing new."""
        summaries: dict[Slot, Value] = {}
        outer_reads = self.reads
        outer_place, self.summaries.first_place = self.summaries.first_place, new_place()
        for _ in range(_MOST_PASSES):
            self.reads = set()
            changes, output = self.attempt(known, causes, body)
            outer_reads.update(self.reads)
            if self._summarise(changes, summaries, known, causes, node):
                break
        else:
            raise OutOfBudget
        self.reads, self.summaries.first_place = outer_reads, outer_place
        if output:
            self.write(under(text_of(self.ledger, output, repeats=True), known, causes))

    def _summarise(
        self, changes: dict[Slot, Bound], summaries: dict[Slot, Value], known: Facts, causes: Causes, node: Node
    ) -> bool:
        """Adds what one pass assigned to the summaries, and says whether they have settled."""
        settled = True
        for slot, new in changes.items():
            old, grows = summaries.get(slot) or self.current(*slot), slot in self.grown
            is_text = grows and all(is_string(case.shape) for case in old + new)
            is_list = all(type(case.shape) is List for case in old + new)
            # What the body only overwrites, or only appends text or items to, cannot change the next pass.
            is_final = slot not in self.reads and (not grows or is_text or is_list)
            value = text_of(self.ledger, [new], repeats=True) if is_text else new
            summary = self.summaries.of(join(old, under(value, known, causes)), node)
            settled &= is_final or signature(summary) == signature(old)
            summaries[slot] = summary
        for (scope, name), summary in summaries.items():
            self.store(scope, name, summary)
        return settled
