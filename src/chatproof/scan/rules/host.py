"""CP002 to CP004, and CP018: the template reaches for the host, or would exhaust it."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from jinja2 import nodes

from chatproof.scan.findings import Finding, quoted
from chatproof.scan.flow import Flow
from chatproof.scan.labels import finding_at
from chatproof.template.jinja.fold import Fails, NotFolded, fold
from chatproof.template.jinja.syntax import walk
from chatproof.template.spans import Lines, Span

_LOADS = {
    nodes.Include: "include",
    nodes.Import: "import",
    nodes.FromImport: "import",
    nodes.Extends: "extends",
}
_FORMAT_FIELD = re.compile(r"\{[^{}]{0,200}?(?:\.|\[['\"]?)(_\w+)")
_SPELLED = (
    ("CP002", "a private attribute", re.compile(r"""(?:\.|\[['"])_\w+""")),
    ("CP003", "an include or an import", re.compile(r"\{%[-+]?\s*(?:include|import|from|extends)\b")),
    ("CP004", "the `attr` filter", re.compile(r"\|\s*attr\b")),
)
_TAKES_ATTRIBUTE = {"selectattr": 0, "rejectattr": 0, "groupby": 0, "sum": 0, "attr": 0, "join": 1, "sort": 2}


def _constant(node: nodes.Node, depth: int = 0) -> Any:
    """The value of an expression made only of literals, for code that the flow analysis never reaches."""
    if isinstance(node, nodes.Const):
        return node.value
    if depth < 32 and isinstance(node, nodes.Concat | nodes.Add | nodes.Mul):
        operator = getattr(node, "operator", "~")
        result, *rest = (_constant(child, depth + 1) for child in node.iter_child_nodes())
        try:
            for operand in rest:
                result = None if None in (result, operand) else fold(operator, (result, operand))
        except (NotFolded, Fails):
            return None
        return result
    return None


def _names_used(node: nodes.Node) -> list[Any]:
    if isinstance(node, nodes.Getattr | nodes.NSRef):
        is_format = node.attr in ("format", "format_map") and isinstance(node, nodes.Getattr)
        form = _constant(node.node) if is_format else None  # type: ignore[union-attr]
        return [node.attr, *(_FORMAT_FIELD.findall(form) if isinstance(form, str) else ())]
    if isinstance(node, nodes.Getitem):
        return [_constant(node.arg)]
    if isinstance(node, nodes.Filter):
        paths = [keyword.value for keyword in node.kwargs if getattr(keyword, "key", "") == "attribute"]
        paths += node.args[_TAKES_ATTRIBUTE.get(node.name, len(node.args)) :][:1]
        return [step for path in map(_constant, paths) if isinstance(path, str) for step in path.split(".")]
    if isinstance(node, nodes.Name) and node.name.startswith("__") and node.name.endswith("__"):
        return [node.name]
    return []


def host_findings(flow: Flow, lines: Lines) -> Iterator[Finding]:
    span = flow.parsed.span
    private = [
        *flow.keys,
        *((node, name) for node, form in flow.formats for name in _FORMAT_FIELD.findall(form)),
    ]
    exhausting = dict(flow.exhausting)
    for node in flow.parsed.all_nodes:
        kind = type(node)
        if kind in _LOADS:
            what, target = _LOADS[kind], flow.parsed.source_of(node.template)  # type: ignore[attr-defined]
            message = f"`{what}` pulls in {quoted(target.strip(chr(34) + chr(39)))}, which is not scanned or pinned"
            yield finding_at(lines, span(node), "CP003", "high", message, "another file", message)
        elif isinstance(node, nodes.Filter) and _uses_attr(node):
            message = "the `attr` filter reads Python attributes by name"
            key = [_constant(argument) for argument in node.args]
            yield finding_at(lines, span(node), "CP004", "high", message, "here", key)
        elif isinstance(node, nodes.For):
            exhausting.update(dict.fromkeys(_doublings(node), "doubles a value on every pass of a loop"))
        if kind in (nodes.Getattr, nodes.NSRef, nodes.Getitem, nodes.Filter, nodes.Name):
            private += [(node, name) for name in _names_used(node) if isinstance(name, str)]
    seen = set()
    for node, name in private:
        if name.startswith("_") and (name, span(node).start) not in seen:
            seen.add((name, span(node).start))
            message = f"access to the private attribute {quoted(name)}"
            yield finding_at(lines, span(node), "CP002", "high", message, "reaches into Python", name)
    for node, what in exhausting.items():
        place = "".join(flow.parsed.source_of(node).split())
        yield finding_at(lines, span(node), "CP018", "high", f"the template {what}", "here", place)


def unparsed_host_findings(text: str, lines: Lines) -> Iterator[Finding]:
    """By spelling alone, so that padding a template past the parser's budget does not make it renderable."""
    for code, what, pattern in _SPELLED:
        if match := pattern.search(text):
            yield finding_at(lines, Span(*match.span()), code, "high", f"the text spells {what}", "here", match[0])


def _uses_attr(node: nodes.Filter) -> bool:
    return node.name == "attr" or (node.name == "map" and bool(node.args) and _constant(node.args[0]) == "attr")


def _doublings(loop: nodes.For) -> Iterator[nodes.Node]:
    """`ns.text = ns.text ~ ns.text`, in this loop but not in a nested one, which is visited in its turn."""
    for node in walk(loop, lambda n: n is not loop and isinstance(n, nodes.For | nodes.Expr)):
        if isinstance(node, nodes.Assign) and isinstance(node.target, nodes.NSRef):
            grows = nodes.Add | nodes.Concat | nodes.Mul | nodes.Pow | nodes.List
            terms = list(walk(node.node, lambda n: not isinstance(n, grows)))  # noqa: B023
            reads = Counter((getattr(t.node, "name", None), t.attr) for t in terms if isinstance(t, nodes.Getattr))
            own = reads[node.target.name, node.target.attr]
            if own > 1 or (own and isinstance(node.node, nodes.Pow | nodes.Mul) and _multiplies(node.node)):
                yield node.node


def _multiplies(node: nodes.BinExpr) -> bool:
    return any(isinstance(factor, int) and factor > 1 for factor in map(_constant, (node.left, node.right)))
