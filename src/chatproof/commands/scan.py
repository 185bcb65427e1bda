"""Scans every model in a source."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from chatproof.model.surface import Surface, Template
from chatproof.pin.lockfile import Lock, default_path
from chatproof.pin.locks import Locks
from chatproof.scan.findings import Finding
from chatproof.scan.rules import model_findings
from chatproof.scan.scanner import ScannedTemplate, Scanner, changed_logic_findings, not_reviewed, ordered
from chatproof.sources import Unreadable, read_models
from chatproof.sources.changed import changed_models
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
    models: Iterable[Surface | Unreadable], template: str | None, locks: Locks | None, scanner: Scanner
) -> ScanReport:
    """With `locks`, leaves out what a model's lock accepted. A model that has no lock is reported in full."""
    templates, read, errors, accepted = [], [], [], 0

    def new(findings: Sequence[Finding], baseline: set[str] | None) -> list[Finding]:
        nonlocal accepted
        kept = ordered(findings) if baseline is None else not_reviewed(findings, baseline)
        accepted += len(findings) - len(kept)
        return kept

    for model in models:
        if isinstance(model, Unreadable):
            errors.append(model)
            continue
        pinned = locks.find(model.source, model.kind) if locks else None
        baseline = pinned and reviewed_ids(pinned.lock, scanner)
        read.append((model, tuple(new(model_findings(model), baseline))))
        try:
            copies = model.templates if template is None else model.copies(template)
        except InputError as error:
            copies = ()
            errors.append(Unreadable(model.source, str(error)))
        for copy in copies:
            try:
                scanned = scanner.scanned(copy, model)
                findings = new(scanned.findings, baseline)
                if pinned:
                    findings += changed_logic_findings(copy, _counterparts(copy, model, pinned.lock))
                templates.append(replace(scanned, findings=tuple(ordered(findings))))
            except InputError as error:
                errors.append(Unreadable(copy.source, str(error)))
    return ScanReport(tuple(templates), tuple(read), tuple(errors), accepted)


def scan_changed(files: Sequence[str], template: str | None, lock: str | None) -> ScanReport:
    """For a commit's files. A project that keeps locks must have one for each model, and what that accepted passes."""
    models: list[Surface | Unreadable] = list(changed_models(files))
    if lock or not os.path.lexists(default_path()):
        return scan_models(models, template, Locks(lock) if lock else None, Scanner())
    locks = Locks(own_only=True)
    models += [
        Unreadable(
            model.source, f"{model.source}: has no lock; run `chatproof review` on it, or exclude it from the hook"
        )
        for model in models
        if isinstance(model, Surface) and not locks.find(model.source, model.kind)
    ]
    return scan_models(models, template, locks, Scanner())


def _counterparts(template: Template, model: Surface, lock: Lock) -> Sequence[Template]:
    """The locked templates that this one may be. A bare file has no name, so it may be any."""
    locked = lock.surface.templates
    if "template" in (model.kind, lock.surface.kind):
        return locked
    return [each for each in locked if each.name == template.name]


def reviewed_ids(lock: Lock, scanner: Scanner) -> set[str]:
    """The recorded ids, and today's ids for the locked text, so that a better rule does not reopen a review."""
    today = [finding for template in lock.surface.templates for finding in scanner(template).findings]
    # A Modelfile that was locked with its folder can also be scanned alone, where its texts have shorter names.
    for part in (lock.surface, *(lock.surface.engine_files or {}).values()):
        today += model_findings(part)
    return {*(lock.reviewed or ()), *(finding.id for finding in today)}


def complete(report: ScanReport) -> ScanReport:
    if report.errors:
        raise report.errors[0]
    return report


def scan_source(source: StrPath, *, template: str | None = None, lock: StrPath | None = None) -> ScanReport:
    """Scans every model in `source`. With `lock`, leaves out the findings that it accepted."""
    baseline = None if lock is None else Locks(lock)
    return complete(scan_models(read_models(source), template, baseline, Scanner()))
