"""What `lock` wrote, for a terminal or as JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from chatproof.commands.lock import Locked
from chatproof.model.surface import Surface
from chatproof.report.console import paint, plural
from chatproof.report.diagnostics import brief, counts
from chatproof.report.json_output import finding_document
from chatproof.report.sealing import approval_document, approval_lines
from chatproof.support.invisible import escaped


def locked_lines(locked: Locked) -> Iterator[str]:
    model, findings, new = locked.lock.surface, locked.report.findings, locked.newly_accepted
    if locked.previous is None:
        yield from (line for finding in findings if finding.severity != "info" for line in brief(finding))
        accepted = f"; accepted {counts(findings)}" if findings else ""
    else:
        yield from ["Newly accepted:"] if new else []
        yield from (line for finding in new for line in brief(finding))
        accepted = f"; newly accepted {counts(new)}"
    for template, approval, known in locked.sealed:
        yield from (line for finding in approval.findings for line in (*brief(finding), f"  {finding.rule.advice}"))
        if lines := list(approval_lines(approval, known)):
            yield escaped(f"The seal of template {template.name!r} newly approves:")
            yield from lines
    yield from (f"case {each.case} changed: {escaped(each.message)}" for each in locked.changed_cases)
    if locked.previous and locked.previous.cases:
        yield f"{plural(len(locked.lock.cases), 'case')} recorded again, of which {len(locked.changed_cases)} changed"
    yield f"{paint('locked', 'good')}: {escaped(f'{model.source} in {locked.path} ({_pinned(model)}{accepted})')}"


def _pinned(model: Surface) -> str:
    if model.in_use is None:
        return f"rendered by {model.rendered_by}"
    summary = f"{plural(len(model.templates), 'template')}, sha256 {model.in_use.sha256[:12]}"
    return summary + (f" for {model.in_use.name!r}" if len(model.names) > 1 else "")


def locked_document(results: Sequence[Locked]) -> dict[str, Any]:
    """The top level describes the first model."""
    documents = list(map(_document, results))
    return {"status": "locked", **next(iter(documents), {}), "results": documents}


def _document(locked: Locked) -> dict[str, Any]:
    model = locked.lock.surface
    template = model.in_use or next(iter(model.templates), None)
    no_template = {"source": model.source, "name": None, "sha256": None, "bytes": 0, "metadata": dict(model.hints)}
    return {
        "status": "locked",
        **(model.describe(template) if template else no_template),
        "output": locked.path,
        "rendered_by": model.rendered_by,
        "not_pinned": list(model.unread),
        "findings": list(map(finding_document, locked.report.findings)),
        "renewed": locked.previous is not None,
        "newly_accepted": list(map(finding_document, locked.newly_accepted)),
        "newly_approved": [{"template": each.template.name, **approval_document(*each[1:])} for each in locked.sealed],
        "not_approved": [finding_document(finding) for each in locked.sealed for finding in each.approval.findings],
        "changed_cases": list(map(asdict, locked.changed_cases)),
    }
