"""Lowers pipelines, and keeps track of the variables that they declare and assign."""

import re
from collections import ChainMap
from dataclasses import dataclass, field

from jinja2 import nodes

from chatproof.template.go import access, calls, types
from chatproof.template.go import syntax as go
from chatproof.template.go.builder import Builder, Value
from chatproof.template.go.types import BOOL, COUNT, FLOAT, INT, NIL, ROOT, STRING, Types, of
from chatproof.template.spans import Span

# Go ignores a width of over a million, so only counts far below that are known to add up as widths.
_LARGEST_COUNT = 1000
_PADDING = re.compile(r"([^%]*)%\*s([^%]*)")


@dataclass
class Slot:
    """What is known of one variable. Each pass over the template can add to it."""

    name: str
    types: Types = frozenset()
    #: It is assigned inside a loop that its declaration is outside of, which in Jinja takes a namespace.
    is_shared: bool = False
    #: The loop that declares it.
    loop: object = None


@dataclass
class Loop:
    """A `range` over a list, whose position has a variable."""

    position: Slot
    over: nodes.Expr
    #: The variable that holds the number of items left, once something has asked for it.
    remaining: str | None = None


@dataclass
class Scope:
    #: The defined template, and the types that it was called with. It is lowered once for each set of types.
    instance: tuple[str, Types] | None
    dot: Slot
    variables: ChainMap[str, Slot] = field(default_factory=ChainMap)
    #: The innermost `range`.
    loop: object = None
    counted: tuple[Loop, ...] = ()
    can_break: bool = True
    #: Ollama runs the last turn of a turn-by-turn template without its own functions and without definitions.
    may_be_last_turn: bool = False


class Expressions:
    def __init__(self) -> None:
        self.build = Builder()
        self.slots: dict[object, Slot] = {}
        #: A pass has learnt something about a variable, so code that was lowered before that is out of date.
        self.has_learnt = False
        #: Assignments inside parentheses, which become statements before the one that holds them.
        self.hoisted: list[nodes.Node] = []
        self._may_be_skipped = False
        self._types_of: dict[nodes.Node, Types] = {}
        self._assigned: set[str] = set()

    def slot(self, key: object, scope: Scope) -> Slot:
        place = key, scope.instance, scope.loop, scope.may_be_last_turn
        return self.slots.setdefault(place, Slot(f"v{len(self.slots)}", loop=scope.loop))

    def read(self, span: Span, slot: Slot) -> Value:
        if slot.types == of(ROOT):
            return access.root(self.build, span)
        name = self.build.name(span, slot.name)
        return Value(self.build.attribute(span, name, "value") if slot.is_shared else name, slot.types)

    def widen(self, slot: Slot, held: Types) -> None:
        self.has_learnt |= not held <= slot.types
        slot.types |= held

    def declare(self, span: Span, slot: Slot, value: Value) -> list[nodes.Node]:
        self.widen(slot, value.types)
        build, node = self.build, value.node
        if slot.types == of(ROOT) and value.is_root:
            return []  # Its keys are read as variables, so the map itself need not be kept.
        if slot.is_shared:
            node = build.call(span, "namespace")
            node.kwargs = [build.make(nodes.Keyword, span, "value", value.node)]
        return [build.make(nodes.Assign, span, build.name(span, slot.name, "store"), node)]

    def bind(self, target: go.Variable, assigns: bool, value: Value, scope: Scope) -> list[nodes.Node]:
        build, span = self.build, Span(target.span.start, max(target.span.end, self.build.spans[value.node].end))
        if not assigns:
            scope.variables[target.name] = self.slot(target, scope)
            return self.declare(span, scope.variables[target.name], value)
        if not (slot := scope.variables.get(target.name)):
            return [build.make(nodes.ExprStmt, span, self._variable(target, scope).node)]
        self.widen(slot, value.types)
        is_shared = slot.is_shared or slot.loop is not scope.loop
        self.has_learnt |= slot.name not in self._assigned or is_shared != slot.is_shared
        self._assigned.add(slot.name)
        slot.is_shared = is_shared
        place = build.make(nodes.NSRef, span, slot.name, "value") if is_shared else build.name(span, slot.name, "store")
        return [build.make(nodes.Assign, span, place, value.node)]

    def pipeline(self, pipeline: go.Pipeline, scope: Scope) -> Value:
        """The value of the commands. The caller binds the pipeline's own variables."""
        first, *rest = pipeline.commands
        value = self._command(first, first.span, [], scope)
        for command in rest:
            value = self._command(command, Span(first.span.start, command.span.end), [value], scope)
        return value

    def _command(self, command: go.Command, span: Span, piped: list[Value], scope: Scope) -> Value:
        head, *words = command.words
        if isinstance(head, go.Function):
            return self._call(head.name, span, words, piped, scope)
        if (words or piped) and isinstance(head, go.Fields):
            return self.build.gap(span, "a method with arguments", self._operand(head, scope).node)
        if words or piped or (isinstance(head, go.Literal) and head.value is None):
            return self.build.failure(span, "this is not a function")
        return self._operand(head, scope)

    def _call(self, name: str, span: Span, words: list[go.Node], piped: list[Value], scope: Scope) -> Value:
        build, arguments, outer = self.build, [], self._may_be_skipped
        for word in words:
            arguments.append(self._operand(word, scope))
            self._may_be_skipped |= name in ("and", "or")
        self._may_be_skipped = outer
        if name in ("and", "or") and words and piped and not _cannot_fail(piped[0].node):
            # Go works out a piped value first, even where the other operands settle the result.
            slot = self.slot((span, "piped"), scope)
            self._hoist(span, self.declare(span, slot, piped[0]), False)
            piped = [self.read(span, slot)]
        arguments += piped
        value = self._counting_idiom(span, arguments[0], scope) if name == "len" and len(arguments) == 1 else None
        value = value or calls.call(build, span, name, arguments)
        if name in go.OLLAMA_FUNCTIONS and scope.may_be_last_turn:
            failure = build.failure(span, f"{name} is not defined in the last turn").node
            is_last = build.name(span, types.LAST_TURN)
            return Value(build.make(nodes.CondExpr, span, is_last, failure, value.node), value.types)
        return value

    def _counting_idiom(self, span: Span, measured: Value, scope: Scope) -> Value | None:
        """Go templates have no arithmetic, so they count by measuring a slice or a padded string."""
        build, node = self.build, measured.node
        if not isinstance(node, nodes.Filter):
            return None
        for loop in scope.counted if node.name == "go slice" else ():
            # `len (slice $.Messages $i)`, in a loop over the same list, is the number of items left.
            is_position = node.args == [nodes.Name(loop.position.name, "load")]
            if is_position and node.node == loop.over and self._is_fixed(loop.over) and self._is_fixed(node.args[0]):
                loop.remaining = f"{loop.position.name}_remaining"
                return Value(build.name(span, loop.remaining), of(COUNT))
        if node.name == "go format" and isinstance(node.node, nodes.Const) and node.args[1:] == [nodes.Const("")]:
            # `len (printf "a%*s" $i "")` is `$i + 1`.
            padding = _PADDING.fullmatch(node.node.value)
            if padding and self._types_of.get(node.args[0]) == of(COUNT):
                added = len((padding[1] + padding[2]).encode())
                if added <= _LARGEST_COUNT:
                    return Value(build.make(nodes.Add, span, node.args[0], build.constant(span, added)), of(COUNT))
        return None

    def _is_fixed(self, path: nodes.Node) -> bool:
        """It is a chain of fields from a variable that is never assigned again."""
        while isinstance(path, nodes.Getattr):
            path = path.node
        return isinstance(path, nodes.Name) and path.name not in self._assigned

    def _operand(self, word: go.Node, scope: Scope) -> Value:
        match word:
            case go.Literal():
                value = self._literal(word)
            case go.Variable():
                value = self._variable(word, scope)
            case go.Function():
                value = self._call(word.name, word.span, [], [], scope)
            case go.Pipeline():
                value = self._parenthesised(word, scope)
            case go.Fields():
                value = self._fields(word, scope)
            case _:
                value = self.read(word.span, scope.dot)
        self._types_of[value.node] = value.types
        return value

    def _fields(self, word: go.Fields, scope: Scope) -> Value:
        owner, (first, *rest) = word.owner, word.names
        slot = scope.variables.get(owner.name) if isinstance(owner, go.Variable) else scope.dot
        if isinstance(owner, go.Variable | go.Dot) and slot and slot.types == of(ROOT):
            value = access.root_key(self.build, word.span, first)  # This saves building the whole map.
        else:
            value = access.field(self.build, word.span, self._operand(owner, scope), first)
        for name in rest:
            value = access.field(self.build, word.span, value, name)
        return value

    def _variable(self, variable: go.Variable, scope: Scope) -> Value:
        if slot := scope.variables.get(variable.name):
            return self.read(variable.span, slot)
        return self.build.failure(variable.span, "this variable is not declared here")

    def _parenthesised(self, pipeline: go.Pipeline, scope: Scope) -> Value:
        value = self.pipeline(pipeline, scope)
        for target in pipeline.targets:
            self._hoist(pipeline.span, self.bind(target, pipeline.assigns, value, scope), pipeline.assigns)
            value = self._variable(target, scope)
        return value

    def _hoist(self, span: Span, statements: list[nodes.Node], assigns: bool) -> None:
        if assigns or self._may_be_skipped:  # Moving it earlier could change what the rest of the action sees.
            gap = self.build.gap(span, "a value that is stored in the middle of an expression")
            self.hoisted.append(self.build.make(nodes.ExprStmt, span, gap.node))
        self.hoisted += statements

    def _literal(self, literal: go.Literal) -> Value:
        value, span = literal.value, literal.span
        if isinstance(value, complex):
            return self.build.gap(span, "a complex number")
        if isinstance(value, str) and re.search("[\udc80-\udcff]", value):
            return Value(self.build.gap(span, "a string that is not UTF-8").node, of(STRING))
        if type(value) is int and value >= 1 << 63:
            return self.build.failure(span, "this number overflows int")
        whole = COUNT if type(value) is int and 0 <= value <= _LARGEST_COUNT else INT
        held = {str: STRING, bool: BOOL, float: FLOAT, int: whole, type(None): NIL}[type(value)]
        return Value(self.build.constant(span, value), of(held))


def _cannot_fail(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Name | nodes.Const)
