"""CP021: a request can imitate delimiters that are not control tokens."""

from collections.abc import Iterator

from chatproof.model.delimiters import plain_delimiters
from chatproof.model.markers import control_tokens_of
from chatproof.model.surface import Surface
from chatproof.scan.findings import Finding, Rule

RULE = Rule("CP021", "plain-delimiters", "Turn delimiters are plain text", "no guard on ids can protect these turns")


def check_model(model: Surface) -> Iterator[Finding]:
    if model.tokens is not None:
        markers = {token.content for token in control_tokens_of(model)}
        for name, text in model.jinja_templates().items():
            if problem := plain_delimiters(text, markers):
                yield RULE.finding("info", f"template {name!r}: {problem}", name)
