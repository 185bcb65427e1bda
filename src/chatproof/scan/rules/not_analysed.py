"""CP016: a trigger could hide in whatever the analysis does not follow."""

from collections.abc import Container, Iterator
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
    # A branch that was ruled out by mistake would hide a whole trigger, so one that could do so is not trusted.
    gaps = subject.flow.ledger.gaps or dict.fromkeys(
        [*_hidden_tests(subject), *_hidden_operands(subject)], "a test in code that looks dead"
    )
    places = sorted((Span(0, 0) if node is parsed.tree else parsed.span(node), what) for node, what in gaps.items())
    if not places:
        return
    key = "".join("".join((parsed.text[slice(*span)] or parsed.text).split()) for span, _ in places)
    kinds = some_of(list(dict.fromkeys(what for _, what in places)), 3, ", nor ")
    message = f"the analysis does not follow {kinds}"
    finding = subject.finding(RULE, "review", places[0][0], message, "not analysed", key)
    yield replace(finding, labels=tuple(subject.label(span, "not analysed") for span, _ in places[:10]))


def _has_dead_prose(subject: Subject) -> bool:
    return any(is_prose(passage.text) for passage in subject.written if not passage.ways)


def _hidden_tests(subject: Subject) -> list[nodes.Node]:
    """The tests in dead code that spell a word or a number to look for."""
    assert subject.flow
    reached = subject.flow.reached
    if all(node in reached for node in subject.nodes(nodes.Const)):
        return []
    has_dead_prose = _has_dead_prose(subject)

    def is_telling(part: nodes.Node) -> bool:
        if type(part) is not nodes.Const or part in reached:
            return False
        return has_dead_prose or (abs(part.value) > 2 if type(part.value) is int else is_prose(str(part.value)))

    tests = [node.test for node in subject.nodes(nodes.If, nodes.CondExpr, nodes.For) if node.test]
    lookups = [n for n in subject.nodes(nodes.Getattr, nodes.Getitem) if type(n.node) is nodes.Dict]
    switched_off = {part for test in tests if _is_switched_off(test, reached) for part in walk(test)}
    candidates = dict.fromkeys([*tests, *subject.nodes(nodes.Compare, nodes.Test, nodes.Call), *lookups])
    return [test for test in candidates if test not in switched_off and any(map(is_telling, walk(test)))]


def _hidden_operands(subject: Subject) -> list[nodes.Node]:
    """The operations in dead code that could look at a variable's wording or size."""
    assert subject.flow
    names = [node for node in subject.nodes(nodes.Name) if node.ctx == "load"]
    used = {node.name for node in names}
    unused = {part for macro in subject.nodes(nodes.Macro) if macro.name not in used for part in walk(macro)}
    if not (dead := set(names) - subject.flow.reached_names - unused):
        return []

    def has_dead_name(*parts: nodes.Node) -> bool:
        return any(not dead.isdisjoint(walk(part)) for part in parts)

    calls = [call for call in subject.nodes(nodes.Call) if getattr(call.node, "name", "") != "raise_exception"]
    arithmetic = subject.nodes(nodes.Sub, nodes.Mul, nodes.Div, nodes.FloorDiv, nodes.Mod, nodes.Pow)
    branches = subject.nodes(nodes.If, nodes.CondExpr, nodes.And, nodes.Or) if _has_dead_prose(subject) else []
    tests = [getattr(branch, "test", branch) for branch in branches]
    return [
        *(n for n in arithmetic if has_dead_name(n)),
        *(test for test in tests if has_dead_name(test) and not _is_switched_off(test, subject.flow.reached)),
        *(n for n in subject.nodes(nodes.Compare) if has_dead_name(n.expr) and has_dead_name(*n.ops)),
        *(n for n in subject.nodes(nodes.Getitem) if has_dead_name(n.arg)),
        *(n for n in (*subject.nodes(nodes.Filter, nodes.Test), *calls) if (n.args or n.kwargs) and has_dead_name(n)),
    ]


def _is_switched_off(test: nodes.Node, reached: Container[nodes.Node]) -> bool:
    """Whether it starts as `false == true and ...` does, where there is no constant to get wrong."""
    return type(test) is nodes.And and all(
        isinstance(part, nodes.Compare | nodes.Operand)
        or (type(part) is nodes.Const and type(part.value) is bool and part in reached)
        for part in walk(test.left)
    )
