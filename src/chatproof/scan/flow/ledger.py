"""What one analysis has found so far, and what it knows at the point that it has reached."""

from collections.abc import Iterable
from typing import Any

from jinja2.nodes import Node

from chatproof.scan.flow.causes import NOTHING, Cause, Causes, Edit, Facts, Reads, causes_of
from chatproof.scan.flow.paths import STRUCTURE, Kind
from chatproof.scan.flow.shapes import Case, Const, Count, Field, List, Size, Text, Unknown, Value, causes_in
from chatproof.scan.flow.values import anonymous, contents, of

# Steps, not seconds, so that a verdict is the same on every machine.
_BUDGET = 300_000


class OutOfBudget(Exception):
    """The analysis has taken too many steps."""


class Ledger:
    def __init__(self) -> None:
        self.steps = 0
        #: What the enclosing tests have established, and the causes that they depend on.
        self.known: Facts = NOTHING
        self.control: Causes = NOTHING
        self.causes: dict[tuple[Reads, Node], Cause] = {}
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

    def cause(self, reads: Reads, node: Node, fields: Iterable[Field] = (), words: Iterable[Any] = ()) -> Cause:
        cause = self.causes.get((reads, node))
        if cause is None:
            cause = self.causes[reads, node] = Cause(reads, node)
        cause.fields.update(fields)
        cause.words.update(words)
        return cause

    def field_of(self, case: Case) -> Field:
        return anonymous(case.shape, case.known | self.known)

    def walk(self, *values: Value) -> Iterable[Case]:
        for value in values:
            for case in contents(value, self.known):
                self.spend(1)
                yield case

    def reading(self, node: Node, subject: Value, sought: Value = (), reads: Reads = Reads.WORDING) -> Cause:
        """The cause for an operation that looks inside `subject`, for `sought`."""
        fields, words, carried, earlier = set[Field](), list[Any](), set[Const](), list[Cause]()
        counts = False
        for is_sought, value in enumerate((subject, sought)):
            for shape, known, _ in self.walk(value):
                kind = type(shape)
                if kind is Field and shape.kind not in STRUCTURE:
                    fields.add(anonymous(shape, known))
                elif kind is Field and is_sought:
                    words.append("")  # It looks for a token or an option, which the template does not spell.
                elif kind is Const and is_sought and type(shape.value) in (str, int, float):
                    words.append(shape.value)
                elif kind is Const:
                    carried.add(shape)
                elif kind in (Size, Unknown) and shape.cause.reads is not Reads.STRUCTURE:
                    earlier.append(shape.cause)
                    fields |= shape.cause.fields
                counts |= kind is Count or (kind is Text and shape.repeats) or (kind is List and not shape.exact)
        if earlier and fields <= earlier[0].fields:
            cause = earlier[0]  # `text.find(word) > 0` is one test, not two.
            cause.words.update(words)
        elif fields:
            is_date = any(field.kind is Kind.CLOCK for field in fields)
            cause = self.cause(Reads.CLOCK if is_date else reads, node, fields, words)
        else:
            cause = self.cause(Reads.COUNT if counts else Reads.STRUCTURE, node, (), words)
        cause.carried |= carried
        return cause

    def read(self, node: Node, subject: Value, sought: Value = ()) -> Causes:
        """All that the result of such an operation depends on."""
        return causes_of(self.reading(node, subject, sought)) | causes_in(subject, sought)

    def opaque(self, node: Node, subject: Value, *arguments: Value) -> Value:
        """The answer for an operation that is not modelled: it reads all of its inputs, and may return anything."""
        sought = tuple([case for argument in arguments for case in argument])
        cause = self.reading(node, subject, sought)
        cause.edit = cause.edit or Edit.RECODES
        return of(Unknown((subject, sought), cause), causes_of(cause) | causes_in(subject, sought))

    def refuse(self, node: Node, causes: Causes = NOTHING) -> None:
        self.refusals[node] = None
        for cause in causes | self.control:
            cause.refusals.add(node)


def number(cause: Cause, causes: Causes = NOTHING, if_missing: int | None = None) -> Value:
    """A number that nothing is known about, except what it depends on."""
    return of(Unknown((), cause, if_missing), causes | causes_of(cause))
