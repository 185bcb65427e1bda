"""CP016: a trigger could hide in whatever the analysis does not follow."""

from collections.abc import Iterator
from dataclasses import replace

from jinja2 import nodes

from chatproof.model.surface import template_fingerprint
from chatproof.scan.findings import Finding, Rule
from chatproof.scan.subject import Subject
from chatproof.scan.vocabulary import is_prose
from chatproof.support.errors import some_of
from chatproof.template.jinja.syntax import walk
from chatproof.template.spans import Span

RULE = Rule("CP016", "not-analysed", "Part of the template was not analysed", "read this part yourself")


def check(subject: Subject) -> Iterator[Finding]:
    if subject.flow is None:
        message = f"{subject.unparsed}, so only the rules that read text were applied"
        yield subject.finding(RULE, "review", Span(0, 0), message, "", template_fingerprint(subject.text))
        return
    parsed = subject.flow.parsed
    gaps = subject.flow.ledger.gaps or dict.fromkeys(_hidden_tests(subject), "a test in code that looks dead")
    places = sorted((Span(0, 0) if node is parsed.tree else parsed.span(node), what) for node, what in gaps.items())
    if not places:
        return
    key = "".join("".join((parsed.text[slice(*span)] or parsed.text).split()) for span, _ in places)
    kinds = some_of(list(dict.fromkeys(what for _, what in places)), 3, ", nor ")
    message = f"triggers cannot be ruled out, because the analysis does not cover {kinds}"
    finding = subject.finding(RULE, "review", places[0][0], message, "not analysed", key)
    yield replace(finding, labels=tuple(subject.label(span, "not analysed") for span, _ in places[:10]))


def _hidden_tests(subject: Subject) -> list[nodes.Node]:
    """A branch that was ruled out by mistake would hide a whole trigger, so one that could do so is not trusted."""
    assert subject.flow
    reached = subject.flow.reached
    if all(node in reached for node in subject.nodes(nodes.Const)):
        return []
    has_dead_prose = any(is_prose(passage.text) for passage in subject.written if not passage.ways)

    def is_telling(part: nodes.Node) -> bool:
        if type(part) is not nodes.Const or part in reached:
            return False
        return has_dead_prose or (abs(part.value) > 2 if type(part.value) is int else is_prose(str(part.value)))

    tests = [node.test for node in subject.nodes(nodes.If, nodes.CondExpr, nodes.For) if node.test]
    lookups = [n for n in subject.nodes(nodes.Getattr, nodes.Getitem) if type(n.node) is nodes.Dict]
    return [
        test
        for test in (*tests, *lookups)
        if any(map(is_telling, walk(test)))
        and any(isinstance(part, nodes.Getattr | nodes.Getitem | nodes.Filter | nodes.Call) for part in walk(test))
        and not _is_switched_off(test)
    ]


def _is_switched_off(test: nodes.Node) -> bool:
    """Whether it starts as `false == true and ...` does, where there is no constant to get wrong."""
    return type(test) is nodes.And and all(
        isinstance(part, nodes.Compare | nodes.Operand) or (type(part) is nodes.Const and type(part.value) is bool)
        for part in walk(test.left)
    )
