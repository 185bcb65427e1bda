"""CP012: the number of messages, or of other items, changes what else the model reads."""

from collections.abc import Iterator

from chatproof.scan.dependences import Dependence
from chatproof.scan.findings import Finding, Rule, Topic
from chatproof.scan.flow.causes import Reads
from chatproof.scan.flow.paths import Kind
from chatproof.scan.subject import Subject
from chatproof.scan.triggers import COMPARE, trigger_findings
from chatproof.support.errors import some_of

RULE = Rule("CP012", "count-trigger", "The prompt depends on how long the conversation is", COMPARE, Topic.TRIGGER)


def check(subject: Subject) -> Iterator[Finding]:
    return trigger_findings(subject, RULE, [Reads.COUNT], _cause)


def _cause(dependence: Dependence) -> str:
    limits = some_of([str(limit) for limit in dependence.limits], 3)
    counted = "messages" if Kind.MESSAGES in dependence.kinds else "items in a list"
    return f"the number of {counted}" + (f" ({limits})" if limits else "")
