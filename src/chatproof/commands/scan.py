"""Scans every model in a source."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from chatproof.model.surface import Surface
from chatproof.pin.lockfile import Lock, read_lock
from chatproof.scan.findings import Finding
from chatproof.scan.rules.model import model_findings
from chatproof.scan.scanner import Analysis, ScannedTemplate, Scanner, not_reviewed, ordered
from chatproof.sources import Unreadable, read_models
from chatproof.support.errors import InputError
from chatproof.support.files import StrPath


@dataclass(frozen=True)
class ScanReport:
    templates: tuple[ScannedTemplate, ...]
    #: Each model that was read, with the findings that belong to none of its templates.
    models: tuple[tuple[Surface, tuple[Finding, ...]], ...]
    errors: tuple[Unreadable, ...] = ()
    #: How many findings a lock's baseline left out.
    accepted: int = 0

    @property
    def findings(self) -> list[Finding]:
        of_templates = [finding for scanned in self.templates for finding in scanned.findings]
        return ordered(of_templates + [finding for _, findings in self.models for finding in findings])


def scan_models(
    models: Iterable[Surface | Unreadable], template: str | None, lock: Lock | None, scanner: Scanner
) -> ScanReport:
    baseline = None if lock is None else reviewed_ids(lock, scanner)
    templates, read, errors, accepted = [], [], [], 0

    def new(findings: Iterable[Finding]) -> tuple[Finding, ...]:
        nonlocal accepted
        found = ordered(findings)
        kept = found if baseline is None else not_reviewed(found, baseline)
        accepted += len(found) - len(kept)
        return tuple(kept)

    for model in models:
        if isinstance(model, Unreadable):
            errors.append(model)
            continue
        read.append((model, new(model_findings(model))))
        try:
            copies = model.templates if template is None else model.copies(template)
        except InputError as error:
            copies = ()
            errors.append(Unreadable(model.source, str(error)))
        for copy in copies:
            try:
                scanned = scanner.scanned(copy, model)
                templates.append(replace(scanned, findings=new(scanned.findings)))
            except InputError as error:
                errors.append(Unreadable(copy.source, str(error)))
    return ScanReport(tuple(templates), tuple(read), tuple(errors), accepted)


def reviewed_ids(lock: Lock, scanner: Scanner) -> set[str]:
    """The recorded ids, and today's ids for the locked text, so that a better rule does not reopen a review."""
    analyses: list[Analysis] = [scanner(template) for template in lock.surface.templates]
    return {*(lock.reviewed or ()), *(finding.id for analysis in analyses for finding in analysis.findings)}


def complete(report: ScanReport) -> ScanReport:
    if report.errors:
        raise report.errors[0]
    return report


def scan_source(source: StrPath, *, template: str | None = None, lock: StrPath | None = None) -> ScanReport:
    """Scans every model in `source`. With `lock`, leaves out the findings that it accepted."""
    baseline = None if lock is None else read_lock(lock)
    return complete(scan_models(read_models(source), template, baseline, Scanner()))
