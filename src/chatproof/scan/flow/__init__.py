"""Abstract interpretation of a template: what it can write, and what that depends on. Nothing is rendered."""

from dataclasses import dataclass

from jinja2.nodes import Node

from chatproof.scan.flow.interpreter import Interpreter
from chatproof.scan.flow.state import Condition
from chatproof.scan.flow.values import Field, Influence, Known, Number, Scope, Shape, Trigger
from chatproof.template.jinja.syntax import Parsed
from chatproof.template.spans import Span


@dataclass(frozen=True)
class Flow:
    parsed: Parsed
    #: Everything that can reach the prompt.
    output: set[Shape]
    #: For each trigger that matters, the places where it changes the prompt or raises an error.
    effects: dict[Trigger, list[Influence]]
    written: dict[Known, set[tuple[Condition, ...]]]
    survives: dict[Known, set[Condition]]
    joined: dict[Known, tuple[Node, Node]]
    gaps: dict[Node, str]
    exhausting: dict[Node, str]
    keys: list[tuple[Node, str]]
    formats: list[tuple[Node, str]]

    def span(self, known: Known) -> Span:
        first, last = self.joined.get(known) or (known.node or self.parsed.tree,) * 2
        start, end = self.parsed.span(first), self.parsed.span(last)
        # Text joined from variables that were set far apart is shown where it ends.
        return Span(start.start, end.end) if 0 <= end.start - start.start < 4000 else end


def analyse(parsed: Parsed) -> Flow:
    interpreter = Interpreter(parsed)
    interpreter.run()
    context, state = interpreter.context, interpreter.state
    influences = state.output.deps | context.side_effects
    for atom in state.output.atoms:
        if type(atom) is Field and atom.edit:
            influences.add(atom.edit)
        elif type(atom) is Scope:
            context.gaps[parsed.tree] = "a namespace that is printed whole"
        elif type(atom) is Number and atom.measure:
            influences |= context.decided_by(atom.measure)
    effects: dict[Trigger, list[Influence]] = {}
    for influence in influences:
        effects.setdefault(influence.trigger, []).append(influence)
    return Flow(
        parsed,
        state.output.atoms,
        effects,
        state.written,
        state.survives,
        state.joined,
        context.gaps,
        context.exhausting,
        list(context.keys),
        list(context.formats),
    )
