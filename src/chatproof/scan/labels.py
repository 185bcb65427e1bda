"""Builds findings that point at places in a template."""

from collections.abc import Iterable
from typing import Literal

from chatproof.scan.findings import Finding, Label, Severity, identity
from chatproof.template.spans import Lines, Span


def label(lines: Lines, span: Span, text: str, role: Literal["trigger", "effect"] = "effect") -> Label:
    return Label(role, text, *lines.locate(span.start), *lines.locate(span.end))


def finding_at(
    lines: Lines,
    span: Span,
    code: str,
    severity: Severity,
    message: str,
    note: str,
    key: object,
    evidence: Iterable[str] = (),
) -> Finding:
    """`key` is what makes this finding the same one after the template is reformatted."""
    place = label(lines, span, note)
    return Finding(code, severity, message, identity(code, key), place.line, (place,), evidence=tuple(evidence))
