"""Where a macro may change a namespace that is not its own.

The order in which the parts of an expression run, and whether they run at all, differs between forms and between
engines. So such a macro is followed only where it is printed or assigned, alone or joined to other text.
"""

from collections.abc import Collection, Iterator

from jinja2 import nodes

from chatproof.template.spans import Tree


def out_of_order(parsed: Tree, calls: Collection[nodes.Node]) -> list[nodes.Node]:
    """Those of the calls that stand anywhere else."""
    if not calls:
        return []
    plain = set(_plain_expressions(parsed))
    return [call for call in calls if call not in plain]


def _plain_expressions(parsed: Tree) -> Iterator[nodes.Node]:
    pending: list[nodes.Node | None] = []
    for node in parsed.all_nodes:
        if isinstance(node, nodes.Output):
            pending += node.nodes
        elif isinstance(node, nodes.Assign | nodes.ExprStmt):
            pending.append(node.node)
    while pending:
        match expression := pending.pop():
            case nodes.Call():
                yield expression
            case nodes.Filter():
                pending.append(expression.node)
            case nodes.Add():
                pending += [expression.left, expression.right]
            case nodes.Concat():
                pending += expression.nodes
