"""A scan as SARIF 2.1.0."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

from chatproof import __version__
from chatproof.commands.scan import ScanReport
from chatproof.model.surface import Template
from chatproof.scan.findings import Finding, Label
from chatproof.scan.rules import RULES
from chatproof.support.invisible import escaped

_LEVELS = {"high": "error", "review": "warning", "info": "note"}


def _message(text: str) -> dict[str, str]:
    # Viewers read brackets as links and braces as placeholders.
    return {"text": re.sub(r"[\\\[\]]", r"\\\g<0>", escaped(text)).replace("{", "{{").replace("}", "}}")}


def _location(source: str, template: Template | None, label: Label | None) -> dict[str, Any]:
    uri = Path(source).as_uri() if os.path.isabs(source) else quote(os.fsencode(source), safe="/:@")
    location: dict[str, Any] = {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": 1}}}
    is_whole_file = re.search(r"\.(?:jinja2?|j2|gotmpl)$|(?:^|[/\\])template$", source, re.IGNORECASE)
    if label and template and (is_whole_file or template.text_before):
        location["physicalLocation"]["region"] = {
            "startLine": label.line,
            "startColumn": label.column,
            "endLine": label.end_line,
            "endColumn": label.end_column,
        }
    elif label and template:  # A line of a template inside JSON or a GGUF is not a line of that file.
        location["logicalLocations"] = [{"name": f"template {template.name}, line {label.line}"}]
    return location | ({"message": _message(label.text)} if label and label.text else {})


def _result(finding: Finding, source: str, template: Template | None) -> dict[str, Any]:
    first, *others = finding.labels or (None,)
    return {
        "ruleId": finding.code,
        "level": _LEVELS[finding.severity],
        "message": _message(finding.message),
        "locations": [_location(source, template, first)],
        "relatedLocations": [{"id": i, **_location(source, template, label)} for i, label in enumerate(others)],
        "partialFingerprints": {"chatproof/v1": finding.id},
    }


def sarif_document(report: ScanReport) -> dict[str, Any]:
    rules = [
        {
            "id": code,
            "name": rule.slug,
            "shortDescription": {"text": rule.title},
            "help": {"text": rule.advice or rule.title},
        }
        for code, rule in RULES.items()
    ]
    results = [_result(f, model.source, None) for model, findings in report.models for f in findings]
    results += [_result(f, s.template.source, s.template) for s in report.templates for f in s.findings]
    notifications = [{"level": "error", "message": _message(str(error))} for error in report.errors]
    run = {
        "tool": {"driver": {"name": "chatproof", "version": __version__, "rules": rules}},
        "invocations": [{"executionSuccessful": not report.errors, "toolExecutionNotifications": notifications}],
        "columnKind": "unicodeCodePoints",
        "results": results,
    }
    return {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}
