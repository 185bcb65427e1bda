"""Parses a template, runs the analysis and then the rules, and compares findings with a baseline."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from jinja2 import nodes

from chatproof.model.surface import DEFAULT, Surface, Template, with_unix_newlines
from chatproof.scan.findings import SEVERITIES, Finding, Label, Verdict
from chatproof.scan.flow import analyse
from chatproof.scan.rules import changed_logic, not_analysed, template_findings
from chatproof.scan.subject import Subject
from chatproof.support.errors import InputError
from chatproof.support.garbage import collection_paused
from chatproof.template.jinja.syntax import Parsed, TooLong
from chatproof.template.spans import Lines, Tree


@dataclass(frozen=True)
class Analysis:
    findings: tuple[Finding, ...]
    triggers: Verdict
    #: Every string and number that the template spells, which guides `probe`.
    constants: tuple[str | int, ...] = field(repr=False)


@dataclass(frozen=True)
class ScannedTemplate(Analysis):
    template: Template
    model: Surface


class Scanner:
    """Analyses each distinct template once."""

    def __init__(self) -> None:
        self._seen: dict[tuple[str, str], Analysis] = {}

    def __call__(self, template: Template) -> Analysis:
        key = template.language, template.sha256
        if key not in self._seen:
            self._seen[key] = _analysis(template)
        analysis = self._seen[key]
        return replace(analysis, findings=_in_file(analysis.findings, template)) if template.text_before else analysis

    def scanned(self, template: Template, model: Surface) -> ScannedTemplate:
        return ScannedTemplate(template=template, model=model, **vars(self(template)))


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
    return ordered(replace(f, severity="review") if f.is_prose else f for f in new)


def changed_logic_findings(template: Template, reviewed: Iterable[Template]) -> list[Finding]:
    """A finding unless the template is one of the reviewed ones, apart from its layout."""
    candidates = [each for each in reviewed if each.language == template.language]
    if any(each.text == template.text for each in candidates):
        return []
    return list(_in_file(changed_logic.check_change(_subject(template), list(map(_subject, candidates))), template))


def _in_file(findings: Iterable[Finding], template: Template) -> tuple[Finding, ...]:
    """With lines and columns that count from the start of the file, for a template inside a Modelfile."""
    *above, ahead = Lines(template.text_before).lines

    def moved(line: int, column: int) -> tuple[int, int]:
        return line + len(above), column + (len(ahead) if line == 1 else 0)

    def placed(at: Label) -> Label:
        return Label(at.role, at.text, *moved(at.line, at.column), *moved(at.end_line, at.end_column))

    return tuple(replace(f, line=f.line and f.line + len(above), labels=tuple(map(placed, f.labels))) for f in findings)


def ordered(findings: Iterable[Finding]) -> list[Finding]:
    """The most severe first, and among those, what a template does before the mere fact that it changed."""
    change = changed_logic.RULE.code
    return sorted(findings, key=lambda f: (-SEVERITIES.index(f.severity), f.code == change, f.line, f.code, f.id))


def _parsed(template: Template) -> Tree | str:
    """The syntax tree, or why there is none."""
    label = template.source + (f" (template {template.name!r})" if template.name != DEFAULT else "")
    if template.language == "go":
        from chatproof.template.go.lowering import Lowered

        try:
            return Lowered(template.text)
        except InputError as error:  # A newer Ollama may read what we cannot.
            return str(error)
    try:
        return Parsed(template.text, label)
    except TooLong as error:
        return str(error)


def _subject(template: Template) -> Subject:
    parsed = _parsed(template)
    if isinstance(parsed, str):
        return Subject(with_unix_newlines(template.text), template.language, None, parsed)
    return Subject(parsed.text, template.language, analyse(parsed))


@collection_paused()
def _analysis(template: Template) -> Analysis:
    subject = _subject(template)
    findings = _numbered(template_findings(subject))
    spelled = (getattr(n, "attr", None) or getattr(n, "value", None) for n in subject.nodes(nodes.Getattr, nodes.Const))
    constants = tuple(dict.fromkeys(value for value in spelled if isinstance(value, str | int)))
    if any(finding.is_trigger for finding in findings):
        return Analysis(findings, "possible", constants)
    has_gaps = any(finding.code == not_analysed.RULE.code for finding in findings)
    return Analysis(findings, "unknown" if has_gaps else "none", constants)


def _numbered(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """A second finding just like the first is still a second finding."""
    seen: Counter[str] = Counter()
    result = []
    for finding in ordered(findings):
        seen[finding.id] += 1
        result.append(replace(finding, id=f"{finding.id}-{seen[finding.id]}") if seen[finding.id] > 1 else finding)
    return tuple(result)
