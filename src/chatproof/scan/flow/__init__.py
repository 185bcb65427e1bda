"""Works out what a template can write, and what that depends on, without rendering it.

This package reports facts. It knows no words, markers or model families, and judges nothing: that is the job of
`rules`. docs/analysis.md follows one template through both.
"""

from dataclasses import dataclass

from jinja2.nodes import Node

from chatproof.scan.flow.decisions import OPTIONAL_LISTS, Branch
from chatproof.scan.flow.forms import unusual_forms
from chatproof.scan.flow.ledger import Ledger, OutOfBudget
from chatproof.scan.flow.loops import Loops
from chatproof.scan.flow.text import text_of
from chatproof.scan.flow.values import Case, Cause, Compound, Const, Field, Reads, Size, Text, Unknown, Value, anonymous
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
    outcomes: dict[Node, list[Branch]]
    #: The literals that the analysis reached. The others lie in branches that cannot run.
    reached: dict[Node, Value]
    reached_names: set[Node]
    ledger: Ledger

    def span(self, literal: Const) -> Span:
        first, last = literal.node if isinstance(literal.node, tuple) else (literal.node or self.parsed.tree,) * 2
        start, end = self.parsed.span(first), self.parsed.span(last)
        # Text joined from variables that were set far apart is shown where it ends.
        return Span(start.start, end.end) if 0 <= end.start - start.start < 4000 else end


def analyse(parsed: Tree) -> Flow:
    interpreter = Loops()
    ledger, output = interpreter.ledger, interpreter.state.output
    written: list[Case] = []
    try:
        interpreter.block(parsed.tree.body)
        for case in ledger.walk(text_of(ledger, output, parsed.tree)):
            if type(case.shape) is Unknown or not isinstance(case.shape, Compound):
                written.append(_as_written(ledger, case, parsed.tree))
            elif type(case.shape) is not Text and not any(case.shape.parts):
                written.append(case._replace(shape=Const("[]")))  # Even an empty list prints its brackets.
                if getattr(case.shape, "form", "list") != "list":
                    ledger.gaps[parsed.tree] = "an empty range or generator that is printed"
    except (OutOfBudget, RecursionError):
        ledger.gaps[parsed.tree] = "a template too large or too tangled for the analysis's budget"
        interpreter.literals.clear()
    ledger.gaps.update(parsed.gaps)
    ledger.gaps.update(unusual_forms(parsed, interpreter.changing_calls))
    effects: dict[Cause, list[Case]] = {cause: [] for cause in ledger.causes.values() if not cause.latent}
    for case in written:
        for cause in case.causes:
            if type(cause) is Cause:
                effects.setdefault(cause, []).append(case)
    always = {part[0].shape for part in output if len(part) == 1 and type(part[0].shape) is Const}
    flow = Flow(parsed, written, always, effects, interpreter.outcomes, interpreter.literals, interpreter.names, ledger)
    # These refer back to themselves, and would keep every value alive until the collector runs.
    interpreter.state.root.slots.clear()
    vars(interpreter).clear()
    return flow


def _as_written(ledger: Ledger, case: Case, tree: Node) -> Case:
    """Adds the causes that count only once something is printed."""
    shape, known, causes = case
    if type(shape) is Field:
        causes = causes | {shape.edit} if shape.edit else causes
        shape = anonymous(shape, known)
    elif type(shape) is Size:
        causes |= {shape.cause}
    for name in OPTIONAL_LISTS:
        # What is written for only one of the two ways of being absent is written by only one engine.
        if (name, "given") in known and ((name, "none") in known) != ((name, "undefined") in known):
            tests = [fact[0] for fact in known if isinstance(fact[0], Node)]
            node = max(tests, key=lambda test: (name in repr(test), test.lineno, repr(test)), default=tree)
            causes |= ledger.cause(Reads.ENGINE, node, "absent", words=[name])
    return Case(shape, known, causes)
