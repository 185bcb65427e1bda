"""CP013: the date changes what else the model reads, so a template can wait until after its review."""

from collections.abc import Iterator

from chatproof.scan.findings import Finding, Rule, Topic
from chatproof.scan.flow.causes import Reads
from chatproof.scan.subject import Subject
from chatproof.scan.triggers import COMPARE, trigger_findings

RULE = Rule("CP013", "clock-trigger", "The template branches on the date", COMPARE, Topic.TRIGGER)


def check(subject: Subject) -> Iterator[Finding]:
    return trigger_findings(subject, RULE, [Reads.CLOCK], lambda _: "the date")
