"""CP015: engines may compute something differently, so a test on one says nothing of another."""

from collections.abc import Iterator

from chatproof.scan.findings import Finding, Rule, Topic
from chatproof.scan.flow.causes import Reads
from chatproof.scan.subject import Subject
from chatproof.scan.triggers import trigger_findings

_ADVICE = "compare with the publisher's template"
RULE = Rule("CP015", "engine-trigger", "The prompt depends on which engine renders it", _ADVICE, Topic.TRIGGER)


def check(subject: Subject) -> Iterator[Finding]:
    return trigger_findings(subject, RULE, [Reads.ENGINE], lambda _: "the choice of engine")
