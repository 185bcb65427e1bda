"""Macro calls. Each is analysed with its own arguments, and recursion is run until those settle."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial

from jinja2 import nodes

from chatproof.scan.flow.causes import NOTHING, Causes, Facts
from chatproof.scan.flow.functions import Keywords
from chatproof.scan.flow.ledger import OutOfBudget
from chatproof.scan.flow.shapes import Case, List, Macro, Text, Value
from chatproof.scan.flow.state import State
from chatproof.scan.flow.summary import signature
from chatproof.scan.flow.values import EMPTY, MISSING, join, of, under

_STEPS_PER_CALL, _MOST_ROUNDS = 25, 12
#: What a macro gets back from a call to itself. The outermost call's result holds every part of that anyway.
_MORE_OF_THE_SAME = of(Text([EMPTY], repeats=True))


@dataclass(slots=True)
class _Frame:
    """A call in progress, with what the macro's calls to itself pass in and depend on."""

    macro: Macro
    arguments: Keywords
    control: Causes = NOTHING
    known_at_start: Facts = NOTHING


class Macros:
    def __init__(
        self, state: State, evaluate: Callable[[nodes.Node], Value], run: Callable[[Sequence[nodes.Node]], None]
    ) -> None:
        self._state, self._evaluate, self._run_block = state, evaluate, run
        self._frames: dict[nodes.Node, _Frame] = {}
        #: The macros that were seen to call themselves, and what each writes and raises for some arguments.
        self._recursive: set[nodes.Node] = set()
        self._results: dict[Hashable, tuple[Value, list[nodes.Node]]] = {}

    def call(self, macro: Macro, args: list[Value], keywords: Keywords, node: nodes.Call) -> Value:
        state, arguments = self._state, self._bind(macro, args, keywords)
        state.ledger.spend(_STEPS_PER_CALL)
        if frame := self._frames.get(macro.node):
            self._recursive.add(macro.node)
            if state.ledger.known == frame.known_at_start:
                state.ledger.refuse(node)  # No test stands before this call, so the recursion never ends.
            frame.control |= state.ledger.control
            for name, value in arguments.items():
                frame.arguments[name] = join(frame.arguments.get(name, ()), state.summaries.of(value, node))
            return _MORE_OF_THE_SAME
        frame = self._frames[macro.node] = _Frame(macro, arguments)
        result = EMPTY if macro.node in self._recursive else self._run(frame)
        if macro.node in self._recursive:
            result = self._recursion(frame, node)
        del self._frames[macro.node]
        return result

    def _run(self, frame: _Frame) -> Value:
        frame.known_at_start = self._state.ledger.known
        scope = self._state.new_scope(frame.macro.scope)
        for name, value in frame.arguments.items():
            self._state.store(scope, name, value)
        return self._state.capture(scope, partial(self._run_block, frame.macro.node.body))

    def _recursion(self, frame: _Frame, node: nodes.Node) -> Value:
        """The result depends only on summaries, so one analysis serves every call that has the same ones."""
        state, ledger = self._state, self._state.ledger
        # What decides an argument is taken to decide the whole result.
        causes = NOTHING.union(*[case.causes for value in frame.arguments.values() for case in value])
        frame.arguments = {
            name: state.summaries.of(tuple([Case(shape, known) for shape, known, _ in value]), node)
            for name, value in frame.arguments.items()
        }
        key = (frame.macro, *self._frames, *frame.arguments, *map(signature, frame.arguments.values()))
        if key not in self._results:
            outer = ledger.known, ledger.control, ledger.refusals
            ledger.known, ledger.control, ledger.refusals = NOTHING, NOTHING, {}
            self._results[key] = self._settled(frame, node), list(ledger.refusals)
            ledger.known, ledger.control, ledger.refusals = outer
        result, refusals = self._results[key]
        for refusal in refusals:
            ledger.refuse(refusal, causes)
        return under(result, NOTHING, causes)

    def _settled(self, frame: _Frame, node: nodes.Node) -> Value:
        summaries = self._state.summaries
        for _ in range(_MOST_ROUNDS):
            before = list(map(signature, frame.arguments.values()))
            result = self._run(frame)
            frame.arguments = {name: summaries.of(value, node) for name, value in frame.arguments.items()}
            if before == list(map(signature, frame.arguments.values())):
                return summaries.of(under(of(Text([result], repeats=True)), NOTHING, frame.control), node)
        raise OutOfBudget

    def _bind(self, macro: Macro, args: list[Value], keywords: Keywords) -> Keywords:
        names = [parameter.name for parameter in macro.node.args]
        arguments = {**dict(zip(names, args, strict=False)), **keywords}
        if len(args) > len(names):
            arguments["varargs"] = of(List(args[len(names) :], True))
        defaults = dict(zip(reversed(names), reversed(macro.node.defaults), strict=False))
        for name in [name for name in (*names, "caller") if name not in arguments]:
            arguments[name] = self._evaluate(defaults[name]) if name in defaults else MISSING
        return arguments
