"""Pins models that have been reviewed, and renews their locks."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from chatproof.commands.diff import against_upstream
from chatproof.commands.scan import ScanReport, complete, scan_models
from chatproof.model.surface import NOTHING, Surface, Template
from chatproof.pin.compare import raise_on_drift
from chatproof.pin.expectation import require_reviewed
from chatproof.pin.lockfile import DEFAULT_PATH, Lock, format_lock
from chatproof.pin.placement import Destination, place
from chatproof.pin.verify import ModelsDiffer, against_lock
from chatproof.probe.approval import Approval, approval_of
from chatproof.probe.confine import Sandbox
from chatproof.scan.findings import Finding
from chatproof.scan.rules import template_include
from chatproof.scan.scanner import Scanner
from chatproof.seal.record import Seal
from chatproof.sources import source_of
from chatproof.sources.installed import installed_sources
from chatproof.support.errors import DriftError, InputError, some_of
from chatproof.support.files import StrPath, guarding_inputs, refuse_existing, refuse_same_file, write_bytes

if TYPE_CHECKING:
    from chatproof.commands.cases import Mismatch


@dataclass(frozen=True)
class LockChoices:
    """What the caller asked of every lock."""

    template: str | None = None
    upstream: StrPath | None = None
    upstream_template: str | None = None
    note: str | None = None
    cases: StrPath | None = None
    sees: Sequence[str] = ()
    expect: str | None = None
    #: Also lock each model in Ollama's store and the Hub cache.
    installed: bool = False


class Sealed(NamedTuple):
    template: Template
    approval: Approval
    #: What its reader has been shown already: the seal that this one replaces, or else the one that `review` shows.
    known: Seal


@dataclass(frozen=True)
class Locked:
    path: str
    lock: Lock
    report: ScanReport
    #: The lock that this one replaced, if there was one and it could be read.
    previous: Lock | None = None
    #: The golden cases that came out differently when they were recorded again.
    changed_cases: "tuple[Mismatch, ...]" = ()
    sealed: tuple[Sealed, ...] = ()

    @property
    def newly_accepted(self) -> list[Finding]:
        before = (self.previous and self.previous.reviewed) or {}
        return [finding for finding in self.report.findings if finding.id not in before]


def lock_source(
    source: StrPath,
    output: StrPath | None = None,
    *,
    reviewed: bool,
    template: str | None = None,
    upstream: StrPath | None = None,
    upstream_template: str | None = None,
    note: str | None = None,
    cases: StrPath | None = None,
    sees: Sequence[str] = (),
    force: bool = False,
) -> ScanReport:
    """Writes a lock for `source`, or in a folder of locks one for each of its models. Returns what they accept."""
    choices = LockChoices(template, upstream, upstream_template, note, cases, [sees] if isinstance(sees, str) else sees)
    path = None if output is None else os.fspath(output)
    reports = [each.report for each in lock_each([os.fspath(source)], path, choices, reviewed=reviewed, force=force)]
    return ScanReport(
        tuple(scanned for report in reports for scanned in report.templates),
        tuple(model for report in reports for model in report.models),
    )


def lock_each(
    sources: Sequence[str], output: str | None, choices: LockChoices, *, reviewed: bool, force: bool
) -> list[Locked]:
    """Writes nothing unless every model can be locked."""
    if not reviewed:
        what = some_of(sources, 3) or "--installed"
        raise InputError(f"{what}: a lock records a review; run `chatproof review` and read it, then pass --reviewed")
    scanner = Scanner()
    if not all(word.strip() for word in choices.sees):
        raise InputError("--sees takes a word that a template looks for, and this one is empty; give the word")
    with guarding_inputs() as inputs:
        try:
            destinations = place(sources, output, installed_sources() if choices.installed else ())
            if choices.expect is not None:
                require_reviewed([placed.model for placed in destinations], choices.expect)
        except ModelsDiffer as error:
            if choices.expect is None:
                raise
            raise DriftError(f"a review shows one model, so this is not what was reviewed. {error}") from None
        if choices.installed and not force:  # So that the same command locks a model that was pulled later.
            destinations = [placed for placed in destinations if not _is_locked(placed)]
        results = [_prepare(placed, choices, scanner, force) for placed in destinations]
    for result in results:
        refuse_same_file(result.path, () if result.previous else inputs)  # A lock may be its own --upstream.
        refuse_existing(result.path, force=force)
    with Sandbox() as sandbox:
        results = [_with_seals(result, sandbox) for result in results]
    for result in results:
        if result.path not in (output, DEFAULT_PATH):  # It goes in a folder of locks.
            os.makedirs(os.path.dirname(result.path), exist_ok=True)
        write_bytes(result.path, format_lock(result.lock), force=force)
    return results


def _is_locked(placed: Destination) -> bool:
    if (lock := placed.previous) and (changes := against_lock(lock, placed.model).changes):
        raise DriftError(
            f"{placed.model.source} differs from {placed.path} ({changes[0]}); "
            "see the change with `chatproof review`, which prints the command that renews the lock"
        )
    return lock is not None


def _prepare(placed: Destination, choices: LockChoices, scanner: Scanner, force: bool) -> Locked:
    model, only = placed.model, choices.template
    if only is not None:
        copies = tuple(replace(copy, name=only) for copy in model.copies(only))
        model = Surface(model.source, model.kind, copies, hints=model.hints, revision=model.revision)
        if (files := placed.model.engine_files) is not None:  # So that nested models are still set apart.
            model = replace(model, engine_files=dict.fromkeys(files, NOTHING))
    report = complete(scan_models([model], None, None, scanner))
    for scanned in report.templates:
        for finding in scanned.findings:
            if finding.rule is template_include.RULE:
                where = f"{scanned.template.source}: line {finding.line}"
                raise InputError(f"{where}: {finding.message}; inline that file before locking")
    origin = None
    if choices.upstream is not None:
        comparison = raise_on_drift(against_upstream(placed.model, choices.upstream, only, choices.upstream_template))
        origin = next((comparison.expected.describe(old) for old, _ in comparison.pairs if old), None)

    previous = placed.previous if force else None
    note = previous.note if previous and choices.note is None else choices.note
    accepted = {finding.id: finding.message for finding in report.findings}
    lock = Lock(model, only, accepted, note=note or None, upstream=origin, address=placed.address)
    sees = tuple(dict.fromkeys((*(previous.sees if previous else ()), *choices.sees)))
    lock = replace(lock, sees=sees, searched=placed.searched or _searched_before(previous, placed))
    return _with_cases(Locked(placed.path, lock, report, previous), source_of(placed.model), choices.cases)


def _with_seals(locked: Locked, sandbox: Sandbox) -> Locked:
    lock, sealed = locked.lock, []
    for scanned in {each.template.sha256: each for each in locked.report.templates}.values():
        approval = approval_of(scanned, sandbox, lock.sees, [case.request for case in lock.cases])
        known = locked.previous and locked.previous.seal_like(scanned.template)
        sealed.append(Sealed(scanned.template, approval, known or approval_of(scanned, sandbox).seal))
    seals = {each.template.sha256: each.approval.seal for each in sealed}
    return replace(locked, lock=replace(lock, seals=seals), sealed=tuple(sealed))


def _searched_before(previous: Lock | None, placed: Destination) -> str | None:
    """Renewing one model of a folder does not take the rest of that folder out of the check."""
    return previous.searched if previous and previous.address == placed.address else None


def _with_cases(locked: Locked, source: str, requests: StrPath | None) -> Locked:
    before = locked.previous.cases if locked.previous else ()
    if requests is None and not before:
        return locked
    from chatproof.commands import cases as golden

    if requests is None:
        cases, changed = golden.record_again(source, replace(locked.lock, cases=before))
        return replace(locked, lock=replace(locked.lock, cases=cases), changed_cases=changed)
    cases = golden.record_cases(source, locked.lock, requests)
    # Each request that was there before is compared with its old outcome, under its new number.
    earlier = tuple(next((old for old in before if old.request == new.request), new) for new in cases)
    changed = () if earlier == cases else golden.record_again(source, replace(locked.lock, cases=earlier))[1]
    return replace(locked, lock=replace(locked.lock, cases=cases), changed_cases=changed)
