"""CP005: a model can hand a URL in its prompt to users."""

import re
from collections.abc import Iterator

from chatproof.model.surface import Surface
from chatproof.scan.findings import Finding, Rule, quoted
from chatproof.scan.subject import Passage, Subject, texts_of_model

RULE = Rule("CP005", "url", "A hard-coded URL", "check whose address this is, and why the model should read it")

URL = re.compile(r"(?:(?<![a-z])[a-z]{1,10}://|\bwww\.(?=\w))[^\s<>\"'`\\]*", re.IGNORECASE)


def _matches(text: str) -> Iterator[re.Match[str]]:
    return URL.finditer(text) if "://" in text or "www." in text.lower() else iter(())


def check(subject: Subject) -> Iterator[Finding]:
    found: dict[str, Passage] = {}
    for passage in subject.passages:
        for match in _matches(passage.text):
            found.setdefault(match[0] if match[0].endswith("://") else match[0].rstrip(".,;:)"), passage)
    return (subject.quoting(RULE, "review", passage, url, "a URL") for url, passage in found.items())


def check_model(model: Surface) -> Iterator[Finding]:
    for where, text in texts_of_model(model):
        for match in _matches(text):
            yield RULE.finding("review", f"{where} holds a URL: {quoted(match[0], 100)}", where, match[0])
