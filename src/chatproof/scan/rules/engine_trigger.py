"""CP015: engines may compute something differently, so a test on one says nothing of another."""

from collections.abc import Iterator

from chatproof.scan.dependences import Dependence, is_speech
from chatproof.scan.findings import Finding, Rule, Topic
from chatproof.scan.flow.values import Reads
from chatproof.scan.subject import Subject
from chatproof.scan.triggers import trigger_findings

RULE = Rule(
    "CP015",
    "engine-trigger",
    "The prompt depends on which engine renders it",
    "compare with the publisher's template",
    Topic.TRIGGER,
)


def check(subject: Subject) -> Iterator[Finding]:
    def cause(dependence: Dependence) -> str:
        if subject.language != "jinja":
            # Only Ollama runs a Go template, so there the doubt is ours alone.
            return "a computation that is not followed"
        is_left_over = dependence.cause.operation == "keeps a variable"
        return "a variable that llama.cpp keeps and Python forgets" if is_left_over else "the choice of engine"

    return trigger_findings(subject, RULE, [Reads.ENGINE, Reads.CLOCK_EXISTS, Reads.SCOPE], cause, _is_high)


def _is_high(dependence: Dependence) -> bool:
    if dependence.reads is Reads.SCOPE and any(map(is_speech, dependence.fields)):
        # Words that are left over with a message's text are more often a slip than a plan.
        return dependence.moves_turns
    is_decided = any(dependence.side_of(case) is not None for case in dependence.prose)
    return is_decided or dependence.moves_turns or (bool(dependence.sentences) and not dependence.touches_instructions)
