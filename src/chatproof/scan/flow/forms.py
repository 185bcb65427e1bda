"""What the syntax alone shows, such as the forms that turn on fine points of scope or order and are not followed."""

from collections.abc import Collection, Iterable, Iterator
from unicodedata import is_normalized

from jinja2 import nodes

from chatproof.scan.flow.paths import VARIABLE_ROLES
from chatproof.template.jinja.syntax import Parsed, walk
from chatproof.template.spans import Tree

#: Names that Jinja binds by itself, in some places only.
_RESERVED = ("caller", "loop", "self", "varargs", "kwargs")
#: Jinja takes these out of every call.
_RESERVED_KEYWORDS = ("_loop_vars", "_block_vars")


def unusual_forms(parsed: Tree, changing_calls: Collection[nodes.Node]) -> Iterator[tuple[nodes.Node, str]]:
    """`changing_calls` are the calls to macros that changed a namespace which was made outside them."""
    reserved = {*_RESERVED, *VARIABLE_ROLES} if isinstance(parsed, Parsed) else _RESERVED
    for node in parsed.all_nodes:
        if type(node) is nodes.Name or type(node) is nodes.Macro or type(node) is nodes.NSRef:
            is_read = getattr(node, "ctx", None) == "load"
            if node.name in reserved and not (is_read and node.name in ("caller", "loop")):
                yield node, f"this use of the name `{node.name}`"
            # Jinja compiles a template to Python, in which `ﬁ` and `fi` are one name.
            if not is_normalized("NFKC", node.name):
                yield node, "a name that Python reads as another"
        elif type(node) is nodes.Keyword and (node.key in _RESERVED_KEYWORDS or not is_normalized("NFKC", node.key)):
            yield node, "a keyword that Jinja or Python reads in its own way"
    if changing_calls:
        # The order in which the parts of an expression run, and whether they run, differs between forms and engines.
        values = [node.node for node in parsed.all_nodes if isinstance(node, nodes.Assign | nodes.ExprStmt)]
        values += [value for node in parsed.all_nodes if isinstance(node, nodes.Output) for value in node.nodes]
        plain = set(operands(values, through_filters=True))
        what = "a macro that changes a namespace from inside a larger expression"
        yield from ((call, what) for call in changing_calls if call not in plain)


def printed_calls(macro: nodes.Node) -> set[nodes.Node]:
    """The calls whose results go straight into the macro's own."""

    def is_leaf(node: nodes.Node) -> bool:
        return node is not macro and not isinstance(node, nodes.If | nodes.For)

    values = [value for node in walk(macro, is_leaf) if isinstance(node, nodes.Output) for value in node.nodes]
    return set(operands(values))


def operands(values: Iterable[nodes.Node], through_filters: bool = False) -> Iterator[nodes.Node]:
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


def variable_name(node: nodes.Node) -> str:
    """`x` or `ns.x`, whether it is read or assigned. Empty for any other node."""
    if isinstance(node, nodes.Getattr) and isinstance(node.node, nodes.Name):
        return f"{node.node.name}.{node.attr}"
    if isinstance(node, nodes.NSRef):
        return f"{node.name}.{node.attr}"
    return node.name if isinstance(node, nodes.Name) else ""
