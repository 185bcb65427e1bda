"""Macro calls. Each is analysed with its own arguments, and recursion is run until nothing changes."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cache, partial

from jinja2 import nodes

from chatproof.scan.flow.expressions import Expressions, Keywords
from chatproof.scan.flow.forms import printed_calls
from chatproof.scan.flow.ledger import OutOfBudget
from chatproof.scan.flow.memory import Memory
from chatproof.scan.flow.summary import signature
from chatproof.scan.flow.values import (
    EMPTY,
    MISSING,
    NOTHING,
    Case,
    Causes,
    Count,
    Macro,
    Reads,
    Scope,
    Text,
    Value,
    causes_in,
    contents,
    join,
    of,
    under,
)
from chatproof.template.jinja.syntax import walk

_STEPS_PER_CALL, _MOST_ROUNDS = 25, 12
#: Stands for a macro's own result where it only prints that, since its summary repeats its parts anyway.
_MORE_OF_THE_SAME = of(Text([EMPTY], repeats=True))


@dataclass(slots=True)
class _Frame:
    """A call in progress, with what the macro's calls to itself pass in, depend on and get back."""

    macro: Macro
    arguments: Keywords
    result: Value = EMPTY
    control: Causes = NOTHING
    #: It called a macro further up the stack, whose result is not final yet.
    provisional: bool = False
    #: It does more with its own result than print it.
    reads_its_result: bool = False


class Macros(Expressions):
    def __init__(self) -> None:
        super().__init__()
        #: Where `break` and `continue` are recorded. None outside a loop, and wherever output is being captured.
        self.jumps: Scope | None = None
        #: The only statements that run while a loop is being rehearsed. Macros and captured blocks run whole.
        self.rehearsed: set[nodes.Node] | None = None
        self._frames: dict[nodes.Node, _Frame] = {}
        #: The macros that were seen to call themselves, each with the names that it uses.
        self._recursive: dict[nodes.Node, list[str]] = {}
        self._printed_calls = cache(printed_calls)
        self._results: dict[Hashable, tuple[Value, list[nodes.Node]]] = {}

    @abstractmethod
    def block(self, body: Sequence[nodes.Node], start: int = 0) -> None: ...

    def call_macro(self, macro: Macro, args: list[Value], keywords: Keywords, node: nodes.Call) -> Value:
        ledger = self.ledger
        ledger.spend(_STEPS_PER_CALL)
        frame = _Frame(macro, self._bind(macro, args, keywords, node))
        if macro.node in self._frames:
            return self._call_itself(frame, node)
        self._frames[macro.node] = frame
        outer = ledger.context, self.jumps, self.rehearsed, self._testing
        ledger.context, self.jumps, self.rehearsed, self._testing = (*ledger.context, node), None, None, False
        state, outer_names = self.state, self.state.callers_names
        state.callers_names = outer_names | dict.fromkeys(state.local_names(), node)
        result = EMPTY if macro.node in self._recursive else self._run(frame, node)
        if macro.node in self._recursive:
            result = self._recursion(frame, node)
        ledger.context, self.jumps, self.rehearsed, self._testing = outer
        state.callers_names = outer_names
        del self._frames[macro.node]
        return result

    def _run(self, frame: _Frame, node: nodes.Node) -> Value:
        state = self.state
        scope = state.new_scope(frame.macro.scope, frame.macro.node)
        for name, value in frame.arguments.items():
            state.store(scope, name, value)
        return state.capture(partial(state.within, scope, partial(self.block, frame.macro.node.body)), node)

    def _call_itself(self, call: _Frame, node: nodes.Node) -> Value:
        definition = call.macro.node
        frame, frames = self._frames[definition], list(self._frames)
        if frame.macro is not call.macro:
            self.ledger.gaps[node] = "a call block or an inner macro that recurs"
        for inner in frames[[each is definition for each in frames].index(True) + 1 :]:
            self._frames[inner].provisional = True
        if definition not in self._recursive:
            self._recursive[definition] = list({n.name for n in walk(definition) if type(n) is nodes.Name})
        frame.control |= self.ledger.control
        frame.reads_its_result |= node not in self._printed_calls(definition)
        for name, value in call.arguments.items():
            has_position = any(type(shape) is Count and shape.of for shape, _, _ in contents(value))
            if has_position or any(type(cause) is Memory or cause.step for cause in causes_in(value)):
                # Each call may take the step again, from where the last one ended.
                value = under(value, NOTHING, self.ledger.cause(Reads.COUNT, node, "recurs"))
            # What is known here holds of this call's arguments, and not of the earlier ones.
            frame.arguments[name] = join(frame.arguments.get(name, ()), self.state.summaries.of(value, node))
        return frame.result if frame.reads_its_result else _MORE_OF_THE_SAME

    def _recursion(self, frame: _Frame, node: nodes.Node) -> Value:
        """The result depends only on summaries, so one analysis serves every call that has the same ones."""
        state, ledger = self.state, self.ledger
        # What decides an argument is taken to decide the whole result. Memories stay, for the loops inside.
        causes = NOTHING.union(*[case.causes for value in frame.arguments.values() for case in value])
        if any(type(shape) is Count for value in frame.arguments.values() for shape, _, _ in contents(value)):
            causes |= ledger.cause(Reads.COUNT, node, "recurs")  # Calls that share a result would share their steps.
        memories = frozenset([cause for cause in causes if type(cause) is Memory])
        frame.arguments = {
            name: state.summaries.of(tuple([Case(shape, known, own & memories) for shape, known, own in value]), node)
            for name, value in frame.arguments.items()
        }
        key = (
            frame.macro,
            *frame.arguments,
            *map(signature, frame.arguments.values()),
            *self._free_values(frame.macro),
        )
        found = self._results.get(key)
        if found is None:
            outer = ledger.known, ledger.control, ledger.refusals, state.reads
            ledger.known, ledger.control, ledger.refusals, state.reads = NOTHING, NOTHING, {}, set()
            newest = state.new_scope(None).serial
            found = self._settled(frame, node), list(ledger.refusals)
            if not frame.provisional and all(scope.serial > newest for scope, _ in state.reads):
                self._results[key] = found
            ledger.known, ledger.control, ledger.refusals, state.reads = *outer[:3], outer[3] | state.reads
        for refusal in found[1]:
            ledger.refuse(refusal, causes)
        return under(found[0], NOTHING, causes)

    def _free_values(self, macro: Macro) -> list[object]:
        """Stands for the variables that a macro can see, and those that the macros among them can."""
        macros, tokens = [macro], list[object]()
        for each in macros:
            names = self._recursive.get(each.node) or {n.name for n in walk(each.node) if type(n) is nodes.Name}
            self.ledger.spend(len(names))
            tokens.append(frozenset(self.state.callers_names.keys() & names))
            for value in (self.state.current(each.scope, name) for name in sorted(names)):
                tokens.append(getattr(value, "token", None))
                macros += [shape for shape, _, _ in value if type(shape) is Macro and shape not in macros]
        return tokens

    def _settled(self, frame: _Frame, node: nodes.Node) -> Value:
        state, results, before = self.state, [EMPTY], None
        for _ in range(_MOST_ROUNDS):
            frame.arguments = {name: state.summaries.of(value, node) for name, value in frame.arguments.items()}
            # A result that is only printed adds nothing to the next round but the causes that lead to the call.
            causes, watched = (NOTHING, True) if frame.reads_its_result else (frame.control, False)
            frame.result = state.summaries.of(join(frame.result, under(results[-1], NOTHING, causes)), node)
            now = [*map(signature, frame.arguments.values())], watched and (signature(frame.result), frame.control)
            if now == before:
                for refusal in list(self.ledger.refusals):
                    self.ledger.refuse(refusal, frame.control)
                return frame.result
            before = now
            changes, _ = state.attempt(NOTHING, frame.control, lambda: results.append(self._run(frame, node)))
            if changes:
                self.ledger.gaps[node] = "a recursive macro that changes a namespace"
        raise OutOfBudget

    def _bind(self, macro: Macro, args: list[Value], keywords: Keywords, node: nodes.Call) -> Keywords:
        names = [parameter.name for parameter in macro.node.args]
        arguments = {**dict(zip(names, args, strict=False)), **keywords}
        arguments = {name: self.kept(value, node, False) for name, value in arguments.items()}
        if len(args) > len(names) or not keywords.keys() <= {*names[len(args) :], "caller"}:
            self.ledger.gaps[node] = "a macro that takes varargs or kwargs"
            extra = self.ledger.opaque(node, "passes", join(*args[len(names) :], *keywords.values()))
            arguments |= {"varargs": extra, "kwargs": extra}
        defaults = dict(zip(reversed(names), reversed(macro.node.defaults), strict=False))
        for name in [name for name in (*names, "caller") if name not in arguments]:
            default = defaults.get(name)
            if default and any(type(part) is nodes.Name for part in walk(default)):
                self.ledger.gaps[default] = "a default that uses a variable, which engines look up differently"
            arguments[name] = self.stored(default, False) if default else MISSING
        return arguments
