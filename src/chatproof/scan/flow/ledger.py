"""What one analysis has found so far, and what it knows at the point that it has reached."""

from collections.abc import Hashable, Iterable
from typing import Any

from jinja2.nodes import Node

from chatproof.scan.flow.paths import SPEECH, STRUCTURE, Kind
from chatproof.scan.flow.values import (
    NOTHING,
    Builtin,
    Case,
    Cause,
    Causes,
    Const,
    Count,
    Facts,
    Field,
    List,
    Loop,
    Macro,
    Reads,
    Scope,
    Size,
    Step,
    Text,
    Unknown,
    Value,
    anonymous,
    causes_in,
    contents,
    is_given_option,
    of,
)
from chatproof.template.jinja.fold import UNDEFINED

# Steps, not seconds, so that a verdict is the same on every machine.
_BUDGET = 300_000
_MOST_STEPS_AT_ONE_NODE = 8


class OutOfBudget(Exception):
    pass


class Ledger:
    def __init__(self) -> None:
        self.steps = 0
        #: What the enclosing tests have established, and the causes that they depend on.
        self.known: Facts = NOTHING
        self.control: Causes = NOTHING
        #: The macro calls and the passes of unrolled loops that are in progress. They tell apart the runs of one line.
        self.context: tuple[Hashable, ...] = ()
        self.causes: dict[Hashable, Cause] = {}
        self._runs: dict[Node, dict[Hashable, int]] = {}
        #: What the analysis could not follow.
        self.gaps: dict[Node, str] = {}
        self.refusals: dict[Node, None] = {}
        self.exhausting: dict[Node, str] = {}
        #: Each name that starts with an underscore, and whether it was looked up only in plain data.
        self.private: dict[tuple[Node, str], bool] = {}
        self.formats: dict[tuple[Node, str], None] = {}

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > _BUDGET:
            raise OutOfBudget

    def latent(
        self, reads: Reads, node: Node, operation: str, fields: Iterable[Field] = (), words: Iterable[Any] = ()
    ) -> Cause:
        cause = self.causes.get((reads, node, operation))
        if cause is None:
            cause = self.causes[reads, node, operation] = Cause(reads, node, operation)
        cause.fields.update(fields)
        cause.words.update(words)
        return cause

    def cause(
        self, reads: Reads, node: Node, operation: str, fields: Iterable[Field] = (), words: Iterable[Any] = ()
    ) -> Causes:
        return active([self.latent(reads, node, operation, fields, words)])

    def step(self, node: Node, step: Step, fields: Iterable[Field] = ()) -> Causes:
        """A use of positions. Each run of a line is a cause of its own, so that steps cannot hide in a macro."""
        runs = self._runs.setdefault(node, {})
        run = runs.setdefault(self.context, min(len(runs), _MOST_STEPS_AT_ONE_NODE))
        cause = self.causes.setdefault((node, run), Cause(Reads.POSITION, node, "positions"))
        cause.step = Step.ANYWHERE if run == _MOST_STEPS_AT_ONE_NODE else max(step, cause.step or step)
        cause.fields.update(fields)
        return active([cause])

    def field_of(self, case: Case) -> Field:
        return anonymous(case.shape, case.known | self.known)

    def walk(self, *values: Value) -> Iterable[Case]:
        for value in values:
            for case in contents(value, self.known):
                self.spend(1)
                yield case

    def reading(
        self, node: Node, operation: str, subject: Value, sought: Value = (), reads: Reads = Reads.WORDING
    ) -> Cause:
        """The latent cause for an operation that looks inside `subject`, for `sought`.

        One cause is enough however much is read, because the rules hold each cause to its effects.
        """
        fields, sought_kinds, words, carried = set[Field](), set[Kind](), list[Any](), set[Const]()
        has_count, has_list, is_plain = False, False, True
        computed: list[Cause] = []
        for is_sought, value in enumerate((subject, sought)):
            for case in self.walk(value):
                shape, kind = case.shape, type(case.shape)
                if kind is Field and (is_sought or shape.kind not in STRUCTURE or shape.kind is Kind.OPTION):
                    fields.add(anonymous(shape, case.known))
                    sought_kinds.update([shape.kind] if is_sought else ())
                elif kind is Const and is_sought and type(shape.value) in (str, int, float, bool):
                    words.append(shape.value)
                elif kind is Const:
                    carried.add(shape)
                elif kind is Size or kind is Unknown:
                    computed.append(shape.cause)
                    fields |= shape.cause.fields
                elif kind in (Scope, Macro, Loop, Builtin):
                    self.gaps[node] = "a namespace, macro or loop that is used as data"
                is_plain &= not is_sought or _is_spelled_out(shape)
                has_count |= kind is Count
                has_list |= (kind is Text and shape.repeats) or (kind is List and not shape.exact)
        kinds = {field.kind for field in fields}
        if sought_kinds - STRUCTURE and operation == "eq" and kinds & SPEECH:
            # Literals that are joined to a message's text are not what is looked for.
            carried, words = carried | set(map(Const, words)), []
        elif sought_kinds - STRUCTURE:
            words += [shape.value for shape in carried if type(shape.value) is str]  # As in `'word'.startswith(text)`.
        earlier = computed[0] if computed else None
        if earlier and fields <= earlier.fields and earlier.operation != "replace":
            cause = earlier  # `text.find(word) > 0` is one test, not two.
            cause.words.update(words)
            cause.later_operations.add(operation)
        else:
            if Kind.CLOCK in kinds:
                reads = Reads.CLOCK
            elif kinds <= STRUCTURE and (has_count or has_list or Kind.OPTION not in kinds):
                # Nothing in the request explains the result, so it is a count, or else it is up to the engine.
                reads = Reads.COUNT if has_count or has_list else Reads.ENGINE
            cause = self.latent(reads, node, operation, fields, words)
        cause.carried |= carried
        cause.subjects.update([case.shape for case in subject])
        mixes_numbers = bool(computed) and (has_count or len(set(computed)) > 1)
        cause.is_plain &= is_plain and not mixes_numbers and not (has_list and reads is Reads.LENGTH)
        return cause

    def read(self, node: Node, operation: str, subject: Value, sought: Value = ()) -> Causes:
        """All that the result of such an operation depends on."""
        return active([self.reading(node, operation, subject, sought)]) | causes_in(subject, sought)

    def opaque(self, node: Node, operation: str, subject: Value, *arguments: Value) -> Value:
        """The cautious answer for any operation: it reads all of its inputs, and may return anything."""
        sought = tuple([case for argument in arguments for case in argument])
        cause = self.reading(node, operation, subject, sought)
        cause.is_plain &= not any(type(case.shape) is Field for case in subject)
        if cause.reads is Reads.ENGINE and not all(type(case.shape) is Unknown for case in subject):
            self.gaps.setdefault(node, f"`{operation}` on the template's own values")
        return of(Unknown((subject, sought), cause), active([cause]) | causes_in(subject, sought))

    def number(self, causes: Causes, cause: Cause) -> Value:
        """A number that nothing is known about, except what it depends on."""
        return of(Unknown((), cause), causes | active([cause]))

    def refuse(self, node: Node, causes: Causes = NOTHING) -> None:
        causes |= self.control
        self.spend(len(causes) ** 2 >> 6)
        self.refusals[node] = None
        for cause in causes:
            if type(cause) is Cause:
                cause.refusals[node] = causes | cause.refusals.get(node, NOTHING)


def _is_spelled_out(shape: object) -> bool:
    if isinstance(shape, Const):
        return type(shape.value) in (str, int) or shape.value is UNDEFINED
    return is_given_option(shape) or (isinstance(shape, List) and shape.exact and bool(shape.parts))


def active(causes: Iterable[object]) -> Causes:
    found = frozenset(causes)
    for cause in found:
        if type(cause) is Cause:
            cause.latent = False
    return found
