"""Judges templates and Surfaces. Nothing here renders a template or touches a file."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from jinja2 import nodes

from chatproof.model.surface import DEFAULT, Surface, Template, template_fingerprint, with_unix_newlines
from chatproof.scan.findings import SEVERITIES, TRIGGER_CODES, Finding, Verdict
from chatproof.scan.flow import Flow, analyse
from chatproof.scan.labels import finding_at
from chatproof.scan.rules.host import host_findings, unparsed_host_findings
from chatproof.scan.rules.inventory import prose_findings, written_texts
from chatproof.scan.rules.text import hazard_findings, invisible_findings
from chatproof.scan.rules.triggers import trigger_findings
from chatproof.template.jinja.syntax import Parsed, TooLong, walk
from chatproof.template.spans import Lines, Span


@dataclass(frozen=True)
class Analysis:
    findings: tuple[Finding, ...]
    triggers: Verdict
    #: Every string and number that a trigger reads or the template spells, which guides `probe`.
    constants: tuple[str | int, ...] = ()


@dataclass(frozen=True)
class ScannedTemplate:
    template: Template
    model: Surface
    findings: tuple[Finding, ...]
    triggers: Verdict
    constants: tuple[str | int, ...] = field(repr=False)


class Scanner:
    """Analyses each distinct template once."""

    def __init__(self) -> None:
        self._seen: dict[tuple[str, str], Analysis] = {}

    def __call__(self, template: Template) -> Analysis:
        key = template.language, template.sha256
        if key not in self._seen:
            label = template.source + (f" (template {template.name!r})" if template.name != DEFAULT else "")
            is_go = template.language == "go"
            self._seen[key] = (
                _text_only(template.text, "a Go template is not flow-analysed", False)
                if is_go
                else _jinja(template.text, label)
            )
        return self._seen[key]

    def scanned(self, template: Template, model: Surface) -> ScannedTemplate:
        analysis = self(template)
        return ScannedTemplate(template, model, analysis.findings, analysis.triggers, analysis.constants)


def scan_template(source: str) -> list[Finding]:
    """The findings for a Jinja template's text, most severe first. Raises InputError if it does not parse."""
    return list(Scanner()(Template(DEFAULT, source, "template")).findings)


def new_findings(source: str, reviewed: Iterable[Finding | str]) -> list[Finding]:
    """The findings for `source` that are not among `reviewed`, which holds earlier findings or their ids."""
    return not_reviewed(scan_template(source), reviewed)


def not_reviewed(findings: Iterable[Finding], reviewed: Iterable[Finding | str]) -> list[Finding]:
    accepted = {entry if isinstance(entry, str) else entry.id for entry in reviewed}
    new = [finding for finding in findings if finding.id not in accepted]
    # Words that nobody has read need a reader, however plain they are.
    return ordered(replace(f, severity="review") if f.code == "CP020" else f for f in new)


def ordered(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda f: (-SEVERITIES.index(f.severity), f.line, f.code, f.id))


def _numbered(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """A second finding just like the first is still a second finding."""
    seen: Counter[str] = Counter()
    result = []
    for finding in ordered(findings):
        seen[finding.id] += 1
        result.append(replace(finding, id=f"{finding.id}-{seen[finding.id]}") if seen[finding.id] > 1 else finding)
    return tuple(result)


def _literals(parsed: Parsed) -> Iterator[tuple[str, Span]]:
    """String literals, even in code that never runs, other than the messages of errors."""
    errors = {
        part
        for node in parsed.all_nodes
        if type(node) is nodes.Call and getattr(node.node, "name", "") == "raise_exception"
        for part in walk(node, lambda inner: type(inner) is nodes.Call and inner is not node)  # noqa: B023
    }
    for node in parsed.all_nodes:
        text = node.data if type(node) is nodes.TemplateData else node.value if type(node) is nodes.Const else None
        if isinstance(text, str) and node not in errors and (len(text) > 6 or not text.isprintable()):
            yield text, parsed.span(node)


def _gap_findings(flow: Flow, lines: Lines) -> Iterator[Finding]:
    for node, what in flow.gaps.items():
        whole = node is flow.parsed.tree
        span = Span(0, 0) if whole else flow.parsed.span(node)
        key = "".join((flow.parsed.text if whole else flow.parsed.source_of(node)).split())
        message = f"triggers cannot be ruled out, because the analysis does not cover {what}"
        yield finding_at(lines, span, "CP016", "review", message, "not analysed", key)


def _jinja(source: str, label: str) -> Analysis:
    try:
        parsed = Parsed(source, label)
    except TooLong as error:
        return _text_only(source, str(error), True)
    flow, lines = analyse(parsed), Lines(source)
    written = written_texts(flow)
    whole = {text: span for text, span, _ in written}
    # A literal that is part of a longer written text is judged there, so that a URL is reported once and whole.
    joined = "\0".join(whole) if len(source) < 100_000 else ""
    texts = [*whole.items(), *((t, s) for t, s in _literals(parsed) if t not in whole and t not in joined)]
    triggers = list(trigger_findings(flow, lines))
    prose = list(prose_findings(flow, written, lines))
    for_tools = {f.evidence[0] for f in prose if all("tools given" in when for when in f.when.split("; or "))}
    findings = (
        *triggers,
        *host_findings(flow, lines),
        *hazard_findings(texts, parsed.text, lines, for_tools),
        *invisible_findings(parsed.text, texts, lines),
        *prose,
        *_gap_findings(flow, lines),
    )
    found = any(finding.code in TRIGGER_CODES for finding in triggers)
    spelled = (n.attr if type(n) is nodes.Getattr else getattr(n, "value", None) for n in parsed.all_nodes)
    constants = (value for value in spelled if isinstance(value, str | int))
    verdict: Verdict = "possible" if found else "unknown" if flow.gaps else "none"
    return Analysis(_numbered(findings), verdict, tuple(dict.fromkeys(constants)))


def _text_only(source: str, reason: str, is_jinja: bool) -> Analysis:
    text, lines = with_unix_newlines(source), Lines(source)
    message = f"{reason}, so only the rules that read text were applied"
    findings = [
        finding_at(lines, Span(0, 0), "CP016", "review", message, "", template_fingerprint(text)),
        *hazard_findings([(text, Span(0, len(text)))], text, lines),
        *invisible_findings(text, (), lines),
        *(unparsed_host_findings(text, lines) if is_jinja else ()),
    ]
    return Analysis(_numbered(findings), "unknown")
