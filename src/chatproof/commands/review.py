"""Gathers all that an approver needs to know about one model."""

import os
from dataclasses import dataclass, field, replace

from chatproof.commands.changes import Impact, Placed, impact_of
from chatproof.commands.diff import against_upstream
from chatproof.commands.origin import Origin, earlier_revision, likenesses, origin_of
from chatproof.commands.probe import probe_each
from chatproof.commands.scan import reviewed_ids, scan_models
from chatproof.model.surface import Surface
from chatproof.pin.lockfile import Lock, default_path
from chatproof.pin.locks import Locks, Pinned, holds_locks, lock_files
from chatproof.pin.verify import against_lock, read_one
from chatproof.probe.approval import approval_of
from chatproof.probe.confine import Sandbox
from chatproof.probe.reading import Reading, read
from chatproof.scan.findings import Finding, reaches
from chatproof.scan.scanner import Scanner, changed_logic_findings, not_reviewed
from chatproof.sources import Unreadable
from chatproof.sources.addresses import canonical
from chatproof.sources.relatives import base_models
from chatproof.support.errors import InputError

# Below this, a diff is harder to read than the template.
_LEAST_LIKENESS = 0.5


@dataclass
class Review:
    #: The source and the `--lock`, as they were named.
    source: str
    locks: str | None
    model: Surface
    #: The model's lock, which `lock` would replace.
    pinned: Pinned | None
    upstream: str | None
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
    if upstream is not None and holds_locks(upstream):
        review = Review(source, upstream, model, Locks(upstream).for_model(model), None)
    else:
        review = Review(source, locks, model, _lock_of(model, locks), upstream)
    if review.upstream is not None:
        review.impact = impact_of(against_upstream(model, review.upstream, None, None), scanner, render=True)
    else:
        review.relative = None if review.pinned else _relative_of(model, locks)
        if known := review.pinned or review.relative:
            review.impact = impact_of(against_lock(known.lock, model), scanner, render=True)
        review.bases = base_models(model)
    if review.impact:
        review.origin = origin_of(review.impact.comparison)
    if review.origin and not review.origin.identical and upstream and upstream.startswith("hf://"):
        try:
            review.origin = earlier_revision(model, upstream) or review.origin
        except InputError as error:
            review.model = replace(model, unread=(*model.unread, f"Earlier revisions, because of {error}."))

    report = scan_models([model], None, None, scanner)
    review.model_findings, review.errors = report.models[0][1], list(report.errors)
    if review.impact:
        reported = set(map(str, review.errors))
        review.errors += [error for error in review.impact.errors if str(error) not in reported]
        review.impact.added += _changed_logic(review.impact) if review.pinned and review.upstream is None else ()
    in_use_first = sorted(report.templates, key=lambda scanned: scanned.template != model.in_use)
    distinct = {scanned.template.text: scanned for scanned in reversed(in_use_first)}
    with Sandbox() as sandbox:
        templates = [scanned for scanned in in_use_first if distinct[scanned.template.text] is scanned]
        review.readings = [read(probed, sandbox) for probed in probe_each(templates, sandbox, ())]
        lock = review.pinned.lock if review.pinned and review.lock_is_its_own else Lock(model)
        approved = review.pinned if review.is_renewal else review.twin
        for reading in review.readings:
            scanned, cases = reading.probed.scanned, [case.request for case in lock.cases]
            reading.approval = approval_of(scanned, sandbox, lock.sees, cases)
            reading.approved = approved.lock.seal_like(scanned.template) if approved else None
        review.unenforced = sandbox.unenforced
    return review


def _lock_of(model: Surface, path: str | None) -> Pinned | None:
    """None for a model that is new here. A lock that is named but missing, or is damaged, is an error."""
    place = default_path() if path is None else path
    if (path is None and not os.path.lexists(place)) or not lock_files(path):
        return None
    locks = Locks(path)
    loaded = model.home if model.kind == "server" else None
    return locks.find(model.source, model.kind) or (locks.find(loaded, "gguf") if loaded else None)


def _relative_of(model: Surface, path: str | None) -> Pinned | None:
    place = default_path() if path is None else path
    others = list(Locks(place)) if os.path.isdir(place) and lock_files(place) else []
    scores = likenesses(model, [pinned.lock.surface for pinned in others])
    if not model.templates or (best := max(scores, default=0)) < _LEAST_LIKENESS:
        return None
    closest = (pinned for pinned, score in zip(others, scores, strict=True) if score == best)
    return min(closest, key=lambda pinned: len(against_lock(pinned.lock, model).changes))


def _changed_logic(impact: Impact) -> list[Placed]:
    """Tells an edit to the layout from one that samples and findings both happen to miss."""
    edited = [change.templates for change in impact.comparison.changes]
    return [
        (finding, new.template)
        for old, new in impact.pairs
        if old and new and (old.template, new.template) in edited
        for finding in changed_logic_findings(new.template, [old.template])
    ]
