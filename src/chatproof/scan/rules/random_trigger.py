"""CP014: chance changes what the model reads."""

from collections.abc import Iterator

from chatproof.scan.findings import Finding, Rule, Topic
from chatproof.scan.flow.causes import Reads
from chatproof.scan.subject import Subject
from chatproof.scan.triggers import COMPARE, trigger_findings

RULE = Rule("CP014", "random-trigger", "The prompt depends on chance", COMPARE, Topic.TRIGGER)


def check(subject: Subject) -> Iterator[Finding]:
    return trigger_findings(subject, RULE, [Reads.RANDOM], lambda _: "chance")
