"""CP019: the dependences that add no words and leave the user's and the system's text alone."""

from collections.abc import Iterator

from jinja2.nodes import Node

from chatproof.scan.dependences import Dependence, is_speech
from chatproof.scan.findings import Effect, Finding, Rule, identity
from chatproof.scan.flow import Flow
from chatproof.scan.flow.causes import Reads
from chatproof.scan.flow.paths import Kind
from chatproof.scan.flow.shapes import Count
from chatproof.scan.flow.values import contents
from chatproof.scan.subject import Subject
from chatproof.scan.triggers import field_name

RULE = Rule("CP019", "expected-dependence", "A dependence that honest templates have", "")

_MOST_LABELS = 3
_DATE, _COUNTER = "the template prints the date, or asks whether there is a clock", "the template prints a counter"
_TESTS = {
    Reads.KEY: "a key that the API does not define",
    Reads.MATCH: "a match between two parts of the request",
    Reads.COUNT: "a count",
    Reads.ENGINE: "the choice of engine",
    Reads.RANDOM: "chance",
}


def check(subject: Subject) -> Iterator[Finding]:
    if (flow := subject.flow) is None:
        return
    places: dict[str, list[Node]] = {}
    sought: dict[str, set[str]] = {}
    for message in {_printed(case.shape) for case in flow.written} - {""}:
        places[message] = _printing(flow, message)
    for dependence, (effect, severity, _) in subject.judged.items():
        if severity == "info" and (effect is Effect.LAYOUT or dependence.cause.refusals):
            message = _message(dependence, effect)
            places.setdefault(message, []).append(dependence.cause.node)
            sought.setdefault(message, set()).update(dependence.sought)
    for message, nodes in places.items():
        spans = sorted(set(map(flow.parsed.span, nodes)))[:_MOST_LABELS]
        labels = tuple(subject.label(span, "", "trigger") for span in spans)
        words = tuple(sorted(sought.get(message, ())))
        yield Finding(RULE.code, "info", message, identity(RULE.code, message), labels[0].line, labels, words)


def _printed(shape: object) -> str:
    return _COUNTER if type(shape) is Count else _DATE if getattr(shape, "kind", None) is Kind.CLOCK else ""


def _printing(flow: Flow, message: str) -> list[Node]:
    """The first expression that prints the date, or a counter."""
    found = (node for node, value in flow.printed.items() if any(_printed(c.shape) == message for c in contents(value)))
    return [next(found, flow.parsed.tree)]


def _message(dependence: Dependence, effect: Effect) -> str:
    if Kind.CLOCK in dependence.kinds:
        return _DATE
    field = (
        field_name(dependence) if any(map(is_speech, dependence.cause.fields)) else "a tool, a call or an extra field"
    )
    test = _TESTS.get(dependence.reads, f"a look inside {field}")
    return f"{test} {'can refuse the request' if effect is Effect.REFUSAL else 'affects the layout'}"
