"""CP018: rendering would build an enormous value, or loop almost without end."""

from collections import Counter
from collections.abc import Iterator

from jinja2 import nodes

from chatproof.scan.findings import DO_NOT_LOAD, Finding, Rule
from chatproof.scan.subject import Subject
from chatproof.template.jinja.fold import constant_of
from chatproof.template.spans import walk

RULE = Rule("CP018", "exhaustion", "Rendering could exhaust a server", DO_NOT_LOAD)


def check(subject: Subject) -> Iterator[Finding]:
    if (flow := subject.flow) is None:
        return
    found = dict(flow.ledger.exhausting)
    if doubling := {node.node for node in subject.nodes(nodes.Assign) if _doubles(node)}:
        in_loops = {
            node for loop in subject.nodes(nodes.For) for node in walk(loop, lambda n: isinstance(n, nodes.Expr))
        }
        found |= dict.fromkeys(doubling & in_loops, "doubles a value on every pass of a loop")
    for node, what in found.items():
        place = "".join(flow.parsed.source_of(node).split())
        yield subject.finding(RULE, "high", flow.parsed.span(node), f"the template {what}", "here", place)


def _doubles(node: nodes.Assign) -> bool:
    """As `ns.text = ns.text ~ ns.text` and `ns.text = ns.text * 2` do."""
    grows = nodes.Add | nodes.Concat | nodes.Mul | nodes.Pow | nodes.List
    if not isinstance(node.target, nodes.NSRef) or not isinstance(node.node, grows):
        return False
    terms = walk(node.node, lambda term: not isinstance(term, grows))
    reads = Counter((getattr(term.node, "name", None), term.attr) for term in terms if isinstance(term, nodes.Getattr))
    own = reads[node.target.name, node.target.attr]
    factors = map(constant_of, node.node.iter_child_nodes()) if isinstance(node.node, nodes.Pow | nodes.Mul) else ()
    return own > 1 or (own == 1 and any(isinstance(factor, int) and factor > 1 for factor in factors))
