"""Pins a model that has been reviewed."""

from dataclasses import replace

from chatproof.commands.diff import against_upstream
from chatproof.commands.scan import ScanReport, complete, scan_models
from chatproof.model.surface import Surface
from chatproof.pin.compare import raise_on_drift
from chatproof.pin.lockfile import DEFAULT_PATH, Lock, format_lock
from chatproof.pin.verify import read_one
from chatproof.scan.scanner import Scanner
from chatproof.support.errors import InputError
from chatproof.support.files import StrPath, refuse_same_file, write_bytes


def lock_source(
    source: StrPath,
    output: StrPath = DEFAULT_PATH,
    *,
    reviewed: bool,
    template: str | None = None,
    upstream: StrPath | None = None,
    upstream_template: str | None = None,
    note: str | None = None,
    cases: StrPath | None = None,
    force: bool = False,
) -> ScanReport:
    """Writes a lock for `source`, and returns the findings that it accepts."""
    if not reviewed:
        raise InputError(f"{source}: a lock records a review; run `chatproof scan` and read it, then pass --reviewed")
    model = whole = read_one(source)
    if template is not None:
        copies = tuple(replace(copy, name=template) for copy in model.copies(template))
        model = Surface(model.source, model.kind, copies, hints=model.hints, revision=model.revision)
    report = complete(scan_models([model], None, None, Scanner()))
    for scanned in report.templates:
        for finding in scanned.findings:
            if finding.code == "CP003":
                place = f"{scanned.template.source}: line {finding.line}"
                raise InputError(f"{place}: {finding.message}; inline that file before locking")
    origin = None
    if upstream is not None:
        comparison = against_upstream(whole, upstream, template, upstream_template)
        raise_on_drift(comparison)
        origin = comparison.expected.describe(next(old for old, _ in comparison.pairs if old))
    lock = Lock(model, template, {f.id: f.message for f in report.findings}, note=note, upstream=origin)
    if cases is not None:
        from chatproof.commands.cases import record_cases

        lock = replace(lock, cases=record_cases(source, lock, cases))
    refuse_same_file(output, [source, cases or source])
    write_bytes(output, format_lock(lock), force=force)
    return report
