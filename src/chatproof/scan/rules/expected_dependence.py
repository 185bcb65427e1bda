"""CP019: the dependences that an allowance admits, listed so that none is hidden."""

from collections.abc import Iterator

from chatproof.scan.allowances import PRINTS_COUNTER, PRINTS_DATE
from chatproof.scan.dependences import Dependence
from chatproof.scan.findings import Finding, Rule, identity
from chatproof.scan.flow.paths import Kind
from chatproof.scan.flow.values import Const, Count, Field, Reads
from chatproof.scan.subject import Subject

RULE = Rule("CP019", "expected-dependence", "A dependence that honest templates have", "")

_MOST_LABELS = 3


def check(subject: Subject) -> Iterator[Finding]:
    if (flow := subject.flow) is None:
        return
    groups: dict[str, list[Dependence]] = {}
    for shape, _, _ in flow.written:
        if type(shape) is Count or (type(shape) is Field and shape.kind is Kind.CLOCK):
            groups[PRINTS_COUNTER if type(shape) is Count else PRINTS_DATE] = []
    for dependence, allowance in subject.dependences.items():
        prints = any(type(shape) is not Const or str(shape.value) for shape, _, _ in dependence.effects)
        is_structure = dependence.reads is Reads.POSITION
        if allowance and not is_structure and (prints or dependence.cause.refusals):
            groups.setdefault(allowance.message, []).append(dependence)
    for message, group in groups.items():
        spans = sorted({flow.parsed.span(dependence.cause.node) for dependence in group})
        labels = tuple(subject.label(span, "", "trigger") for span in spans[:_MOST_LABELS])
        words = tuple(sorted({word for dependence in group for word in dependence.sought}))
        yield Finding(
            RULE.code, "info", message, identity(RULE.code, message), labels[0].line if labels else 1, labels, words
        )
