"""Where in an expression a macro is called.

The order in which the parts of an expression run, and whether they run at all, differs between forms and between
engines. So a macro that changes a namespace is followed only where it is printed or assigned.
"""

from collections.abc import Collection, Iterable, Iterator

from jinja2 import nodes

from chatproof.template.jinja.syntax import walk
from chatproof.template.spans import Tree


def out_of_order(parsed: Tree, calls: Collection[nodes.Node]) -> list[nodes.Node]:
    """Those of the calls that are neither printed nor assigned."""
    if not calls:
        return []
    values = [node.node for node in parsed.all_nodes if isinstance(node, nodes.Assign | nodes.ExprStmt)]
    values += [value for node in parsed.all_nodes if isinstance(node, nodes.Output) for value in node.nodes]
    plain = set(_operands(values, through_filters=True))
    return [call for call in calls if call not in plain]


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
