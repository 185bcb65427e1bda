"""Findings and scans for a terminal."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache

from chatproof.commands.scan import ScanReport
from chatproof.model.surface import DEFAULT, Template
from chatproof.report.console import cropped, paint, plural, table, width
from chatproof.scan.findings import SEVERITIES, Finding, Label
from chatproof.scan.rules import RULES
from chatproof.scan.scanner import ScannedTemplate
from chatproof.support.invisible import escaped
from chatproof.template.spans import Lines

NOTE = "A scan shows where to look, and can miss a trigger. Read the prose with `chatproof review`; `lock` seals it."
VERDICTS = {
    "none": "no trigger found",
    "possible": "has triggers",
    "unknown": "no trigger found, but not fully analysed",
}
_BEFORE, _WIDTH, _MOST_SHOWN = 30, 100, 50
_lines = lru_cache(maxsize=2)(Lines)


def place(template: Template) -> str:
    return escaped(template.source + (f' (template "{template.name}")' if template.name != DEFAULT else ""))


def _excerpt(lines: Lines, label: Label, gutter: int, tone: str) -> tuple[str, str]:
    line = lines.lines[label.line - 1]
    start = label.column - 1
    end = label.end_column - 1 if label.end_line == label.line else len(line)
    left = start - _BEFORE if len(line) > _WIDTH and start > _BEFORE + 3 else 0
    right = left + _WIDTH if len(line) > _WIDTH + left + 3 else len(line)
    before = ("..." if left else "") + escaped(line[left:start].replace("\t", " "))
    marked = escaped(line[start : min(end, right)])
    after = escaped(line[min(end, right) : right]) + ("..." if right < len(line) else "")
    underline = ("-" if label.role == "trigger" else "^") * max(1, width(marked))
    return (
        f"{label.line:>{gutter}} | {before}{marked}{after}",
        f"{'':>{gutter}} | {' ' * width(before)}{paint(f'{underline} {escaped(label.text)}'.rstrip(), tone)}",
    )


def _heading(finding: Finding) -> str:
    return paint(f"{finding.severity}[{finding.code} {finding.slug}]", finding.severity)


def diagnostic(finding: Finding, template: Template | None, source: str = "", note: str = "") -> Iterator[str]:
    yield f"{_heading(finding)}: {escaped(finding.message)}{note}"
    gutter = max([len(str(label.line)) for label in finding.labels], default=1) + 1
    pad = " " * gutter
    at = f":{finding.labels[0].line}:{finding.labels[0].column}" if finding.labels else ""
    yield f"{pad[1:]}--> {place(template) if template else escaped(source)}{at}"
    if template and finding.labels:
        yield f"{pad} |"
        shown = None
        for label in sorted(finding.labels, key=lambda label: (label.line, label.column)):
            code, underline = _excerpt(_lines(template.text_before + template.text), label, gutter, finding.severity)
            yield from (underline,) if code == shown else (code, underline)
            shown = code
        yield f"{pad} |"
    if advice := RULES[finding.code].advice:
        yield f"{pad} = help: {advice}"
    yield ""


def brief(finding: Finding, whole: bool = False) -> Iterator[str]:
    """An `info` finding on one line, or with `whole`, followed by all of its text."""
    where = f"line {finding.line}: " if finding.line else ""
    head = f"{_heading(finding)} {where}"
    if whole and finding.when:
        yield head + escaped(finding.when)
        for line in finding.evidence[0].strip("\n").split("\n"):
            yield from ("    " + escaped(part) for part in textwrap.wrap(line, _WIDTH) or [""])
    else:
        details = finding.when or ", ".join(finding.words[:4])
        yield head + escaped(finding.message) + (f" ({cropped(details, 70)})" if details else "")


def counts(findings: Iterable[Finding]) -> str:
    found = Counter(finding.severity for finding in findings)
    return ", ".join(f"{found[s]} {s}" for s in reversed(SEVERITIES) if found[s]) or "no findings"


def verdict_line(scanned: ScannedTemplate) -> str:
    tone = "info" if scanned.triggers == "none" else "review"
    return (
        f"{place(scanned.template)}: sha256 {scanned.template.sha256[:12]}, {paint(VERDICTS[scanned.triggers], tone)}"
    )


def _findings(
    findings: Iterable[Finding], template: Template | None, source: str, with_info: bool, inventory: bool
) -> Iterator[str]:
    shown = [finding for finding in findings if with_info or finding.severity != "info"]
    for finding in shown if inventory else shown[:_MOST_SHOWN]:
        yield from (brief(finding, inventory) if finding.severity == "info" else diagnostic(finding, template, source))
    if len(shown) > _MOST_SHOWN and not inventory:
        yield f"... and {len(shown) - _MOST_SHOWN:,} more; --inventory or --json lists them all"


def scan_lines(report: ScanReport, inventory: bool) -> Iterator[str]:
    one_model = len(report.models) == 1
    seen: dict[str, Template] = {}
    for model, findings in report.models:
        yield from _findings(findings, None, model.source, one_model or inventory, inventory)
    for scanned in report.templates:
        template = scanned.template
        first = seen.setdefault(template.sha256, template)
        if first is template:
            yield from _findings(scanned.findings, template, "", one_model or inventory, inventory)
        if one_model or inventory:
            yield verdict_line(scanned) + ("" if first is template else f" (the same text as {place(first)})")
    if not one_model and report.templates:
        rows = [(place(s.template), s.template.sha256[:12], s.triggers, counts(s.findings)) for s in report.templates]
        yield from table([("template", "sha256", "triggers", "findings"), *rows])
    for model, _ in report.models:
        for key, url in model.hints.items() if one_model else ():
            yield f"untrusted hint, not followed: {key} = {cropped(url, 200)}"
        yield from (f"not examined in {escaped(model.source)}: {escaped(what)}" for what in model.unread)
    accepted = f"; {report.accepted} accepted by the lock" if report.accepted else ""
    unread = f"; {plural(len(report.errors), 'source')} could not be examined" if report.errors else ""
    yield f"{plural(len(report.templates), 'template')} scanned: {counts(report.findings)}{accepted}{unread}."
    if report.templates and not inventory and not report.accepted:
        yield NOTE
