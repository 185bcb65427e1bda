"""Guards for commands that render a model's template in their own process."""

from typing import Any

from chatproof.api.guard import Guard
from chatproof.guard.loading import load_checked
from chatproof.model.surface import Surface
from chatproof.pin.locks import lock_for
from chatproof.scan.findings import reaches_for_host
from chatproof.scan.rules import HOST_CODES, exhaustion
from chatproof.scan.scanner import Scanner
from chatproof.support.errors import InputError
from chatproof.support.files import StrPath


def refuse_dangerous(model: Surface) -> None:
    scanner = Scanner()
    for template in model.templates:
        findings = scanner(template).findings
        if reaches_for_host(findings) or any(finding.rule is exhaustion.RULE for finding in findings):
            raise InputError(
                f"{template.source}: has {HOST_CODES} or {exhaustion.RULE.code} findings, so it is not rendered; "
                "see `chatproof scan`"
            )


def renderable_guard(source: StrPath, lock: StrPath | None, **options: Any) -> Guard:
    pinned = None if lock is None else lock_for(source, lock)
    loaded = load_checked(source, pinned, keeps_digests=False)
    refuse_dangerous(loaded.surface)
    return Guard(loaded, lock=pinned, fast=False, **options)
