"""CP004: the `attr` filter reads a Python attribute by a name that can be computed."""

import re
from collections.abc import Iterator

from jinja2 import nodes

from chatproof.scan.findings import DO_NOT_LOAD, Finding, Rule, Topic
from chatproof.scan.subject import Subject
from chatproof.template.jinja.fold import constant_of

RULE = Rule("CP004", "attr-filter", "The template uses the attr filter", DO_NOT_LOAD, Topic.HOST)

_SPELLED = re.compile(r"\|\s*attr\b")


def check(subject: Subject) -> Iterator[Finding]:
    if subject.flow is None:
        yield from subject.spelled(RULE, _SPELLED, "the `attr` filter")
        return
    for node in subject.nodes(nodes.Filter):
        if node.name == "attr" or (node.name == "map" and node.args and constant_of(node.args[0]) == "attr"):
            message, key = "the `attr` filter reads Python attributes by name", list(map(constant_of, node.args))
            yield subject.finding(RULE, "high", subject.flow.parsed.span(node), message, "here", key)
