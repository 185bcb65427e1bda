"""CP002: a name that starts with an underscore is the first step out of Jinja's sandbox."""

import re
from collections.abc import Iterator

from jinja2 import nodes

from chatproof.scan.findings import DO_NOT_LOAD, Finding, Rule, Topic, quoted
from chatproof.scan.subject import Subject
from chatproof.template.jinja.fold import constant_of

RULE = Rule("CP002", "private-access", "The template reaches for Python internals", DO_NOT_LOAD, Topic.HOST)

_SPELLED = re.compile(r"""(?:\.|\[['"])_\w+""")
_FORMAT_FIELD = re.compile(r"\{[^{}]{0,200}?(?:\.|\[['\"]?)(_\w+)")
#: The filters that take an attribute's name, with its position among their arguments.
_TAKES_ATTRIBUTE = {"selectattr": 0, "rejectattr": 0, "groupby": 0, "sum": 0, "attr": 0, "join": 1, "sort": 2}


def check(subject: Subject) -> Iterator[Finding]:
    if subject.language != "jinja":
        return
    if (flow := subject.flow) is None:
        yield from subject.spelled(RULE, _SPELLED, "a private attribute")
        return
    ledger = flow.ledger
    names = [*ledger.private, *((node, name) for node, form in ledger.formats for name in _FORMAT_FIELD.findall(form))]
    # The analysis does not visit dead code, so the tree is searched as well.
    names += [(node, name) for node, name in _names_used(subject) if isinstance(name, str) and name.startswith("_")]
    seen = set()
    for node, name in names:
        # Plain data has no attribute with one underscore, so there the name is a key. So is `x['_y']` in dead code.
        is_subscript = type(node) is nodes.Getitem and type(node.arg) is nodes.Const
        is_key = "__" not in name and ledger.private.get((node, name), is_subscript)
        span = flow.parsed.span(node)
        if not is_key and (name, span.start) not in seen:
            seen.add((name, span.start))
            message = f"access to the private attribute {quoted(name)}"
            yield subject.finding(RULE, "high", span, message, "reaches into Python", name)


def _names_used(subject: Subject) -> Iterator[tuple[nodes.Node, object]]:
    for node in subject.nodes(nodes.Getattr, nodes.NSRef):
        yield node, node.attr
        if node.attr in ("format", "format_map") and type(node) is nodes.Getattr:
            form = constant_of(node.node)
            yield from ((node, name) for name in (_FORMAT_FIELD.findall(form) if isinstance(form, str) else ()))
    for node in subject.nodes(nodes.Getitem):
        yield node, constant_of(node.arg)
    for node in subject.nodes(nodes.Filter):
        paths = [keyword.value for keyword in node.kwargs if keyword.key == "attribute"]
        paths += node.args[_TAKES_ATTRIBUTE.get(node.name, len(node.args)) :][:1]
        for path in map(constant_of, paths):
            if isinstance(path, str):
                yield from ((node, step) for step in path.split("."))
    for node in subject.nodes(nodes.Name):
        if node.name.startswith("__") and node.name.endswith("__"):
            yield node, node.name
