"""What a change means for a reviewer: the findings and prose that it adds or removes, and the prompts."""

from dataclasses import dataclass, field, replace

from chatproof.model.surface import Surface, Template
from chatproof.pin.compare import Comparison
from chatproof.probe.confine import Sandbox
from chatproof.probe.live import LiveReport, examine_server
from chatproof.probe.rendered_diff import RenderedDiff, rendered_diff
from chatproof.scan.findings import Finding
from chatproof.scan.rules import copies_disagree, model_findings
from chatproof.scan.scanner import ScannedTemplate, Scanner, not_reviewed, ordered
from chatproof.sources import Unreadable
from chatproof.support.errors import InputError

#: A finding, and the template that it points into, if any.
Placed = tuple[Finding, Template | None]
#: A template before and after.
Pair = tuple[ScannedTemplate | None, ScannedTemplate | None]
#: The kinds of change that alter a rendered prompt though the template's text is the same.
_INPUTS = {"jinja": {"variable"}, "go": {"variable", "injected text"}}


@dataclass
class Impact:
    comparison: Comparison
    pairs: list[Pair] = field(default_factory=list)
    added: list[Placed] = field(default_factory=list)
    removed: list[Placed] = field(default_factory=list)
    #: Templates that could not be scanned. They still differ or match.
    errors: list[Unreadable] = field(default_factory=list)
    rendered: list[RenderedDiff] = field(default_factory=list)
    live: LiveReport | None = None
    unenforced: list[str] = field(default_factory=list)

    @property
    def edited(self) -> list[Pair]:
        """The pairs whose texts differ."""
        changed = [change.templates for change in self.comparison.changes]
        return [pair for pair, texts in zip(self.pairs, self.comparison.pairs, strict=True) if texts in changed]

    @property
    def matches(self) -> bool:
        return self.comparison.matches and not (self.live and self.live.differences)


def impact_of(comparison: Comparison, scanner: Scanner, render: bool = False) -> Impact:
    result = Impact(comparison)

    def scan(template: Template | None, model: Surface) -> ScannedTemplate | None:
        try:
            return scanner.scanned(template, model) if template else None
        except InputError as error:
            result.errors.append(Unreadable(model.source, str(error)))
            return None

    for was, now in comparison.pairs:
        if was and now and not was.text_before:  # A lock does not record where in a Modelfile the template starts.
            was = replace(was, text_before=now.text_before)
        result.pairs.append((scan(was, comparison.expected), scan(now, comparison.actual)))
    # Across all copies, since a template that moves to another file brings nothing new.
    before = {finding.id for old, _ in result.pairs if old for finding in old.findings}
    kept = {finding.id for _, new in result.pairs if new for finding in new.findings}
    for old, new in result.edited if not result.errors else ():
        result.added += [(finding, new.template) for finding in not_reviewed(new.findings, before)] if new else []
        result.removed += [(f, old.template) for f in old.findings if f.id not in kept] if old else []
    if comparison.changes:
        known = {finding.id for finding in model_findings(comparison.expected)}
        names = [change.name for change in comparison.changes if change.kind != "template"]
        new_findings = [
            f for f in not_reviewed(model_findings(comparison.actual), known) if names or f.rule is copies_disagree.RULE
        ]
        result.added += [(finding, None) for finding in ordered(new_findings) if finding.severity != "info"]
    if render:
        with Sandbox() as sandbox:
            compare_prompts(result, sandbox)
    return result


def compare_prompts(impact: Impact, sandbox: Sandbox) -> None:
    comparison, edited = impact.comparison, impact.edited
    kinds = {change.kind for change in comparison.changes}
    pairs = {
        (old.template.text, new.template.text): (old, new)
        for old, new in impact.pairs
        if old and new
        if (old, new) in edited or kinds & _INPUTS[new.template.language]
    }
    impact.rendered = [rendered_diff(old, new, sandbox) for old, new in pairs.values()]
    if comparison.actual.kind == "server" and (expected := next((old for old, _ in impact.pairs if old), None)):
        impact.live = examine_server(comparison.actual, expected, sandbox)
    impact.unenforced = sandbox.unenforced
