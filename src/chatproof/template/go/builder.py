"""Makes Jinja nodes, and remembers where in the Go source each came from."""

from typing import Any, NamedTuple, TypeVar

from jinja2 import nodes

from chatproof.template.go.parser import GoSyntaxError
from chatproof.template.go.types import Types, of
from chatproof.template.spans import Span

# Over all passes. A defined template is lowered once for each type that it is given, so this can exceed the source.
_MOST_NODES = 400_000

N = TypeVar("N", bound=nodes.Node)


class Value(NamedTuple):
    """A lowered expression, and the Go types that it may have."""

    node: nodes.Expr
    types: Types

    def is_a(self, *names: str) -> bool:
        return self.types <= of(*names)

    @property
    def is_root(self) -> bool:
        """It is the map that Ollama calls the template with, whose keys are variables in the lowered tree."""
        return isinstance(self.node, nodes.Filter) and self.node.name == "go root"


class Builder:
    def __init__(self) -> None:
        self.spans: dict[nodes.Node, Span] = {}
        self.gaps: dict[nodes.Node, str] = {}
        self._made = 0

    def make(self, kind: type[N], span: Span, *fields: Any) -> N:
        self._made += 1
        if self._made > _MOST_NODES:
            raise GoSyntaxError("the Go template is too large or too tangled to analyse")
        node = kind(*fields, lineno=1)
        self.spans[node] = span
        return node

    def constant(self, span: Span, value: Any) -> nodes.Expr:
        return self.make(nodes.Const, span, value)

    def name(self, span: Span, name: str, context: str = "load") -> nodes.Expr:
        return self.make(nodes.Name, span, name, context)

    def attribute(self, span: Span, owner: nodes.Expr, name: str) -> nodes.Expr:
        return self.make(nodes.Getattr, span, owner, name, "load")

    def call(self, span: Span, name: str, *arguments: nodes.Expr) -> nodes.Call:
        return self.make(nodes.Call, span, self.name(span, name), list(arguments), [], None, None)

    def filter(self, span: Span, name: str, subject: nodes.Expr, *arguments: nodes.Expr) -> nodes.Expr:
        """One of the filters in `functions.py`. No Jinja template can spell a name with a space in it."""
        return self.make(nodes.Filter, span, subject, f"go {name}", list(arguments), [], None, None)

    def compare(self, span: Span, left: nodes.Expr, operator: str, right: nodes.Expr) -> nodes.Expr:
        return self.make(nodes.Compare, span, left, [self.make(nodes.Operand, span, operator, right)])

    def failure(self, span: Span, reason: str) -> Value:
        """For an expression on which Go always stops with an error."""
        return Value(self.call(span, "raise_exception", self.constant(span, reason)), of())

    def gap(self, span: Span, what: str, *inputs: nodes.Expr) -> Value:
        """For an expression that has no exact lowering. A scan reports it, and a render that reaches it stops."""
        node = self.filter(span, "unsupported", self.constant(span, what), *inputs)
        self.gaps[node] = what
        return Value(node, of())
