"""Results as JSON. The keys here are public."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from chatproof.sources.errors import Missing
from chatproof.support.edits import piece_edits

if TYPE_CHECKING:
    from chatproof.commands.changes import Impact
    from chatproof.commands.check import Checked
    from chatproof.commands.diff import Origin
    from chatproof.commands.scan import ScanReport
    from chatproof.model.surface import Template
    from chatproof.pin.compare import Comparison
    from chatproof.probe.trials import Outcome, Trial
    from chatproof.probe.witnesses import Probed
    from chatproof.scan.findings import Finding
    from chatproof.scan.scanner import ScannedTemplate
    from chatproof.sources import Unreadable

Document = dict[str, Any]


def origin_document(origin: Origin) -> Document:
    return {key: value for key, value in origin._asdict().items() if value is not None}


def finding_document(finding: Finding) -> Document:
    return {key: value for key, value in asdict(finding).items() if key != "effect"} | {"slug": finding.slug}


def with_errors(document: Document, errors: tuple[Unreadable, ...] | list[Unreadable]) -> Document:
    document["errors"] = [{"source": error.source, "message": str(error)} for error in errors]
    return {**document, "status": "error", "message": str(errors[0])} if errors else document


def _template_document(scanned: ScannedTemplate) -> Document:
    template = scanned.template
    return {
        **scanned.model.describe(template),
        "language": template.language,
        "used_by": template.used_by,
        "triggers": scanned.triggers,
        "findings": list(map(finding_document, scanned.findings)),
    }


def scan_document(report: ScanReport, note: str) -> Document:
    needs_review = any(finding.severity != "info" for finding in report.findings)
    document = {
        "status": "review_required" if needs_review else "no_findings",
        "templates": list(map(_template_document, report.templates)),
        "findings": [{**finding_document(f), "source": model.source} for model, found in report.models for f in found],
        "not_examined": [{"source": model.source, "what": what} for model, _ in report.models for what in model.unread],
        "note": note,
    }
    return with_errors(document, report.errors)


def _trial_document(trial: Trial, outcome: Outcome | None = None) -> Document:
    entries = {
        "request": trial.request,
        "now": trial.now,
        "seed": trial.seed or None,
        **(asdict(outcome) if outcome else {}),
    }
    return {key: value for key, value in entries.items() if value is not None}


def probed_document(probed: Probed) -> Document:
    proven = probed.proven
    return {
        **_template_document(probed.scanned),
        "findings": [{**finding_document(f), "confirmed": f in proven} for f in probed.findings],
        "witnesses": [
            {
                **_trial_document(w.firing, w.outcome),
                "finding": w.finding.id,
                "quiet": _trial_document(w.quiet, w.quiet_outcome),
            }
            for w in probed.witnesses
        ],
        "fault": probed.fault and _trial_document(probed.fault[1]),
        "not_rendered": probed.not_rendered,
    }


def unified_diff(old: Template | None, new: Template | None) -> Iterator[str]:
    before, after = (re.findall(r"[^\n]*\n|[^\n]+", t.text) if t else [] for t in (old, new))
    yield f"--- {old.source if old else '/dev/null'}\n+++ {new.source if new else '/dev/null'}\n"
    for i1, i2, j1, j2 in piece_edits(before, after):
        yield f"@@ -{i1 + (i2 > i1)},{i2 - i1} +{j1 + (j2 > j1)},{j2 - j1} @@\n"
        for line in (*("-" + line for line in before[i1:i2]), *("+" + line for line in after[j1:j2])):
            yield line if line.endswith("\n") else line + "\n\\ No newline at end of file\n"


def lead_pair(comparison: Comparison) -> tuple[Template | None, Template | None]:
    """The templates that the single-template keys describe: the first that differ, or else the one in use."""
    differing = [change.templates for change in comparison.changes if change.kind == "template"]
    in_use = [pair for pair in comparison.pairs if pair[1] == comparison.actual.in_use]
    return next(iter((*differing, *in_use, *comparison.pairs)), (None, None))


def comparison_document(comparison: Comparison, impact: Impact | None) -> Document:
    document: Document = {
        "status": "match" if (impact or comparison).matches else "drift",
        "diff": "".join(
            line for c in comparison.changes if c.kind == "template" for line in unified_diff(*c.templates)
        ),
        "changes": [
            {"kind": c.kind, "name": c.name, "change": c.verb, "expected": c.expected, "actual": c.actual}
            for c in comparison.changes
        ],
        "not_compared": list(comparison.not_compared),
        "added_findings": [finding_document(finding) for finding, _ in (impact.added if impact else ())],
        "removed_findings": [finding_document(finding) for finding, _ in (impact.removed if impact else ())],
    }
    if impact and impact.rendered:
        document["rendered"] = list(map(asdict, impact.rendered))
    if impact and impact.live:
        document["server"] = asdict(impact.live)
    if impact and impact.unenforced:
        document["unenforced_limits"] = impact.unenforced
    return document


def diff_document(impact: Impact) -> Document:
    comparison = impact.comparison
    old, new = pair = lead_pair(comparison)
    before, after = impact.pairs[comparison.pairs.index(pair)] if comparison.pairs else (None, None)
    document = {
        **comparison_document(comparison, impact),
        "candidate": new and comparison.actual.describe(new),
        "upstream": old and comparison.expected.describe(old),
        "candidate_findings": list(map(finding_document, after.findings if after else ())),
        "upstream_findings": list(map(finding_document, before.findings if before else ())),
        "findings": [finding_document(finding) for finding, template in impact.added if template is None],
    }
    return with_errors(document, impact.errors)


def _checked_document(checked: Checked) -> Document:
    comparison = checked.comparison
    old, new = lead_pair(comparison)
    document = {
        **comparison_document(comparison, checked.impact),
        "status": "match" if checked.matches else "drift",
        "source": comparison.actual.source,
        "lock": checked.lock,
        "unsealed": checked.unsealed,
        "expected": old and old.sha256,
        "actual": new and new.sha256,
        "template": new and comparison.actual.describe(new),
    }
    if checked.replayed:
        document["cases"] = {"replayed": checked.replayed, "mismatches": list(map(asdict, checked.mismatches))}
    return document


def check_document(checked: list[Checked], errors: list[Unreadable]) -> Document:
    """The top level describes the first model that drifted, or else the first model."""
    results = list(map(_checked_document, checked))
    drifted = [result for result in results if result["status"] == "drift"]
    lead = next(iter(drifted or results), {})
    merged = {key: [entry for result in results for entry in result[key]] for key in ("changes", "not_compared")}
    attention = {
        "drifted": [result["source"] for result in drifted],
        "missing": [error.source for error in errors if isinstance(error, Missing)],
    }
    return with_errors({**lead, **merged, **attention, "findings": [], "results": results}, errors)
