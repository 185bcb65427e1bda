"""Gathers all that an approver needs to know about one model."""

import os
from dataclasses import dataclass, field, replace

from chatproof.commands.changes import Impact, compare_prompts, impact_of
from chatproof.commands.diff import Origin, against_upstream, origin_of
from chatproof.commands.scan import reviewed_ids, scan_models
from chatproof.model.surface import Surface
from chatproof.pin.lockfile import Lock, default_path
from chatproof.pin.locks import Locks, Pinned, holds_locks, lock_files
from chatproof.pin.verify import against_lock, read_one
from chatproof.probe.approval import approval_of
from chatproof.probe.confine import Sandbox
from chatproof.probe.reading import Reading, read
from chatproof.probe.witnesses import probe
from chatproof.scan.findings import Finding, reaches
from chatproof.scan.scanner import ScannedTemplate, Scanner, changed_logic_findings, not_reviewed
from chatproof.sources import Unreadable
from chatproof.sources.addresses import canonical
from chatproof.sources.relatives import base_models, likenesses, published_as
from chatproof.support.errors import InputError

# Below this, a diff is harder to read than the template.
_LEAST_LIKENESS = 0.5


@dataclass
class Review:
    #: The source and the `--lock`, as they were named.
    source: str
    locks: str | None
    model: Surface
    upstream: str | None
    #: The model's lock, which `lock` would replace.
    pinned: Pinned | None = None
    #: For a model that has no lock, the lock of another model with much the same template.
    relative: Pinned | None = None
    #: How the model differs from the upstream or, without one, from either of those locks.
    impact: Impact | None = None
    origin: Origin | None = None
    #: The Hub addresses that the model claims to be made from.
    bases: list[str] = field(default_factory=list)
    #: One for each distinct template, starting with the one in use.
    readings: list[Reading] = field(default_factory=list)
    #: The findings that belong to no template.
    model_findings: tuple[Finding, ...] = ()
    errors: list[Unreadable] = field(default_factory=list)
    unenforced: list[str] = field(default_factory=list)

    @property
    def findings(self) -> list[Finding]:
        return [*self.model_findings, *(finding for each in self.readings for finding in (*each.findings, *each.prose))]

    @property
    def has_drifted(self) -> bool:
        return self.differs and self.relative is None

    @property
    def differs(self) -> bool:
        return self.impact is not None and not self.impact.matches

    @property
    def twin(self) -> Pinned | None:
        """The lock of another model that this one matches, as a second quantisation does."""
        other = self.relative or (None if self.lock_is_its_own or self.upstream else self.pinned)
        return other if other and not self.differs and other.lock.only is None else None

    @property
    def matches_lock(self) -> bool:
        return self.pinned is not None and self.upstream is None and not self.has_drifted

    @property
    def lock_is_its_own(self) -> bool:
        """A single lock answers for any source, so it may have been made for another model."""
        recorded = map(canonical, (self.pinned.recorded, self.pinned.address) if self.pinned else ())
        return not {canonical(self.source), canonical(self.model.source)}.isdisjoint(recorded)

    @property
    def is_renewal(self) -> bool:
        """Someone has read all but the change. An upstream, or another model's lock, does not show that."""
        return self.has_drifted and self.upstream is None and self.lock_is_its_own

    @property
    def unaccepted(self) -> list[Finding]:
        """The findings that locking the model now would accept for the first time."""
        if self.twin:
            return not_reviewed(self.model_findings, reviewed_ids(self.twin.lock, Scanner()))
        return [finding for finding, _ in self.impact.added] if self.impact and self.is_renewal else self.findings

    def fails(self, threshold: str) -> bool:
        return self.has_drifted or (not self.matches_lock and reaches(self.unaccepted, threshold))


def review_source(source: str, locks: str | None, upstream: str | None) -> Review:
    model, scanner = read_one(source), Scanner()
    review = Review(source, locks, model, upstream)
    if upstream is not None and holds_locks(upstream):
        review.locks, review.upstream = upstream, None
        review.pinned = (known := Locks(upstream)).for_model(model)
        model = known.share_of(model, review.pinned)
    elif (locks is not None or os.path.lexists(default_path())) and lock_files(locks):
        review.pinned, review.relative = _locks_for(model, known := Locks(locks), upstream is None)
        model = known.share_of(model, review.pinned) if review.pinned and upstream is None else model
    _compare(review, model, scanner)
    report = scan_models([review.model], None, None, scanner)
    errors = (*report.errors, *(review.impact.errors if review.impact else ()))
    review.model_findings, review.errors = report.models[0][1], list({str(error): error for error in errors}.values())
    distinct: dict[str, ScannedTemplate] = {}
    for scanned in sorted(report.templates, key=lambda scanned: scanned.template != model.in_use):
        distinct.setdefault(scanned.template.text, scanned)
    with Sandbox() as sandbox:
        if review.impact:
            compare_prompts(review.impact, sandbox)
        lock = review.pinned.lock if review.pinned and review.lock_is_its_own else Lock(model)
        approved = review.pinned if review.is_renewal else review.twin
        for scanned in distinct.values():
            reading = read(probe(scanned, sandbox), sandbox)
            reading.approval = approval_of(scanned, sandbox, lock.sees, [case.request for case in lock.cases])
            reading.approved = approved.lock.seal_like(scanned.template) if approved else None
            review.readings.append(reading)
        review.unenforced = sandbox.unenforced
    return review


def _compare(review: Review, model: Surface, scanner: Scanner) -> None:
    upstream, known = review.upstream, review.pinned or review.relative
    if upstream is not None:
        comparison = against_upstream(model, upstream, None, None)
    else:
        review.bases = base_models(model)
        if not known:
            return
        comparison = against_lock(known.lock, model)
    review.impact, review.origin = impact_of(comparison, scanner), origin_of(comparison)
    if upstream is None and review.pinned:
        # These tell an edit to the layout from one that samples and findings both happen to miss.
        for old, new in ((old.template, new.template) for old, new in review.impact.edited if old and new):
            review.impact.added += [(finding, new) for finding in changed_logic_findings(new, [old])]
    elif upstream and upstream.startswith("hf://") and not review.origin.identical:
        try:
            if published := published_as(model, upstream):
                review.origin = Origin(published[0], True, published[1])
        except InputError as error:
            review.model = replace(model, unread=(*model.unread, f"Earlier revisions, because of {error}."))


def _locks_for(model: Surface, locks: Locks, seeks_relative: bool) -> tuple[Pinned | None, Pinned | None]:
    """The lock that answers for the model, or else a relative's."""
    if (own := locks.own_of(model)) or not (locks.is_folder and seeks_relative and model.templates):
        return own or locks.for_any, None
    scores = likenesses(model, [pinned.lock.surface for pinned in locks])
    closest = [pinned for pinned, score in zip(locks, scores, strict=True) if score == max(scores) >= _LEAST_LIKENESS]
    relative = min(closest, key=lambda pinned: len(against_lock(pinned.lock, model).changes), default=locks.for_any)
    return (relative, None) if relative is locks.for_any else (None, relative)
