"""CP003: text from another file is neither scanned nor pinned."""

import re
from collections.abc import Iterator

from jinja2 import nodes

from chatproof.scan.findings import Finding, Rule, Topic, quoted
from chatproof.scan.subject import Subject

RULE = Rule(
    "CP003", "template-include", "The template pulls in another file", "inline the other file, then review", Topic.HOST
)

_SPELLED = re.compile(r"\{%[-+]?\s*(?:include|import|from|extends)\b")
_STATEMENTS = {nodes.Include: "include", nodes.Import: "import", nodes.FromImport: "import", nodes.Extends: "extends"}


def check(subject: Subject) -> Iterator[Finding]:
    if subject.flow is None:
        yield from subject.spelled(RULE, _SPELLED, "an include or an import")
        return
    parsed = subject.flow.parsed
    for node in subject.nodes(*_STATEMENTS):
        target = quoted(parsed.source_of(node.template).strip("\"'"))
        message = f"`{_STATEMENTS[type(node)]}` pulls in {target}, which is not scanned or pinned"
        yield subject.finding(RULE, "high", parsed.span(node), message, "another file", message)
