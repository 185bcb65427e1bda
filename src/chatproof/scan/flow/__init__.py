"""Works out what a template can write, and what that depends on, without rendering it.

This package reports facts. It knows no words, markers or model families, and judges nothing: that is the job of
`rules`. docs/contributing/analysis.md follows one template through both.
"""

from dataclasses import dataclass

from jinja2.nodes import Node

from chatproof.scan.flow.causes import Cause, causes_of
from chatproof.scan.flow.decisions import Branch
from chatproof.scan.flow.ledger import Ledger, OutOfBudget
from chatproof.scan.flow.shapes import Case, Compound, Const, Field, Size, Unknown, Value
from chatproof.scan.flow.statements import Statements
from chatproof.scan.flow.text import text_of
from chatproof.scan.flow.values import anonymous
from chatproof.template.spans import Span, Tree


@dataclass(frozen=True)
class Flow:
    parsed: Tree
    #: Every literal, field and number that can reach the prompt, each with the facts that hold when it does.
    written: list[Case]
    #: The literals that every request gets.
    always: set[Const]
    #: Each cause, with the part of `written` that it decides.
    effects: dict[Cause, list[Case]]
    outcomes: dict[Node, Branch]
    #: The literals that the analysis reached. The others lie in branches that cannot run.
    reached: dict[Node, Value]
    #: Each expression that is printed, with its value.
    printed: dict[Node, Value]
    ledger: Ledger

    def span(self, literal: Const) -> Span:
        first, last = literal.node if isinstance(literal.node, tuple) else (literal.node or self.parsed.tree,) * 2
        start, end = self.parsed.span(first), self.parsed.span(last)
        # Text joined from variables that were set far apart is shown where it ends.
        return Span(start.start, end.end) if 0 <= end.start - start.start < 4000 else end


def analyse(parsed: Tree) -> Flow:
    run = Statements()
    ledger, output, expressions = run.state.ledger, run.state.output, run.expressions
    written: list[Case] = []
    try:
        run.block(parsed.tree.body)
        for shape, known, causes in ledger.walk(text_of(ledger, output)):
            # An edit or a length counts as a cause only once it is printed.
            if type(shape) is Field:
                written.append(
                    Case(anonymous(shape, known), known, causes | causes_of(shape.edit) if shape.edit else causes)
                )
            elif type(shape) is Size:
                written.append(Case(shape, known, causes | causes_of(shape.cause)))
            elif type(shape) is Unknown or not isinstance(shape, Compound):
                written.append(Case(shape, known, causes))
    except (OutOfBudget, RecursionError):
        ledger.gaps[parsed.tree] = "a template too large or too tangled for its budget"
        expressions.literals.clear()
    ledger.gaps.update(parsed.gaps)
    effects: dict[Cause, list[Case]] = {cause: [] for cause in ledger.causes.values() if cause.refusals}
    for case in written:
        for cause in case.causes:
            effects.setdefault(cause, []).append(case)
    always = {
        part[0].shape for part in output if len(part) == 1 and type(part[0].shape) is Const and not part[0].causes
    }
    flow = Flow(parsed, written, always, effects, expressions.outcomes, expressions.literals, run.printed, ledger)
    # These refer back to themselves, and would keep every value alive until the collector runs.
    for holder in (run.state.root.slots, vars(expressions), vars(run)):
        holder.clear()
    return flow
