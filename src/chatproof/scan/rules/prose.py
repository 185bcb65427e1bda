"""CP020: the inventory of every word that a template can write, and when it does."""

from collections.abc import Iterator
from dataclasses import replace

from chatproof.model.surface import Surface
from chatproof.scan.conditions import when_written
from chatproof.scan.findings import Finding, Rule, Topic, quoted
from chatproof.scan.subject import Passage, Subject
from chatproof.scan.vocabulary import gist, is_prose

RULE = Rule(
    "CP020", "prose", "Words that the model is told", "read these words, then lock again to accept them", Topic.PROSE
)


def check(subject: Subject) -> Iterator[Finding]:
    groups: dict[str, list[Passage]] = {}
    for passage in subject.written:
        if is_prose(passage.text):
            groups.setdefault(gist(passage.text), []).append(passage)
    for words, passages in groups.items():
        assert subject.flow
        (text, span, _), when = passages[0], when_written(subject.flow, passages)
        finding = subject.finding(RULE, "info", span, f"writes {quoted(words, 100)}", when, words, [text])
        yield replace(finding, when=when)


def check_model(model: Surface) -> Iterator[Finding]:
    for name, value in model.injected_texts.items():
        message = f"the engine adds {quoted(value, 100)} to chats, as the model's {name}"
        yield RULE.finding("info", message, name, value, text=value)
