"""Renders a Go template by running its lowered tree, so that the tree which is analysed is the one which is tested."""

from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any, NoReturn

from jinja2 import nodes
from jinja2.runtime import LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from chatproof.template.go import functions, requests, types
from chatproof.template.go.lowering import Lowered
from chatproof.template.go.requests import Preset
from chatproof.template.go.values import Failure, Unsupported, to_bytes, to_text

_NO_PRESET = Preset()


def _fail(reason: str) -> NoReturn:
    raise Failure(reason)


class _Environment(ImmutableSandboxedEnvironment):
    def __init__(self, clock: Callable[[], datetime]) -> None:
        super().__init__(optimized=False)

        def date(form: str) -> str:
            return (clock() - timedelta(days=form == types.DATE_FORMATS["yesterdayDate"])).date().isoformat()

        self.filters = {**functions.FILTERS, "go compare": functions.compare}
        self.globals = {"namespace": Namespace, "range": range, "raise_exception": _fail, "strftime_now": date}

    def getattr(self, obj: Any, attribute: str) -> Any:
        if isinstance(obj, Namespace | LoopContext):
            return super().getattr(obj, attribute)
        return functions.member(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        return functions.field(obj, argument)


class _OnGoValues(NodeTransformer):
    """Fits the tree to the values in `values.py`. No decision changes, except that some become Go's errors."""

    def visit_Const(self, node: nodes.Const) -> nodes.Node:
        return nodes.Const(to_bytes(node.value)) if isinstance(node.value, str) else node

    def visit_TemplateData(self, node: nodes.TemplateData) -> nodes.Node:
        return nodes.TemplateData(to_bytes(node.data))

    def visit_Name(self, node: nodes.Name) -> nodes.Node:
        return nodes.Const(None) if node.name.startswith(types.OTHER_KEY) else node

    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:
        [operand] = node.ops
        arguments = [nodes.Const(operand.op), self.visit(operand.expr)]
        return nodes.Filter(self.visit(node.expr), "go compare", arguments, [], None, None)

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        node.iter = nodes.Or(node.iter, nodes.List([]))  # Go takes nil for an empty list.
        return node


class GoTemplate:
    """Nothing here limits time or memory, so run a template that nobody has reviewed in `probe.confine`."""

    def __init__(self, source: str, clock: Callable[[], datetime] = datetime.now) -> None:
        lowered, environment = Lowered(source), _Environment(clock)
        self._convention = lowered.convention
        try:
            tree = _OnGoValues().visit(lowered.tree)
            self._template = environment.from_string(tree.set_lineno(1).set_environment(environment))
        except (SyntaxError, RecursionError):  # Python limits how deeply the compiled code may nest.
            raise Unsupported("a template that nests this deeply") from None

    def generate(self, request: Mapping[str, Any], preset: Preset = _NO_PRESET) -> Iterator[str]:
        """The prompt in pieces, as Go strings. Raises Failure where Ollama fails, or Unsupported."""
        for keys in requests.calls(self._convention, request, preset):
            variables = {name: keys.get(key) for key, (name, _) in types.VARIABLES.items()}
            yield from self._template.generate({**variables, types.LAST_TURN: types.LAST_TURN in keys})

    def render(self, request: Mapping[str, Any], preset: Preset = _NO_PRESET) -> str:
        return to_text("".join(self.generate(request, preset)))
