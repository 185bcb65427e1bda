"""Forms of Jinja whose meaning turns on fine points of scope or of order, and so are not followed."""

from collections.abc import Collection, Iterable, Iterator

from jinja2 import nodes

from chatproof.template.jinja.syntax import walk
from chatproof.template.spans import Tree

#: Names that Jinja binds by itself, in some places only.
_RESERVED = ("caller", "loop", "self", "varargs", "kwargs")


def unusual_forms(parsed: Tree, changing_calls: Collection[nodes.Node]) -> Iterator[tuple[nodes.Node, str]]:
    """`changing_calls` are the calls to macros that changed a namespace which was made outside them."""
    for node in parsed.all_nodes:
        if type(node) is nodes.Name or type(node) is nodes.Macro:
            is_read = getattr(node, "ctx", None) == "load"
            if node.name in _RESERVED and not (is_read and node.name in ("caller", "loop")):
                yield node, f"this use of the name `{node.name}`"
    if changing_calls:
        # The order in which the parts of an expression run, and whether they run, differs between forms and engines.
        values = [node.node for node in parsed.all_nodes if isinstance(node, nodes.Assign | nodes.ExprStmt)]
        values += [value for node in parsed.all_nodes if isinstance(node, nodes.Output) for value in node.nodes]
        plain = set(_operands(values, through_filters=True))
        what = "a macro that changes a namespace from inside a larger expression"
        yield from ((call, what) for call in changing_calls if call not in plain)


def printed_calls(macro: nodes.Node) -> set[nodes.Node]:
    """The calls whose results go straight into the macro's own."""

    def is_leaf(node: nodes.Node) -> bool:
        return node is not macro and not isinstance(node, nodes.If | nodes.For)

    values = [value for node in walk(macro, is_leaf) if isinstance(node, nodes.Output) for value in node.nodes]
    return set(_operands(values, through_filters=False))


def _operands(values: Iterable[nodes.Node], through_filters: bool) -> Iterator[nodes.Node]:
    """What the values are joined from."""
    pending = list(values)
    while pending:
        match value := pending.pop():
            case nodes.Add():
                pending += [value.left, value.right]
            case nodes.Concat():
                pending += value.nodes
            case nodes.Filter() if through_filters and value.node:
                pending.append(value.node)
            case _:
                yield value
