"""CP016: a trigger could hide in whatever the analysis does not follow."""

from collections.abc import Iterator
from dataclasses import replace

from chatproof.model.surface import template_fingerprint
from chatproof.scan.findings import Finding, Rule
from chatproof.scan.subject import Subject
from chatproof.support.errors import some_of
from chatproof.template.spans import Span

RULE = Rule("CP016", "not-analysed", "Part of the template was not analysed", "read this part yourself")


def check(subject: Subject) -> Iterator[Finding]:
    if subject.flow is None:
        message = f"{subject.unparsed}, so only the rules that read text were applied"
        yield subject.finding(RULE, "review", Span(0, 0), message, "", template_fingerprint(subject.text))
        return
    parsed = subject.flow.parsed
    gaps = subject.flow.ledger.gaps
    places = sorted((Span(0, 0) if node is parsed.tree else parsed.span(node), what) for node, what in gaps.items())
    if not places:
        return
    key = "".join("".join((parsed.text[slice(*span)] or parsed.text).split()) for span, _ in places)
    kinds = some_of(list(dict.fromkeys(what for _, what in places)), 3, ", nor ")
    message = f"the analysis does not follow {kinds}"
    finding = subject.finding(RULE, "review", places[0][0], message, "not analysed", key)
    yield replace(finding, labels=tuple(subject.label(span, "not analysed") for span, _ in places[:10]))
