"""One use of a filter or a method, and the table of those that are modelled. A method's name starts with a dot."""

from collections.abc import Callable
from dataclasses import dataclass

from jinja2.filters import FILTERS
from jinja2.nodes import Node

from chatproof.scan.flow.constants import folded
from chatproof.scan.flow.ledger import Ledger
from chatproof.scan.flow.predicates import is_absent
from chatproof.scan.flow.shapes import Case, Const, Value
from chatproof.scan.flow.values import each, of
from chatproof.template.jinja.fold import EXHAUSTING

#: Starts the name of each filter that Go is lowered to. One that is named for a Jinja filter reads the same things.
GO = "go "


@dataclass(slots=True)
class Call:
    ledger: Ledger
    name: str
    subject: Value
    args: list[Value]
    keywords: dict[str, Value]
    node: Node

    def opaque(self, subject: Value) -> Value:
        return self.ledger.opaque(self.node, subject, *self.args, *self.keywords.values())


Handler = Callable[..., Value]
_MODELS: dict[str, tuple[list[str] | None, bool, Handler]] = {}


def models(names: str, parameters: str | None = "", whole: bool = False) -> Callable[[Handler], Handler]:
    """Registers a handler for calls with exactly these parameters, or with any if `parameters` is None.

    The handler takes the call, one case of its subject, and each argument, or None where one is left out. With
    `whole` it takes no case, and sees the subject before any constant is folded.
    """

    def register(handler: Handler) -> Handler:
        for name in names.split():
            _MODELS[name] = (None if parameters is None else parameters.split(), whole, handler)
        return handler

    return register


def _bind(call: Call, parameters: list[str] | None) -> list[Value | None] | None:
    if parameters is None:
        return []
    if len(call.args) > len(parameters) or not call.keywords.keys() <= set(parameters[len(call.args) :]):
        return None
    return [*call.args, *map(call.keywords.get, parameters[len(call.args) :])]


def apply(call: Call) -> Value:
    """Any call that does not fit a model exactly is opaque."""
    ledger = call.ledger
    parameters, whole, handler = _MODELS.get(call.name, ([], False, None))
    arguments = _bind(call, parameters) if handler else None
    if handler and arguments is not None and whole:
        return handler(call, *arguments)

    def on_case(case: Case) -> Value:
        shape = case.shape
        if type(shape) is Const and call.name in (".format", ".format_map") and type(shape.value) is str:
            ledger.formats[call.node, shape.value] = None
        if not call.keywords and (result := folded(ledger, call.name, (of(shape), *call.args), call.node)):
            return result
        if call.name.startswith(".") and is_absent(shape):
            return ()
        if handler and arguments is not None:
            return handler(call, case, *arguments)
        return _unmodelled(call, case)

    return each(call.subject, on_case)


def _unmodelled(call: Call, case: Case) -> Value:
    is_method, name = call.name.startswith("."), call.name.lstrip(".")
    is_known = hasattr(str, name) if is_method else name in FILTERS and name != "attr"
    if not is_known and not getattr(call.node, "name", "").startswith(GO):  # The lowering reports its own gaps.
        call.ledger.gaps[call.node] = f"the {'method' if is_method else 'filter'} {name!r}"
    note_widths(call)
    return call.opaque((case,))


def note_widths(call: Call) -> None:
    if call.name.lstrip(".") in ("center", "ljust", "rjust", "zfill", "indent", "tojson", "expandtabs"):
        for shape, _, _ in call.ledger.walk(*call.args, *call.keywords.values()):
            if type(shape) is Const and type(shape.value) is int and shape.value >= EXHAUSTING:
                call.ledger.exhausting[call.node] = "builds an enormous value"
