"""The pin and scan operations: they read sources, call the pure parts, and write files. None prints."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from chatproof import limits
from chatproof.errors import InputError
from chatproof.files import StrPath, decode, parse_object, refuse_same_file, write_bytes
from chatproof.pin.compare import Comparison, compare, raise_on_drift
from chatproof.pin.lockfile import DEFAULT_PATH, Lock, format_lock, read_lock
from chatproof.scan import Analysis, ScannedTemplate, Scanner, not_reviewed, ordered
from chatproof.scan.findings import Finding
from chatproof.scan.rules.model import model_findings
from chatproof.sources import Unreadable, read_models
from chatproof.sources.config import templates_in
from chatproof.surface import Surface
from chatproof.verify import read_one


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


def _complete(report: ScanReport) -> ScanReport:
    if report.errors:
        raise report.errors[0]
    return report


def scan_source(source: StrPath, *, template: str | None = None, lock: StrPath | None = None) -> ScanReport:
    """Scans every model in `source`. With `lock`, leaves out the findings that it accepted."""
    baseline = None if lock is None else read_lock(lock)
    return _complete(scan_models(read_models(source), template, baseline, Scanner()))


def diff_sources(
    source: StrPath, upstream: StrPath, *, template: str | None = None, upstream_template: str | None = None
) -> Comparison:
    """Compares `source` with `upstream`: all that both have, or one named template."""
    return _against_upstream(read_one(source), upstream, template, upstream_template)


def _against_upstream(
    model: Surface, upstream: StrPath, template: str | None, upstream_template: str | None
) -> Comparison:
    original = read_one(upstream)
    if template is None and upstream_template is None:
        return compare(original, model)
    name = model.copies(template or (upstream_template if upstream_template in model.names else None))[0].name
    if upstream_template is None and (template in original.names or len(original.names) > 1):
        upstream_template = template
    return compare(original, model, original.copies(upstream_template)[0].name, name)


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
    report = _complete(scan_models([model], None, None, Scanner()))
    for scanned in report.templates:
        for finding in scanned.findings:
            if finding.code == "CP003":
                place = f"{scanned.template.source}: line {finding.line}"
                raise InputError(f"{place}: {finding.message}; inline that file before locking")
    origin = None
    if upstream is not None:
        comparison = _against_upstream(whole, upstream, template, upstream_template)
        raise_on_drift(comparison)
        origin = comparison.expected.describe(next(old for old, _ in comparison.pairs if old))
    lock = Lock(model, template, {f.id: f.message for f in report.findings}, note=note, upstream=origin)
    if cases is not None:
        from chatproof.cases import record_cases

        lock = replace(lock, cases=record_cases(source, lock, cases))
    refuse_same_file(output, [source, cases or source])
    write_bytes(output, format_lock(lock), force=force)
    return report


def fetch_template(
    repo: str, output: StrPath, *, revision: str, filename: str = "chat_template.jinja", force: bool = False
) -> Surface:
    """Saves one template file from a Hub repository at a full commit. The result's `templates` are those in it."""
    if not re.fullmatch(r"[0-9a-fA-F]{40}", revision):
        raise InputError(f"{revision}: a branch, tag or short hash can move; pass the full 40-character commit")
    if filename not in ("chat_template.jinja", "tokenizer_config.json"):
        raise InputError(f"{filename}: fetch takes chat_template.jinja or tokenizer_config.json; name one")
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repo := repo.removeprefix("hf://")):
        raise InputError(f"{repo}: not a Hub repository; write OWNER/REPO")
    from chatproof.sources.hub import HubRepository

    repository = HubRepository(repo, revision.lower())
    label, is_config = repository.label(filename), filename.endswith(".json")
    data = repository.read(filename, limits.CONFIG_BYTES if is_config else limits.TEMPLATE_BYTES)
    entry = parse_object(data, label).get("chat_template") if is_config else decode(data, label, "utf-8")
    if not (templates := templates_in(entry, label)):
        raise InputError(f"{label}: holds no chat template; try --filename chat_template.jinja")
    write_bytes(output, data, force=force)
    return Surface(label, "config" if is_config else "template", tuple(templates), revision=repository.commit)
