"""CP012: the number of messages, or of other items, changes what else the model reads."""

from collections.abc import Iterator

from chatproof.scan.dependences import Dependence
from chatproof.scan.findings import Finding, Rule, Topic
from chatproof.scan.flow.paths import Kind
from chatproof.scan.flow.values import Reads
from chatproof.scan.subject import Subject
from chatproof.scan.triggers import COMPARE, trigger_findings
from chatproof.support.errors import some_of

RULE = Rule("CP012", "count-trigger", "The prompt depends on how long the conversation is", COMPARE, Topic.TRIGGER)


def check(subject: Subject) -> Iterator[Finding]:
    return trigger_findings(subject, RULE, [Reads.COUNT, Reads.POSITION], _cause, _is_high)


def _cause(dependence: Dependence) -> str:
    if dependence.cause.operation in ("remembers", "collects"):
        return "a loop variable that could count the passes"
    if dependence.reads is Reads.POSITION:
        return "a position in a list"
    limits = some_of([str(limit) for limit in dependence.limits], 3)
    counted = "messages" if Kind.MESSAGES in dependence.kinds else "items in a list"
    return f"the number of {counted}" + (f" ({limits})" if limits else "")


def _is_high(dependence: Dependence) -> bool:
    if dependence.reads is Reads.POSITION:
        return False
    if any(abs(limit) > 2 for limit in dependence.limits) or Kind.MESSAGES in dependence.kinds:
        return bool(dependence.prose) or dependence.touches_instructions or dependence.moves_turns
    # Without a number to reach, this is more often bookkeeping that the analysis could not follow.
    return bool(dependence.sentences) and not dependence.touches_instructions
